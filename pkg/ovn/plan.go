package ovn

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Environment is all that rows depend on besides their owner.
type Environment struct {
	lb.RenderOptions
	Features     Features
	Topology     *lb.Topology
	Observations lb.Observations
	// FloatingIP is Database.FloatingIP.
	FloatingIP func(port string) string
	// renderings is set while the southbound database is unreachable. See asStored.
	renderings map[lb.Address]Rendering
}

// Rendered is what an owner should have in the northbound database.
type Rendered struct {
	Plan Plan
	// Interim is set if Plan makes northd recompute everything and can wait.
	// It keeps the stored variables, and still gives every node its backends.
	Interim *Plan
	// Uses has an entry for each Frontend whose backends may differ by node.
	Uses []Use
}

// Use is the Rendering that one Frontend got.
type Use struct {
	Address lb.Address `json:"address"`
	Choice
}

// Render plans an owner's rows.
func (env Environment) Render(b *lb.Balancer, stored *Plan) Rendered {
	if env.Observations.State() == lb.SouthboundStale {
		env = env.asStored(b, stored.Rows)
	}
	final := env.newPlanner(b, stored)
	if len(stored.Variables) > 0 && len(b.Frontends) > 0 {
		final.out.Variables = make(map[Variable]string, len(stored.Variables))
	}
	final.serveAll()
	rendered := Rendered{Plan: final.finish(), Uses: final.uses}

	if maps.Equal(stored.Variables, rendered.Plan.Variables) {
		return rendered
	}
	interim := env.newPlanner(b, stored)
	interim.stored = stored
	interim.serveAll()
	if interim.cannotWait {
		return rendered
	}
	interim.out.Variables = stored.Variables
	rendered.Interim = new(interim.finish())
	return rendered
}

// planner gathers the rows of one owner.
type planner struct {
	Environment
	*lb.Balancer
	// before is what the database holds, and storedLists caches its lists of backends for newSlotter.
	before      *Plan
	storedLists map[lb.Address]map[string]string
	// pinnedBefore and pinnedNow belong to placeLocalBackend.
	pinnedBefore, pinnedNow map[netip.Addr]pinnedBackend
	// restricted holds the Frontends of each IP that has source ranges.
	restricted map[netip.Addr][]*lb.Frontend
	// stored is set while making the interim plan, which may use only the stored variables.
	stored *Plan
	// cannotWait means that the stored variables cannot serve some address, so there is no interim plan.
	cannotWait bool

	// fallbacks holds, for each family, the last variable that listKeys made for the nodes without a list.
	fallbacks map[Family]sharedFallback
	// longVariables holds the variables that are too long for slots on some chassis. See evenOut.
	longVariables map[string]bool
	// variablesOf holds the owner's own variables that each address uses.
	variablesOf map[lb.Address][]string

	rows map[string]*Row
	out  Plan
	uses []Use
}

func (env Environment) newPlanner(b *lb.Balancer, before *Plan) *planner {
	return &planner{
		Environment: env, Balancer: b, before: before,
		longVariables: map[string]bool{},
		rows:          map[string]*Row{}, fallbacks: map[Family]sharedFallback{}, restricted: map[netip.Addr][]*lb.Frontend{},
	}
}

func (p *planner) finish() Plan {
	rows := make([]*Row, 0, len(p.rows))
	for _, row := range p.rows {
		if row.PrefersLocal() {
			p.stampPlacement(row)
		}
		rows = append(rows, row)
	}
	rows = p.divideRows(rows, p.before.Rows)
	p.recordUnhealthy(rows)
	for _, row := range rows {
		p.evenOut(row)
	}
	p.out.Rows = rows
	sortRows(p.out.Rows)
	return p.out
}

// frontend is a Frontend that is being rendered, and the switches that its rows are for.
type frontend struct {
	*lb.Frontend
	selector lb.Selector
	scope    scope
	choice   Choice
	slots    *slotter
}

func (f *frontend) mayDifferByNode() bool { return f.MayBeHinted || f.selector.DependsOnNode() }

// sharedList returns the entries of the list of a zone, given by its variable, or of that of all nodes for "".
func (f *frontend) sharedList(zone string, backends []netip.AddrPort) []netip.AddrPort {
	weighted, _ := f.selector.Weigh(backends, f.MaxList)
	return f.slots.shared(zone, weighted)
}

// listOf returns the entries of the list that a chassis has for itself.
func (f *frontend) listOf(chassis lb.Chassis, backends []netip.AddrPort) []netip.AddrPort {
	weighted, _ := f.selector.Weigh(backends, f.MaxList)
	return f.slots.ofNode(chassis, weighted)
}

func (f *frontend) vip() string { return f.Address.AddrPort.String() }

