package lb

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

// Check is the health check of one address and port of a backend. Rules that ask for the same one share it.
type Check struct {
	// Port is the logical switch port that has the backend's address, and MAC is that port's.
	Port    string
	MAC     MAC
	Backend netip.AddrPort
	// Source is the gateway of the port's Subnet, which a backend can answer with no route but its own Subnet's.
	Source netip.Addr
	Probe
}

// Probe is what a Check sends, and how often.
type Probe struct {
	Kind ProbeKind
	// HTTP is set if Kind is ProbeHTTP.
	HTTP HTTPGet
	Timing
}

// ProbeKind is the protocol of a Probe.
type ProbeKind string

// The kinds of Probe.
const (
	ProbeTCP  ProbeKind = "TCP"
	ProbeUDP  ProbeKind = "UDP"
	ProbeHTTP ProbeKind = "HTTP"
)

// Timing has the meaning of the same fields of a kubelet's probe.
type Timing struct {
	Period, Timeout                    time.Duration
	SuccessThreshold, FailureThreshold int
}

// HTTPGet is the request of an HTTP probe, and the answers that pass.
type HTTPGet struct {
	Path string
	// Host is empty if the header is the backend's address and port.
	Host     string
	Statuses Statuses
}

// Statuses is a set of HTTP status codes, as ranges. The unused ones are zero.
type Statuses [8]struct{ From, To uint16 }

// DefaultStatuses are those that pass a kubelet's probe.
func DefaultStatuses() Statuses { return Statuses{{200, 399}} }

// ParseStatuses reads a list such as "200-299, 401".
func ParseStatuses(text string) (Statuses, error) {
	var statuses Statuses
	items := strings.SplitN(text, ",", len(statuses)+1)
	if len(items) > len(statuses) {
		return Statuses{}, fmt.Errorf("there are more than %d codes or ranges", len(statuses))
	}
	for i, item := range items {
		first, last, isRange := strings.Cut(item, "-")
		if !isRange {
			last = first
		}
		from, fromErr := strconv.ParseUint(strings.TrimSpace(first), 10, 16)
		to, toErr := strconv.ParseUint(strings.TrimSpace(last), 10, 16)
		if cmp.Or(fromErr, toErr) != nil || from < 200 || to < from || to > 599 {
			return Statuses{}, fmt.Errorf("%.64q is not a status from 200 to 599, or a range such as 200-299", item)
		}
		statuses[i].From, statuses[i].To = uint16(from), uint16(to)
	}
	return statuses, nil
}

// Has reports whether a code is in the set.
func (s Statuses) Has(code uint16) bool {
	for _, span := range s {
		if span.From != 0 && span.From <= code && code <= span.To {
			return true
		}
	}
	return false
}

// String is the inverse of ParseStatuses.
func (s Statuses) String() string {
	var items []string
	for _, span := range s {
		if span.From != 0 {
			items = append(items, fmt.Sprintf("%d-%d", span.From, span.To))
		}
	}
	return strings.Join(items, ",")
}

// CheckResult is the verdict of a Check.
type CheckResult string

// The results.
const (
	// Pending means that there is no verdict yet. The backend stays in or out, as it is.
	Pending CheckResult = "pending"
	Passing CheckResult = "passing"
	Failed  CheckResult = "failing"
	// Unchecked means that probes cannot be sent. The backend gets traffic.
	Unchecked CheckResult = "unchecked"
)

// CheckResults lists every CheckResult, the worst first.
func CheckResults() []CheckResult { return []CheckResult{Failed, Unchecked, Pending, Passing} }

// Health is what is known of a backend's health.
type Health struct {
	Result CheckResult `json:"verdict"`
	// Since is in whole seconds and UTC. It is zero unless a daemon gave the Result.
	Since  time.Time `json:"since,omitzero"`
	Reason string    `json:"reason,omitempty"`
}

// String gives the verdict, since when it holds, and why.
func (h Health) String() string {
	text := string(h.Result)
	if !h.Since.IsZero() {
		text += " since " + h.Since.Format(time.RFC3339)
	}
	if h.Reason != "" {
		text += " (" + h.Reason + ")"
	}
	return text
}

// Healths returns what is known of each of an owner's backends that should be checked.
func (b *Balancer) Healths() map[Address]Health {
	healths := map[Address]Health{}
	for _, f := range b.Frontends {
		for _, e := range f.Endpoints {
			if e.Health != nil {
				healths[Address{AddrPort: e.Backend, Protocol: f.Address.Protocol}] = *e.Health
			}
		}
	}
	return healths
}

// Target is a rule's backend, and the logical port that has its address.
type Target struct {
	Port    string
	Address Address
}
