package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// Client is a pod, any pod on a node, or a host outside the cluster.
type Client struct {
	// Name is as the user wrote it.
	Name string
	Node lb.Node
	// Subnet is empty for any pod on the node.
	Subnet      string
	HostNetwork bool
	// Port is a pod's port in Subnet.
	Port *cluster.SwitchPort
	// Outside marks a host beyond the cluster, and Source is its address if that was given.
	Outside bool
	Source  netip.Addr
}

func (c *Client) isOutside() bool { return c != nil && c.Outside }

// isInside reports whether the client is in the cluster, where it reaches an address without an announcer.
func (c *Client) isInside() bool { return c != nil && !c.Outside }

// Question asks what happens to a client's connections to one owner.
type Question struct {
	Balancer *lb.Balancer
	// Stored is what OVN holds, and Want what it should.
	Stored, Want *ovn.Plan
	// Pending summarises the difference, and is empty if there is none.
	Pending string
	// Uses is how the Frontends are rendered. Inferred means that OVN's Features were inferred from the stored rows.
	Uses     []ovn.Use
	Inferred bool
	// From is nil for every node.
	From *Client
	// Findings are the doctor's, for the whole installation.
	Findings []doctor.Finding
	// Only, if it is valid, narrows the Question to one IP, and to one port unless that is zero.
	Only netip.AddrPort
	// Protocol, unless it is nil, narrows it to one protocol.
	Protocol *lb.Protocol
	// NodePortOn names the node if Only is a node port. Exposed means that the owner is a Service with an address for outside clients.
	NodePortOn string
	Exposed    bool
	// Announcing says who announces each ingress IP.
	Announcing map[netip.Addr]doctor.Announcing
	// Selection is nil if the owner's Service or pods could not be read.
	Selection *Selection
}

func (q *Question) covers(ip netip.Addr) bool { return !q.Only.IsValid() || q.Only.Addr() == ip }

func (q *Question) coversAddress(address lb.Address) bool {
	return q.covers(address.Addr()) && q.coversPort(address.Port(), address.Protocol)
}

func (q *Question) coversPort(number uint16, protocol lb.Protocol) bool {
	return (q.Only.Port() == 0 || q.Only.Port() == number) && (q.Protocol == nil || *q.Protocol == protocol)
}

// asks reports whether the Question covers a Frontend. OVN sees outside traffic only if it is steered or routed in.
func (q *Question) asks(f *lb.Frontend) bool {
	return q.coversAddress(f.Address) && (!q.From.isOutside() || f.Steering != nil || q.Balancer.OnRouter)
}

// Report is the answer to a Question.
type Report struct {
	Owner     string     `json:"owner"`
	VPC       string     `json:"vpc,omitempty"`
	From      string     `json:"from,omitempty"`
	Frontends []Frontend `json:"frontends"`
	// LeftOut says which addresses are not balanced, and why.
	LeftOut []string `json:"leftOut,omitempty"`
	Rows    []Row    `json:"rows"`
	// Broken is the first thing that keeps connections from their backends.
	Broken *Fault `json:"broken,omitempty"`
	// Also holds what else is wrong.
	Also []Fault `json:"also,omitempty"`
	// Announcers are the nodes that announce the ingress IPs.
	Announcers []string `json:"announcers,omitempty"`
	// Unchecked holds the steps of the path that could not be checked.
	Unchecked []Gap `json:"unchecked,omitempty"`
	// Probes is empty unless connections were made.
	Probes []Probed `json:"probes,omitempty"`
}

// Check is a part of a connection's path.
type Check string

// The steps that can go unchecked.
const (
	CheckAnnouncer Check = "announcer"
	CheckHost      Check = "host"
	CheckTable     Check = "node-table"
	CheckRanges    Check = "source-ranges"
	CheckGateway   Check = "gateway"
	CheckFlows     Check = "node-flows"
	CheckPipeline  Check = "pipeline"
	CheckListener  Check = "listener"
	CheckProbe     Check = "probe"
)

