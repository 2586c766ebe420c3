// Package probe holds what kubectl ovnlb asks of a client, what the client reports,
// and the frames and conntrack entries of such connections. It is pure.
package probe

import (
	"net/netip"
	"time"
)

// Timeout bounds each step of a connection. It allows for one lost SYN.
const Timeout = 3 * time.Second

// Request asks for some connections to one address, all at once.
type Request struct {
	To    netip.AddrPort `json:"to"`
	UDP   bool           `json:"udp,omitempty"`
	Count int            `json:"count"`
	// Source and SourcePort are chosen by the client where they are zero.
	Source     netip.Addr `json:"source,omitzero"`
	SourcePort uint16     `json:"sourcePort,omitempty"`
}

// Outcome is how a connection ended.
type Outcome string

// The outcomes.
const (
	// Answered means that a program sent something, or closed the connection.
	Answered Outcome = "answered"
	// Hung means that the handshake was made, and then nothing came.
	Hung Outcome = "hung"
	// Refused is a reset in place of the handshake, or an ICMP port unreachable.
	Refused Outcome = "refused"
	// TimedOut means that nothing at all came back.
	TimedOut Outcome = "timed out"
	// NoRoute means that the client has no route to the address, or no address of its family.
	NoRoute Outcome = "no route"
	// Failed is any other error.
	Failed Outcome = "failed"
)

// Result is what became of one connection.
type Result struct {
	Outcome    Outcome `json:"outcome"`
	SourcePort uint16  `json:"sourcePort"`
	Error      string  `json:"error,omitempty"`
	// Backend names who answered, and SeenAs is the source that it saw. Only ovnlb's own backends say so.
	Backend string     `json:"backend,omitempty"`
	SeenAs  netip.Addr `json:"seenAs,omitzero"`
}
