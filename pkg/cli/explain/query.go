package explain

import (
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// maxQueries bounds each kind of query. Each runs a command in a pod; ovn-trace reads the whole southbound database.
const maxQueries = 24

// Queries lists the queries for the nodes and for ovn-trace. The caller fills in the results, and then calls Evaluate.
type Queries struct {
	Bridges   []*Bridge
	Tables    []*Table
	Traces    []*Trace
	Listeners []*Listener

	question Question
}

// Bridge asks whether a node's provider bridge lets an address into OVN.
type Bridge struct {
	Node string
	// Vlan is the name of the Vlan object, which names the provider network.
	Vlan    string
	Address lb.Address

	LetsIn bool
	Err    error
}

// Queries returns the queries that remain after Explain, and records in r the steps that cannot be checked.
func (reader *Reader) Queries(q Question, r *Report) *Queries {
	queries := &Queries{question: q}
	if r.Broken != nil {
		r.skip(CheckFlows, afterFault)
		r.skip(CheckPipeline, afterFault)
		// A backend's sockets can say why it fails its health check.
		for i := range r.Frontends {
			reader.addListenerQueries(queries, &r.Frontends[i], r.Frontends[i].failing(), r)
		}
		queries.Listeners = bounded(queries.Listeners, r, CheckListener)
		if len(queries.Listeners) == 0 {
			r.skip(CheckListener, afterFault)
		}
		return queries
	}
	if q.From == nil || q.From.Port == nil && !q.From.Outside {
		r.skip(CheckFlows, needsClient)
		r.skip(CheckPipeline, needsClient)
	}
	for i := range r.Frontends {
		f := &r.Frontends[i]
		if f.planned == nil {
			r.skip(CheckPipeline, "%s is kept from before", f.Address)
			continue
		}
		reader.addNodeQueries(queries, f, r)
		reader.addTraceQueries(queries, f, r)
		reader.addListenerQueries(queries, f, f.reached(), r)
	}
	queries.Bridges = bounded(queries.Bridges, r, CheckFlows)
	queries.Tables = bounded(queries.Tables, r, CheckFlows)
	queries.Traces = bounded(queries.Traces, r, CheckPipeline)
	queries.Listeners = bounded(queries.Listeners, r, CheckListener)
	return queries
}

const (
	needsClient = "name a client with --from pod/NAME or --from outside"
	afterFault  = "it comes after the fault"
)

// failing returns the endpoints that a health check has taken out.
func (f *Frontend) failing() []lb.Endpoint {
	if f.planned == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(f.planned.Endpoints), func(e lb.Endpoint) bool { return e.State != lb.Failing })
}

func bounded[T any](queries []T, r *Report, step Check) []T {
	if len(queries) > maxQueries {
		r.skip(step, "only %d of %d were looked at; ask about one IP:PORT", maxQueries, len(queries))
	}
	return queries[:min(len(queries), maxQueries)]
}

func (reader *Reader) addNodeQueries(queries *Queries, f *Frontend, r *Report) {
	q, steering := &queries.question, f.planned.Steering
	var nodes []string
	switch {
	case q.From.isInside() && q.From.Port == nil:
	case q.From.isInside() && steering != nil && steering.Announcer != "" && steering.Subnet == q.From.Subnet:
		nodes = []string{steering.Announcer}
	case q.From.isInside():
		nodes = []string{q.From.Node.Name}
	case q.From.isOutside() && q.Balancer.OnRouter:
		if g, exists := reader.gatewayOf(q.Balancer); exists {
			nodes = []string{reader.nodeOf(g.binding)}
		}
	case steering != nil:
		nodes = q.Announcing[f.address.Addr()].Nodes
		if len(nodes) == 0 {
			r.skip(CheckFlows, "the announcing node is not known")
		}
		vlan := cluster.Get[*cluster.Subnet](reader.Cluster, cluster.Name{Name: steering.Subnet}).Vlan
		for _, node := range nodes {
			queries.Bridges = append(queries.Bridges, &Bridge{Node: node, Vlan: vlan, Address: f.address})
		}
	}
	pinned := q.Balancer.Affinity > 0 && !q.Balancer.HashAffinity
	addressed := reader.needsMAC(q.From, steering)
	for _, path := range f.Paths {
		for _, node := range nodes {
			if path.Outcome == Forwarded && (q.From.isInside() || slices.Contains(path.Nodes, node)) {
				queries.Tables = append(queries.Tables, &Table{Node: node, Address: f.address, want: path.Backends, pinned: pinned, addressed: addressed})
			}
		}
	}
}