// Gap says why a step was not checked, or not for every address and backend.
type Gap struct {
	Step Check  `json:"step"`
	Why  string `json:"why"`
}

// skip records a Gap. Only the first reason for each step is kept.
func (r *Report) skip(step Check, format string, args ...any) {
	if r.Gap(step) == "" {
		r.Unchecked = append(r.Unchecked, Gap{step, fmt.Sprintf(format, args...)})
	}
}

// Gap returns why a step was not checked, or "".
func (r *Report) Gap(step Check) string {
	at := slices.IndexFunc(r.Unchecked, func(g Gap) bool { return g.Step == step })
	if at < 0 {
		return ""
	}
	return r.Unchecked[at].Why
}

// fail records one Fault for each fix, since an owner's ports and families mostly fail for the same reason.
func (r *Report) fail(fix, format string, args ...any) {
	fault := Fault{fmt.Sprintf(format, args...), fix}
	switch {
	case r.Broken == nil:
		r.Broken = &fault
	case r.Broken.Fix != fix && !slices.ContainsFunc(r.Also, func(f Fault) bool { return f.Fix == fix }):
		r.Also = append(r.Also, fault)
	}
}

// Fault is something wrong, and what to do.
type Fault struct {
	What string `json:"what"`
	Fix  string `json:"fix"`
}

// Frontend is what becomes of connections to one Address.
type Frontend struct {
	Address  string `json:"address"`
	Origin   string `json:"origin"`
	Locality string `json:"locality"`
	// Rendering is how each node is given its own backends. It is nil where the node cannot matter.
	Rendering *doctor.Rendering `json:"rendering,omitempty"`
	// Affinity says that one client keeps to one of its backends.
	Affinity bool `json:"affinity,omitempty"`
	// Entries are the nodes where outside traffic for a steered IP is let in.
	Entries []string `json:"entries,omitempty"`
	Paths   []Path   `json:"paths"`

	// planned is nil for an address that only rows of a newer format serve.
	planned *lb.Frontend
	address lb.Address
	// onHost marks one that a node's table serves, and not OVN.
	onHost bool
}

// Path is the Answer that OVN, as it is now, gives to the clients on some nodes.
type Path struct {
	Nodes []string `json:"nodes"`
	Answer
	Unused []Unused `json:"unused,omitempty"`
}

// Unused is a backend that a Path does not reach.
type Unused struct {
	Backend netip.AddrPort `json:"backend"`
	Node    string         `json:"node,omitempty"`
	Port    string         `json:"port,omitempty"`
	Why     string         `json:"why"`
}

// Row is a stored row and the switches that it is on.
type Row struct {
	Name string `json:"name"`
	// Meaning says what a row of this shape does.
	Meaning  string            `json:"meaning,omitempty"`
	VIPs     map[string]string `json:"vips"`
	Options  map[string]string `json:"options,omitempty"`
	Mappings map[string]string `json:"mappings,omitempty"`
	Group    string            `json:"group,omitempty"`
	Switches []string          `json:"switches,omitempty"`
	Router   string            `json:"router,omitempty"`
	// Variables are those of the client's chassis.
	Variables map[string]string `json:"variables,omitempty"`
}

// NewReport returns one that only says what it is about.
func NewReport(q Question) Report {
	r := Report{Owner: q.Balancer.Owner.String(), VPC: q.Balancer.VPC, Frontends: []Frontend{}, Rows: []Row{}}
	for _, announcing := range q.Announcing {
		r.Announcers = append(r.Announcers, announcing.Nodes...)
	}
	r.Announcers = slices.Compact(slices.Sorted(slices.Values(r.Announcers)))
	if q.From != nil {
		r.From = q.From.Name
	}
	return r
}

