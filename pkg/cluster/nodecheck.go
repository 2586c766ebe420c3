package cluster

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// NodeCheck is a node's health checks, and its daemon's verdicts on them.
type NodeCheck struct {
	Node string
	UID  types.UID
	// Checks has lb.Pending for those that have no verdict.
	Checks map[lb.Check]lb.Health
	// Full means that some of the node's checks were left out.
	Full bool
	// Reported means that a daemon has written the status.
	Reported bool
	// Strays counts the verdicts that are malformed, or on no present check.
	Strays int
}

func newNodeCheck(in *apis.NodeCheck) *NodeCheck {
	n := &NodeCheck{Node: in.Name, UID: in.UID, Checks: map[lb.Check]lb.Health{}, Full: in.Spec.Full, Reported: in.Status != nil}
	verdicts := map[string]apis.Verdict{}
	if n.Reported {
		n.Strays = len(in.Status.Verdicts)
		for _, verdict := range in.Status.Verdicts {
			verdicts[verdict.ID] = verdict
		}
	}
	for i := range in.Spec.Probes {
		probe, err := parseProbe(&in.Spec.Probes[i])
		if err != nil {
			continue // Only the controller writes the spec, and it repairs what differs.
		}
		for _, backend := range in.Spec.Probes[i].Backends {
			if check, valid := parseCheck(probe, backend); valid {
				n.Checks[check] = parseVerdict(verdicts[backend.ID])
			}
		}
	}
	for _, health := range n.Checks {
		if health.Result != lb.Pending {
			n.Strays--
		}
	}
	return n
}

func parseProbe(in *apis.Probe) (lb.Probe, error) {
	probe := lb.Probe{Kind: lb.ProbeKind(in.Protocol), Timing: lb.Timing{
		Period: time.Duration(max(1, in.PeriodSeconds)) * time.Second, Timeout: time.Duration(max(1, in.TimeoutSeconds)) * time.Second,
		SuccessThreshold: int(max(1, in.SuccessThreshold)), FailureThreshold: int(max(1, in.FailureThreshold)),
	}}
	switch probe.Kind {
	case lb.ProbeTCP, lb.ProbeUDP:
		return probe, nil
	case lb.ProbeHTTP:
		statuses, err := lb.ParseStatuses(in.Statuses)
		probe.HTTP = lb.HTTPGet{Path: in.Path, Host: in.Host, Statuses: statuses}
		return probe, cmp.Or(err, checkPath(in.Path), checkHost(in.Host))
	}
	return probe, fmt.Errorf("%.16q is no protocol of a probe", in.Protocol)
}

func parseCheck(probe lb.Probe, in apis.ProbeBackend) (check lb.Check, valid bool) {
	mac, macErr := lb.ParseMAC(in.MAC)
	backend, backendErr := netip.ParseAddrPort(in.Address)
	ip, ipErr := lb.ParseIP(backend.Addr().String())
	source, sourceErr := lb.ParseIP(in.Source)
	check = lb.Check{Port: in.Port, MAC: mac, Backend: netip.AddrPortFrom(ip, backend.Port()), Source: source, Probe: probe}
	return check, cmp.Or(macErr, backendErr, ipErr, sourceErr) == nil && ip.Is4() == source.Is4()
}

// parseVerdict keeps only a short and printable reason, since that is shown to users.
func parseVerdict(in apis.Verdict) lb.Health {
	result := lb.CheckResult(in.Verdict)
	since, err := time.Parse(time.RFC3339, in.Since)
	if err != nil || !slices.Contains([]lb.CheckResult{lb.Passing, lb.Failed, lb.Unchecked}, result) {
		return lb.Health{Result: lb.Pending}
	}
	printable := func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}
	return lb.Health{Result: result, Since: since.UTC(), Reason: shared(strings.Map(printable, fmt.Sprintf("%.80s", in.Reason)))}
}

// Kind implements Object.
func (*NodeCheck) Kind() Kind { return KindNodeCheck }

// Key implements Object.
func (n *NodeCheck) Key() Name { return Name{Name: n.Node} }

// checkID must stay the same in every release, so that a daemon of one can report to a controller of another.
func checkID(c lb.Check) string {
	text := fmt.Sprintln(c.Port, c.MAC, c.Backend, c.Source, c.Kind, c.HTTP.Path, c.HTTP.Host, c.HTTP.Statuses,
		c.Period, c.Timeout, c.SuccessThreshold, c.FailureThreshold)
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text)))
}

// NodeCheckSpec returns the spec that lists some checks.
func NodeCheckSpec(checks []lb.Check, full bool) apis.NodeCheckSpec {
	spec := apis.NodeCheckSpec{Probes: []apis.Probe{}, Full: full}
	position := map[lb.Probe]int{}
	for _, c := range checks {
		at, listed := position[c.Probe]
		if !listed {
			at = len(spec.Probes)
			position[c.Probe] = at
			spec.Probes = append(spec.Probes, apis.Probe{
				Protocol: string(c.Kind), Path: c.HTTP.Path, Host: c.HTTP.Host, Statuses: c.HTTP.Statuses.String(),
				PeriodSeconds: int64(c.Period / time.Second), TimeoutSeconds: int64(c.Timeout / time.Second),
				SuccessThreshold: int64(c.SuccessThreshold), FailureThreshold: int64(c.FailureThreshold),
			})
		}
		backend := apis.ProbeBackend{ID: checkID(c), Port: c.Port, MAC: c.MAC.String(), Address: c.Backend.String(), Source: c.Source.String()}
		spec.Probes[at].Backends = append(spec.Probes[at].Backends, backend)
	}
	return spec
}

// NodeCheckStatus returns the status that gives the verdicts on some checks.
func NodeCheckStatus(checks map[lb.Check]lb.Health) *apis.NodeCheckStatus {
	status := &apis.NodeCheckStatus{Verdicts: []apis.Verdict{}}
	for check, health := range checks {
		if health.Result != lb.Pending {
			status.Verdicts = append(status.Verdicts, apis.Verdict{
				ID: checkID(check), Verdict: string(health.Result), Since: health.Since.Format(time.RFC3339), Reason: health.Reason,
			})
		}
	}
	slices.SortFunc(status.Verdicts, func(a, b apis.Verdict) int { return cmp.Compare(a.ID, b.ID) })
	return status
}