// needsMAC reports whether a client's frames for a steered address reach the backend only through the daemon's flows.
func (reader *Reader) needsMAC(c *Client, steering *lb.Steering) bool {
	if steering == nil || c.isInside() && c.Subnet != steering.Subnet {
		return false
	}
	if _, routed := reader.routerMAC(steering.Subnet); routed {
		// The provider bridge gives an outside client's frames the router's MAC.
		return c.isInside()
	}
	// Kube-OVN's northd sets the MAC itself, if no router has a port on the switch.
	return reader.Features.PreferLocal.IPv4 == ovn.Ignored || reader.hasGateway(steering.Subnet)
}

func (reader *Reader) hasGateway(subnet string) bool {
	for eip := range cluster.All[*cluster.EIP](reader.Cluster) {
		if eip.Subnet == subnet && eip.IsRouterPort() {
			return true
		}
	}
	return false
}

func (reader *Reader) addListenerQueries(queries *Queries, f *Frontend, endpoints []lb.Endpoint, r *Report) {
	for _, e := range endpoints {
		port := cluster.Get[*cluster.SwitchPort](reader.Cluster, cluster.Name{Name: e.Port})
		backend := lb.Address{AddrPort: e.Backend, Protocol: f.address.Protocol}
		switch {
		case port == nil || e.Node == "":
			r.skip(CheckListener, "%s is not a pod of Kube-OVN's", e.Backend.Addr())
		case port.VM:
			r.skip(CheckListener, "%s is a virtual machine", e.Backend.Addr())
		case backend.Protocol == lb.SCTP:
			r.skip(CheckListener, "SCTP sockets are not read")
		case !slices.ContainsFunc(queries.Listeners, func(l *Listener) bool { return l.backend == backend }):
			queries.Listeners = append(queries.Listeners, &Listener{
				Node: e.Node, Port: e.Port, pod: port.Pod, backend: backend,
				failing: e.State == lb.Failing, clients: queries.question.wayBack(e.Backend.Addr()),
			})
		}
	}
}

// Evaluate adds the results to r, in the order in which a packet meets them.
func (queries *Queries) Evaluate(r *Report) {
	for _, b := range queries.Bridges {
		b.evaluate(r, queries.question.Findings)
	}
	for _, t := range queries.Tables {
		t.evaluate(r)
	}
	for _, t := range queries.Traces {
		t.evaluate(r)
	}
	for _, l := range queries.Listeners {
		l.evaluate(r, queries.question.Selection)
	}
}

func (b *Bridge) evaluate(r *Report, findings []doctor.Finding) {
	at := slices.IndexFunc(findings, func(f doctor.Finding) bool { return f.Check == doctor.NodeDaemon && slices.Contains(f.Nodes, b.Node) })
	switch {
	case b.LetsIn:
	case at >= 0:
		r.Also = slices.DeleteFunc(r.Also, func(f Fault) bool { return f.Fix == findings[at].Fix })
		r.fail(findings[at].Fix, "%s announces %s, but it has no ready daemon, and no flow was found that lets the address in", b.Node, b.Address)
	case b.Err != nil:
		r.skip(CheckFlows, "%v", b.Err)
	default:
		r.fail("The log of ovnlb-daemon on that node says what it lacks.", "%s announces %s, but no flow on its provider bridge lets the address in", b.Node, b.Address)
	}
}

func addressOfFamily(ips []netip.Addr, like netip.Addr) netip.Addr {
	at := slices.IndexFunc(ips, func(ip netip.Addr) bool { return ip.Is4() == like.Is4() })
	if at < 0 {
		return netip.Addr{}
	}
	return ips[at]
}