// Explain answers a Question from the objects and the rows. Queries then lists what must be checked on the nodes.
func (reader *Reader) Explain(q Question) Report {
	b := q.Balancer
	r := NewReport(q)
	nodes := reader.Cluster.Nodes()
	if q.From.isInside() {
		nodes = []lb.Node{q.From.Node}
	} else if q.From.isOutside() && len(r.Announcers) > 0 {
		nodes = slices.DeleteFunc(slices.Clone(nodes), func(n lb.Node) bool { return !slices.Contains(r.Announcers, n.Name) })
	}
	var seen []*ovn.Row
	for _, row := range q.Stored.Rows {
		shown := reader.describeRow(row, q)
		r.Rows = append(r.Rows, shown)
		if q.From.sees(shown.Switches) {
			seen = append(seen, row)
		}
	}
	if q.From == nil || q.From.Subnet == "" {
		seen = inView(seen)
	}
	meetsForeign := q.From == nil || !q.From.HostNetwork && (q.From.Subnet == "" || reader.vpcOf(q.From.Subnet) == b.VPC)
	follow := func(f *lb.Frontend) Frontend {
		rows := seen
		if meetsForeign {
			rows = slices.Concat(seen, reader.foreignServing(b.VPC, f.Address))
		}
		return reader.follow(f, b, nodes, reader.route(rows, reader.storedVariables(q.Stored), f))
	}
	for i := range b.Frontends {
		if !q.asks(&b.Frontends[i]) {
			continue
		}
		shown := follow(q.From.view(b.Frontends[i]))
		shown.planned = &b.Frontends[i]
		shown.Rendering = q.renderingOf(b.Frontends[i].Address)
		r.Frontends = append(r.Frontends, shown)
	}
	if b.Problems.Has(lb.NewerFormat) {
		// An owner with rows of a newer format has no Frontends, but those rows still serve.
		for _, address := range Addresses(q.Stored) {
			if !q.coversAddress(address) {
				continue
			}
			kept := follow(&lb.Frontend{Address: address})
			kept.Origin, kept.Locality = "kept from before", "as it was"
			r.Frontends = append(r.Frontends, kept)
		}
	}
	for _, out := range b.LeftOut {
		if q.covers(out.IP) {
			r.LeftOut = append(r.LeftOut, out.Why)
		}
	}
	faults, warnings := reader.diagnose(q, nodes, &r)
	if len(faults) > 0 {
		r.Broken, faults = &faults[0], faults[1:]
	}
	r.Also = slices.Concat(faults, warnings)
	return r
}

func (q *Question) renderingOf(address lb.Address) *doctor.Rendering {
	at := slices.IndexFunc(q.Uses, func(use ovn.Use) bool { return use.Address == address })
	if at < 0 {
		return nil
	}
	return new(doctor.Describe(q.Uses[at].Choice, q.Inferred))
}

// view returns a Frontend as the client sees it: the announcing-node marker applies only on the VIP's own Subnet.
func (c *Client) view(f lb.Frontend) *lb.Frontend {
	if f.Steering != nil && !c.sees([]string{f.Steering.Subnet}) {
		steering := *f.Steering
		steering.Announcer, f.Steering = "", &steering
	}
	return &f
}

// sees reports whether the client's packets pass one of switches.
func (c *Client) sees(switches []string) bool {
	if c != nil && (c.HostNetwork || c.Subnet != "") {
		return !c.HostNetwork && slices.Contains(switches, c.Subnet)
	}
	return len(switches) > 0
}