func (p *planner) serveAll() {
	for i := 0; i < len(p.Frontends) && !p.cannotWait; i++ {
		p.serve(&p.Frontends[i])
	}
	p.addRangeACLs()
	p.addDrainingRows()
}

// serve puts a Frontend on its own VPC's switches, and on any others that it asks for.
func (p *planner) serve(in *lb.Frontend) {
	f := frontend{Frontend: in, selector: lb.NewSelector(in), slots: p.newSlotter(in.Address), scope: scopeOf(in)}
	if len(in.ExtraSwitches) > 0 {
		extra := f
		extra.scope = extraScopeOf(in)
		p.serveOnScope(&extra)
	}
	p.serveOnScope(&f)
	if f.mayDifferByNode() {
		p.uses = append(p.uses, Use{f.Address, f.choice})
	}
	if ip := f.Address.Addr(); isRestricted(in) {
		p.restricted[ip] = append(p.restricted[ip], in)
	}
}

// serveOnScope puts a Frontend in the cheapest kind of row that gives every node exactly its backends.
func (p *planner) serveOnScope(f *frontend) {
	if !f.mayDifferByNode() {
		backends, _ := f.selector.For(lb.Node{})
		p.servePlainly(f, f.sharedList("", backends))
		return
	}
	f.choice = choose(p.Mode, p.Features, behaviourOf(f.Locality), familyOf(f.Address.Addr()))
	p.keepRendering(f)
	if p.hashesClients() && f.choice.Rendering != RenderKeyed {
		f.choice.Rendering, f.choice.Why = RenderKeyed, WhyAffinity
	}
	if f.selector.IsWeighted() && f.choice.Rendering != RenderKeyed {
		f.choice.Rendering, f.choice.Why = RenderKeyed, WhyWeights
	}
	if p.isAnnounced(f) {
		p.serveAnnounced(f)
	} else {
		p.addAffinityRows(f)
		p.serveByNode(f)
	}
}

func (p *planner) serveByNode(f *frontend) {
	if f.choice.Rendering == RenderNative && !p.affordsNative(len(f.selector.Distinct()), f.selector.Usable()) {
		f.choice.Rendering, f.choice.Why = RenderKeyed, WhyCostly
	}
	var served bool
	switch f.choice.Rendering {
	case RenderNative:
		served = p.serveNatively(f)
	case RenderDistributed:
		served = p.serveDistributed(f)
	default:
		p.serveByKeys(f)
		return
	}
	if !served {
		f.choice.Rendering, f.choice.Why = RenderKeyed, WhyInexact
		p.serveByKeys(f)
	}
}

// servePlainly gives all nodes the same backends. With none, connections are refused.
func (p *planner) servePlainly(f *frontend, backends []netip.AddrPort) {
	shape := ShapePlain
	// A Frontend that may differ by node has its timeout on another row.
	if p.hashesClients() || p.pinsClients() && f.mayDifferByNode() {
		shape = ShapeHashed
	}
	p.row(f, shape).VIPs[f.vip()] = join(backends)
}

// row returns the row that a Frontend belongs in, making it if need be.
func (p *planner) row(f *frontend, shape Shape) *Row {
	name := p.rowName(f, shape)
	row := p.rows[name]
	if row == nil {
		row = &Row{
			Name: name, Protocol: f.Address.Protocol, VIPs: map[string]string{}, Switch: f.scope.only, Switches: f.scope.switches,
			Options: shape.options(f.Address.Protocol, familyOf(f.Address.Addr())), ExternalIDs: p.record(),
		}
		if f.scope.suffix == "" && !shapes[shape].auxiliary {
			row.Group = GroupName(p.VPC)
		}
		if p.OnRouter {
			row.Router = p.VPC
		}
		p.rows[name] = row
	}
	if p.pinsClients() && shapes[shape].pins {
		row.Options[optionAffinity] = seconds(p.timeout(shape))
	}
	// A pin takes a moment to reach the datapath. The hash sends a client's first burst to one backend meanwhile.
	if p.Affinity > 0 && shapes[shape].forwards {
		row.SelectionFields = p.hashFields(row.SelectionFields, f.Address.Addr())
	}
	if isRestricted(f.Frontend) {
		if key := keySources + f.Address.Addr().String(); row.ExternalIDs[key] == "" {
			row.ExternalIDs[key] = cmp.Or(joinRanges(f.Steering.Sources), unknownSources)
		}
	}
	return row
}

func (p *planner) rowName(f *frontend, shape Shape) string {
	return rowPrefix(p.Owner, f.Address.Protocol) + shape.suffix(familyOf(f.Address.Addr())) + f.scope.suffix
}

func seconds(d time.Duration) string { return strconv.Itoa(int(d / time.Second)) }

// sameBackends is quick for the slices that a Selector shares between nodes.
func sameBackends(a, b []netip.AddrPort) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0] || slices.Equal(a, b))
}
