package ovs

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Control sends ovs-vswitchd the commands that ovs-appctl would.
type Control struct {
	// RunDir holds ovs-vswitchd.pid and the control socket.
	RunDir string
	// Datapath names the datapath whose conntrack table is dumped and flushed.
	Datapath string
}

// revalidationPeriod is Open vSwitch's default for the longest time between two passes of the revalidators.
const revalidationPeriod = 500 * time.Millisecond

// AwaitRevalidation returns after the revalidators' next pass, which updates the datapath's cached flows.
func (c Control) AwaitRevalidation(ctx context.Context) error {
	_, err := c.Run(ctx, "revalidator/wait")
	if err == nil || !strings.Contains(err.Error(), "multiple udpifs") {
		return err
	}
	// With two types of datapath, as beside DPDK, ovs-vswitchd cannot tell when a pass has ended.
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(revalidationPeriod):
		return nil
	}
}

// FlushConntrack deletes the entries that "dpctl/flush-conntrack" finds by its arguments.
func (c Control) FlushConntrack(ctx context.Context, args []string) error {
	_, err := c.Run(ctx, "dpctl/flush-conntrack", append([]string{c.Datapath}, args...)...)
	// An entry may expire, or be flushed by OVN, at any time.
	if err != nil && strings.Contains(err.Error(), "No such file or directory") {
		return nil
	}
	return err
}

// Run returns the output of a command.
func (c Control) Run(ctx context.Context, command string, args ...string) (string, error) {
	var output string
	err := c.call(ctx, command, args, func(reply io.Reader) (err error) {
		output, err = readReply(reply)
		return err
	})
	return output, err
}

// EachConntrackEntry calls visit with each line of "dpctl/dump-conntrack".
func (c Control) EachConntrackEntry(ctx context.Context, visit func(line string)) error {
	return c.call(ctx, "dpctl/dump-conntrack", []string{c.Datapath}, func(reply io.Reader) error {
		_, err := readReply(&lineReader{from: bufio.NewReader(reply), visit: visit})
		return err
	})
}

// lineReader passes a reply through, except for the lines of its result, which go to visit instead. The
// result is one JSON string, which a decoder would hold in memory: 100 MiB for half a million entries.
type lineReader struct {
	from  *bufio.Reader
	visit func(line string)
	// passed is what Read has returned.
	passed []byte
}

func (r *lineReader) Read(into []byte) (int, error) {
	for bytes.HasSuffix(r.passed, []byte(`"result":"`)) {
		next, err := r.from.Peek(1)
		if err != nil || next[0] == '"' {
			break
		}
		// The only escape sequence in the result is the \n that ends each entry.
		line, err := r.from.ReadString('\\')
		if err == nil {
			_, err = r.from.Discard(len("n"))
		}
		if err != nil {
			return 0, err
		}
		r.visit(strings.TrimSuffix(line, `\`))
	}
	n, err := r.from.Read(into[:1])
	r.passed = append(r.passed, into[:n]...)
	return n, err
}

func readReply(from io.Reader) (string, error) {
	var reply struct {
		Result string `json:"result"`
		Error  string `json:"error"`
	}
	err := json.UnmarshalDecode(jsontext.NewDecoder(from), &reply)
	if err == nil && reply.Error != "" {
		err = errors.New(strings.TrimSpace(reply.Error))
	}
	return reply.Result, err
}

func (c Control) call(ctx context.Context, command string, args []string, read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	conn, err := c.dial(ctx)
	if err != nil {
		return fmt.Errorf("reach ovs-vswitchd: %w", err)
	}
	// An error from Close does not matter: the reply says whether the request arrived.
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	request := struct {
		ID     int      `json:"id"`
		Method string   `json:"method"`
		Params []string `json:"params"`
	}{Method: command, Params: args}
	err = json.MarshalWrite(conn, request)
	if err == nil {
		err = read(conn)
	}
	if err != nil {
		return fmt.Errorf("ovs-vswitchd's %s: %w", command, err)
	}
	return nil
}

// dial finds the socket by the process id in its name, as ovs-appctl does.
func (c Control) dial(ctx context.Context) (net.Conn, error) {
	text, err := os.ReadFile(filepath.Join(c.RunDir, "ovs-vswitchd.pid"))
	if err != nil {
		return nil, err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return nil, fmt.Errorf("ovs-vswitchd.pid: %w", err)
	}
	return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(c.RunDir, fmt.Sprintf("ovs-vswitchd.%d.ctl", pid)))
}