func (reader *Reader) describeRow(row *ovn.Row, q Question) Row {
	out := Row{Name: row.Name, VIPs: row.VIPs, Options: row.Options, Mappings: row.Mappings, Group: row.Group, Router: row.Router}
	if shape, known := row.Shape(); known && row.NewerFormat() == "" {
		out.Meaning = shape.Info().Meaning
	}
	for name, groups := range reader.Switches {
		if row.OnSwitch(name) || slices.Contains(groups, row.Group) {
			out.Switches = append(out.Switches, name)
		}
	}
	slices.Sort(out.Switches)
	if !q.From.isInside() || !row.IsTemplate() {
		return out
	}
	out.Variables = map[string]string{}
	for _, set := range reader.storedVariables(q.Stored) {
		for v, value := range set {
			if v.Chassis == q.From.Node.ChassisID && row.Uses(v.Name) {
				out.Variables[v.Name] = value
			}
		}
	}
	return out
}

func (reader *Reader) follow(f *lb.Frontend, b *lb.Balancer, nodes []lb.Node, actual route) Frontend {
	out := Frontend{Address: f.Address.String(), Origin: f.Origin.String(), Locality: f.Locality.String(), Affinity: b.Affinity > 0, Paths: []Path{}}
	out.address = f.Address
	selector := lb.NewSelector(f)
	var intents [][]netip.AddrPort
	for _, node := range nodes {
		answer, path := actual(node), -1
		asked := node
		if f.Steering != nil && selector.HasLocal(f.Steering.Announcer) {
			asked = lb.Node{Name: f.Steering.Announcer}
		}
		intended, _ := selector.For(asked)
		for i := range out.Paths {
			if out.Paths[i].equal(answer) && slices.Equal(intents[i], intended) {
				path = i
			}
		}
		if path < 0 {
			path, intents = len(out.Paths), append(intents, intended)
			out.Paths = append(out.Paths, Path{Answer: answer, Unused: unused(f, asked, intended, answer)})
		}
		out.Paths[path].Nodes = append(out.Paths[path].Nodes, node.Name)
	}
	for _, node := range reader.Cluster.Nodes() {
		if f.Locality == lb.Steered && selector.HasLocal(node.Name) {
			out.Entries = append(out.Entries, node.Name)
		}
	}
	return out
}

func unused(f *lb.Frontend, node lb.Node, intended []netip.AddrPort, answer Answer) []Unused {
	has := func(backends []netip.AddrPort, b netip.AddrPort) bool {
		_, found := slices.BinarySearchFunc(backends, b, netip.AddrPort.Compare)
		return found
	}
	var out []Unused
	for i, e := range f.Endpoints {
		if has(answer.Backends, e.Backend) || i > 0 && f.Endpoints[i-1].Backend == e.Backend {
			continue
		}
		why := "should be used, but OVN does not send this client there"
		if !has(intended, e.Backend) {
			why = whyNot(f, &e, node)
		}
		out = append(out, Unused{e.Backend, e.Node, e.Port, why})
	}
	return out
}

// whyNot describes the rule of lb.Selector that left an endpoint out.
func whyNot(f *lb.Frontend, e *lb.Endpoint, node lb.Node) string {
	switch {
	case e.State > lb.Draining:
		return stateOf(e)
	case f.Locality == lb.LocalOnly && e.Node != node.Name:
		return fmt.Sprintf("on %s, and %s is Local", cmp.Or(e.Node, "no node"), policyOf(f))
	case e.State == lb.Draining:
		return "draining, while others are ready"
	case f.Steering != nil && f.Steering.Announcer == node.Name:
		return "not on the announcing node " + node.Name
	case f.Locality == lb.Anywhere:
		return "its topology hints are for another node or zone"
	}
	return fmt.Sprintf("on %s, and the client's node has its own", cmp.Or(e.Node, "no node"))
}

// stateOf adds to an endpoint's State why it fails its health check, if it does.
func stateOf(e *lb.Endpoint) string {
	if e.State == lb.Failing && e.Health != nil && e.Health.Reason != "" {
		return e.State.String() + " (" + e.Health.Reason + ")"
	}
	return e.State.String()
}

func policyOf(f *lb.Frontend) string {
	if f.Exposure != nil {
		return "externalTrafficPolicy"
	}
	return "internalTrafficPolicy"
}
