// Package bridge is a node's Open vSwitch: its provider bridges, their ports
// and MACs, and the flows on them.
package bridge

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/ovnlb/ovnlb/pkg/flow"
)

const (
	ofctl = "ovs-ofctl"
	// Bundles need OpenFlow 1.4.
	protocol       = "--protocols=OpenFlow14"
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

// target names a bridge by its socket, which ovs-ofctl cannot take for an option.
func (f Flows) target(bridge string) string {
	return "unix:" + filepath.Join(f.RunDir, filepath.Base(bridge)+".mgmt")
}

func (f Flows) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, ofctl, append([]string{protocol, "--no-names"}, args...)...)
	cmd.Env = append(os.Environ(), "OVS_RUNDIR="+f.RunDir)
	return cmd
}

func (f Flows) run(ctx context.Context, input string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	var stdout strings.Builder
	var stderr bytes.Buffer
	cmd := f.command(ctx, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s %s: %w: %.500s", ofctl, args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.String(), nil
}

// Dump returns our flows on a bridge.
func (f Flows) Dump(ctx context.Context, bridge string) (flow.Table, error) {
	dump, err := f.run(ctx, "", "dump-flows", "--no-stats", f.target(bridge), fmt.Sprintf("cookie=%#x/%#x", flow.Cookie&flow.CookieMask, flow.CookieMask))
	if err != nil {
		return nil, err
	}
	return flow.ParseDump(dump)
}

// Apply runs the commands of flow.Diff as one bundle.
func (f Flows) Apply(ctx context.Context, bridge string, commands []string) error {
	_, err := f.run(ctx, strings.Join(commands, "\n")+"\n", "add-flows", "--bundle", f.target(bridge), "-")
	return err
}

// Watch calls changed whenever a bridge's flows may have changed, until ctx
// ends. That includes the switch restarting and the bridge being made anew.
func (f Flows) Watch(ctx context.Context, bridge string, changed func()) {
	// The signal to the child is tied to the thread that started it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for {
		// The reply to the request, on standard output, covers what happened before it. Changes come on standard error.
		cmd := f.command(ctx, "monitor", "--unixctl=none", f.target(bridge), "watch:!initial,!actions")
		cmd.Stdout, cmd.Stderr = notifier(changed), notifier(changed)
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		_ = cmd.Run() // It ends with the connection, and the next Dump reports the cause.
		changed()
		select {
		case <-ctx.Done():
			return
		case <-time.After(250 * time.Millisecond):
		}
	}
}

type notifier func()

func (n notifier) Write(p []byte) (int, error) {
	n()
	return len(p), nil
}
