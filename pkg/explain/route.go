// Package explain says what a client gets from a VIP and why, and what a plan
// would change for it. It is pure.
package explain

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/source"
)

// Outcome is what OVN does with a new connection.
type Outcome string

// The outcomes.
const (
	Forwarded Outcome = "forwarded"
	Refused   Outcome = "refused"
	Dropped   Outcome = "dropped"
	// Unbalanced packets are routed like any others.
	Unbalanced Outcome = "not balanced"
)

// Answer is an Outcome, with its backends sorted.
type Answer struct {
	Outcome  Outcome          `json:"outcome"`
	Backends []netip.AddrPort `json:"backends,omitempty"`
}

func (a Answer) equal(b Answer) bool {
	return a.Outcome == b.Outcome && slices.Equal(a.Backends, b.Backends)
}

func (a Answer) String() string {
	switch {
	case a.Outcome != Forwarded:
		return string(a.Outcome)
	case len(a.Backends) == 1:
		return "forwarded to " + a.Backends[0].String()
	}
	return "forwarded to " + strconv.Itoa(len(a.Backends)) + " backends"
}

// World is what is known besides one owner's rows.
type World struct {
	Cluster *source.Cluster
	// Foreign are the rows that are not ours.
	Foreign []*plan.Row
	// Switches holds our groups on each logical switch.
	Switches map[string][]string
	Locality doctor.Locality
}

// route gives the Answer of some rows for one Address on each node. It reads
// rows as northd does, and owes nothing to the planner that wrote them.
type route func(lb.Node) Answer

func (w *World) route(rows []*plan.Row, variables map[plan.Variable]string, to lb.Address) route {
	var routes []route
	for _, row := range rows {
		if row.Protocol != to.Protocol || row.Group+row.Switch == "" {
			continue
		}
		if row.Options["template"] == "true" {
			routes = append(routes, templateRoute(row, variables, to.AddrPort))
		} else if list, has := row.VIPs[to.AddrPort.String()]; has {
			if row.MarkedPort(to.AddrPort) != "" {
				return w.fixedRoute(row, list, to.AddrPort) // Its flows outrank those of other rows.
			}
			routes = append(routes, w.fixedRoute(row, list, to.AddrPort))
		}
	}
	return func(node lb.Node) Answer {
		for _, r := range routes {
			if answer := r(node); answer.Outcome != Unbalanced {
				return answer
			}
		}
		return Answer{Outcome: Unbalanced}
	}
}

func answerOf(row *plan.Row, list string) Answer {
	backends := plan.ParseBackends(list)
	slices.SortFunc(backends, netip.AddrPort.Compare)
	switch {
	case len(backends) > 0:
		return Answer{Forwarded, backends}
	case row.Options["reject"] == "true":
		return Answer{Outcome: Refused}
	}
	return Answer{Outcome: Dropped}
}

func (w *World) fixedRoute(row *plan.Row, list string, vip netip.AddrPort) route {
	all := answerOf(row, list)
	local := map[string][]netip.AddrPort{}
	if row.PrefersLocal() && w.Locality != doctor.LocalityIgnored {
		for _, backend := range all.Backends {
			if node := w.nodeOf(row.MappedPort(backend.Addr())); node != "" {
				local[node] = append(local[node], backend)
			}
		}
	}
	// Other nodes send a marked VIP's packets over the wire to the announcing one.
	if announced := local[w.nodeOf(row.MarkedPort(vip))]; len(announced) > 0 {
		return func(lb.Node) Answer { return Answer{Forwarded, announced} }
	}
	return func(node lb.Node) Answer {
		if own := local[node.Name]; len(own) > 0 {
			return Answer{Forwarded, own}
		}
		return all
	}
}

// nodeOf returns the node of a logical port, or "".
func (w *World) nodeOf(port string) string {
	if p := object.Get[*object.Port](w.Cluster, object.Name{Name: port}); p != nil {
		return p.Node
	}
	if node, isNode := strings.CutPrefix(port, lb.NodePort("")); isNode {
		return node
	}
	return ""
}

// templateRoute has no flow on a chassis that lacks one of the variables.
func templateRoute(row *plan.Row, variables map[plan.Variable]string, vip netip.AddrPort) route {
	hosts := map[string]string{}
	for key, list := range row.VIPs {
		if host, onPort := strings.CutSuffix(key, ":"+strconv.Itoa(int(vip.Port()))); onPort {
			hosts[host] = list
		}
	}
	ip := vip.Addr().String()
	return func(node lb.Node) Answer {
		expand := func(text string) (string, bool) {
			if name, isVariable := strings.CutPrefix(text, "^"); isVariable {
				value, set := variables[plan.Variable{Chassis: node.Chassis, Name: name}]
				return value, set
			}
			return text, true
		}
		for host, list := range hosts {
			if value, _ := expand(host); value != ip {
				continue
			}
			if backends, set := expand(list); set {
				return answerOf(row, backends)
			}
		}
		return Answer{Outcome: Unbalanced}
	}
}

// foreignIn returns the rows of others that are on a switch of a VPC.
func (w *World) foreignIn(vpc string) []*plan.Row {
	var rows []*plan.Row
	for _, row := range w.Foreign {
		if row.Switch != "" && w.vpcOf(row.Switch) == vpc {
			rows = append(rows, row)
		}
	}
	return rows
}

// vpcOf returns the VPC of a Subnet, or "".
func (w *World) vpcOf(subnet string) string {
	if s := object.Get[*object.Subnet](w.Cluster, object.Name{Name: subnet}); s != nil {
		return w.Cluster.VPCOf(s)
	}
	return ""
}

// holding returns the first of rows that has an Address as a plain VIP, or nil.
func holding(rows []*plan.Row, address lb.Address) *plan.Row {
	for _, row := range rows {
		if _, has := row.VIPs[address.AddrPort.String()]; has && row.Protocol == address.Protocol && row.Group+row.Switch != "" {
			return row
		}
	}
	return nil
}

// Addresses returns, sorted, what the attached rows of a Plan balance.
func Addresses(p *plan.Plan) []lb.Address {
	var addresses []lb.Address
	values := map[string]string{}
	for v, value := range p.Variables {
		values["^"+v.Name] = value
	}
	for _, row := range p.Rows {
		for key := range row.VIPs {
			if name, port, _ := strings.Cut(key, ":"); strings.Contains(values[name], ":") {
				key = "[" + values[name] + "]:" + port
			} else if values[name] != "" {
				key = values[name] + ":" + port
			}
			if vip, err := netip.ParseAddrPort(key); err == nil && row.Group+row.Switch != "" {
				addresses = append(addresses, lb.Address{AddrPort: vip, Protocol: row.Protocol})
			}
		}
	}
	slices.SortFunc(addresses, lb.Address.Compare)
	return slices.Compact(addresses)
}
