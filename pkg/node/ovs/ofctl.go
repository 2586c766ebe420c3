// Package ovs talks to a node's Open vSwitch. It reads the bridges, their ports
// and MACs, reads and writes their flows, and dumps and flushes conntrack entries.
package ovs

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/ovnlb/ovnlb/pkg/node/openflow"
)

const (
	ofctl = "ovs-ofctl"
	// Bundles need OpenFlow 1.4.
	bundleProtocol = "--protocols=OpenFlow14"
	// ovn-controller enables OpenFlow 1.5 on its bridge. Earlier versions cannot dump a single group.
	ovnProtocol    = "--protocols=OpenFlow15"
	commandTimeout = 30 * time.Second
)

// Flows reads and writes OpenFlow tables through ovs-ofctl.
type Flows struct {
	// RunDir holds each bridge's management socket.
	RunDir string
}

// CheckTool returns an error if ovs-ofctl cannot be found.
func CheckTool() error {
	if _, err := exec.LookPath(ofctl); err != nil {
		return fmt.Errorf("%s must be on PATH: %w", ofctl, err)
	}
	return nil
}

// target names a bridge by its socket, so that ovs-ofctl cannot mistake the name for an option.
func (f Flows) target(bridge string) string {
	return "unix:" + filepath.Join(f.RunDir, filepath.Base(bridge)+".mgmt")
}

func (f Flows) command(ctx context.Context, protocol string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, ofctl, append([]string{protocol, "--no-names"}, args...)...)
	cmd.Env = append(os.Environ(), "OVS_RUNDIR="+f.RunDir)
	return cmd
}

func (f Flows) run(ctx context.Context, input string, args ...string) (string, error) {
	var stdout strings.Builder
	err := f.stream(ctx, input, &stdout, bundleProtocol, args...)
	return stdout.String(), err
}

func (f Flows) stream(ctx context.Context, input string, stdout io.Writer, protocol string, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := f.command(ctx, protocol, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), stdout, &stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s %s: %w: %.500s", ofctl, args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return nil
}

// Dump returns our flows on a bridge.
func (f Flows) Dump(ctx context.Context, bridge string) (openflow.Table, error) {
	return f.dump(ctx, bridge, "")
}

// DumpAt returns those of our flows on a bridge that are for one IP.
func (f Flows) DumpAt(ctx context.Context, bridge string, ip netip.Addr) (openflow.Table, error) {
	return f.dump(ctx, bridge, ","+openflow.Filter(ip))
}

func (f Flows) dump(ctx context.Context, bridge, filter string) (openflow.Table, error) {
	dump, err := f.run(ctx, "", "dump-flows", "--no-stats", f.target(bridge), openflow.OurCookies()+filter)
	if err != nil {
		return nil, err
	}
	return openflow.ParseDump(dump)
}

// EachFlow calls visit with each flow of the integration bridge that is within a match.
func (f Flows) EachFlow(ctx context.Context, bridge, match string, visit func(line string)) error {
	return f.stream(ctx, "", &lineWriter{visit: visit}, ovnProtocol, "dump-flows", f.target(bridge), match)
}

// Apply runs the commands of openflow.Diff as one bundle.
func (f Flows) Apply(ctx context.Context, bridge string, commands []string) error {
	_, err := f.run(ctx, strings.Join(commands, "\n"), "add-flows", "--bundle", f.target(bridge), "-")
	return err
}
