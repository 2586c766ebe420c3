package ovs

import (
	"bytes"
	"context"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Monitor is told of changes to a bridge's flows. Its functions may be called concurrently.
type Monitor struct {
	// Match, if it is set, narrows the flows.
	Match string
	// Changed gets each line of "ovs-ofctl monitor".
	Changed func(line string)
	// Missed says that there may have been changes which Changed did not get. It is called once the
	// monitor is in place, and when it ends, as it does if the switch restarts or the bridge is made anew.
	Missed func()
}

// Follow feeds a Monitor until ctx ends.
func (f Flows) Follow(ctx context.Context, bridge string, m Monitor) {
	// The signal to the child is tied to the thread that started it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for {
		cmd := f.command(ctx, bundleProtocol, "monitor", "--unixctl=none", f.target(bridge), strings.TrimSuffix("watch:!initial,"+m.Match, ","))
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

// lineWriter hands on what is written to it, line by line.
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
