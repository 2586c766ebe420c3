package ovs

import (
	"bytes"
	"context"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Monitor receives the changes to a bridge's flows. Its functions may be called concurrently.
type Monitor struct {
	// Matches, if there are any, narrow the flows to those within one of them. ovs-ofctl takes two at most.
	Matches []string
	// Changed gets each line of "ovs-ofctl monitor".
	Changed func(line string)
	// Missed reports that Changed may have missed changes. It is called when the monitor starts, after it
	// has fallen behind, and when it ends, as it does if ovs-vswitchd restarts or the bridge is recreated.
	Missed func()
}

// Follow feeds a Monitor until ctx ends.
func (f Flows) Follow(ctx context.Context, bridge string, m Monitor) {
	// Pdeathsig fires when the thread that started the child exits, so that thread must stay.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	args := []string{"monitor", "--unixctl=none", f.target(bridge)}
	for _, match := range m.Matches {
		args = append(args, "watch:!initial,"+match)
	}
	if len(m.Matches) == 0 {
		args = append(args, "watch:!initial")
	}
	for {
		cmd := f.command(ctx, bundleProtocol, args...)
		// The reply to the request comes on standard output, and the changes on standard error.
		cmd.Stdout = &lineWriter{visit: func(string) { m.Missed() }}
		cmd.Stderr = &lineWriter{visit: func(line string) {
			// The switch stops reporting to a monitor that has fallen behind.
			if strings.Contains(line, "event=RESUMED") {
				m.Missed()
			}
			m.Changed(line)
		}}
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		_ = cmd.Run() // It ends with the connection, and the next dump reports the cause.
		m.Missed()
		select {
		case <-ctx.Done():
			return
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// lineWriter calls visit with each complete line that is written to it.
type lineWriter struct {
	visit   func(string)
	partial []byte
}

func (w *lineWriter) Write(data []byte) (int, error) {
	for line := range bytes.Lines(data) {
		w.partial = append(w.partial, line...)
		if whole, ended := bytes.CutSuffix(w.partial, []byte("\n")); ended {
			w.visit(string(whole))
			w.partial = w.partial[:0]
		}
	}
	return len(data), nil
}
