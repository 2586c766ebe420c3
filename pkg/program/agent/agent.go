// Package agent is the client and the backend that kubectl ovnlb runs in pods, from ovnlb's own image. It needs no privilege.
package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/signal"
	"syscall"

	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

// Subcommand is the argument that makes ovnlb-daemon the agent.
const Subcommand = "agent"

const program = "ovnlb-daemon"

// ServeCommand runs a backend that answers with a name, until it is told to end.
func ServeCommand(name string) []string { return []string{program, Subcommand, "serve", name} }

// ConnectCommand runs a client, which prints as JSON what Connect returns.
func ConnectCommand(requests []probe.Request) []string {
	text, _ := json.Marshal(requests) // No field can fail to encode.
	return []string{program, Subcommand, "connect", string(text)}
}

// Main runs one of those commands, given what follows Subcommand, and returns the exit status.
func Main(args []string, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, args, stdout); err != nil {
		_, _ = fmt.Fprintf(stderr, "%s %s: %v\n", program, Subcommand, err)
		return 1
	}
	return 0
}

func run(ctx context.Context, args []string, stdout io.Writer) error {
	switch {
	case len(args) == 2 && args[0] == "serve":
		return serve(ctx, args[1])
	case len(args) == 2 && args[0] == "connect":
		var requests []probe.Request
		if err := json.Unmarshal([]byte(args[1]), &requests); err != nil {
			return fmt.Errorf("read the requests: %w", err)
		}
		return json.NewEncoder(stdout).Encode(Connect(ctx, requests))
	}
	return errors.New("expected serve NAME or connect REQUESTS; kubectl ovnlb check and explain --probe run these")
}
