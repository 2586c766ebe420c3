package host

import (
	"cmp"
	"iter"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// Planner keeps what one node's table should hold. It is not safe for concurrent use.
type Planner struct {
	resolver  resolve.Resolver
	nodePorts NodePortAddresses
	expiries  resolve.Expiries

	// node is an empty Node while the cluster has none of that name.
	node    *cluster.Node
	network Network
	// byOwner and claims hold the same Frontends. See frontendAt.
	byOwner     map[lb.Owner][]*Frontend
	claims      map[lb.Address][]*Frontend
	healthPorts map[lb.Owner]HealthPort
}

// NewPlanner returns a Planner that has planned nothing.
func NewPlanner(node string, nodePorts NodePortAddresses, read resolve.Reader) *Planner {
	return &Planner{
		resolver:  resolve.Resolver{Read: read, Addresses: &resolve.AddressIndex{}, Observations: lb.Observed{}, Host: node},
		nodePorts: nodePorts, expiries: resolve.Expiries{}, node: &cluster.Node{},
		byOwner: map[lb.Owner][]*Frontend{}, claims: map[lb.Address][]*Frontend{}, healthPorts: map[lb.Owner]HealthPort{},
	}
}

// Update is how the table must change.
type Update struct {
	// Replaced pairs the old and the new version of each Frontend that has changed. Either may be nil.
	Replaced []Replacement
	// OldNetwork and NewNetwork are nil unless the Nodes, the Subnets or the node's pods have changed.
	OldNetwork, NewNetwork Network
	// HealthChanged means that Planner.Health may return something new.
	HealthChanged bool
}

// Replacement is a change to one Frontend.
type Replacement struct{ Old, New *Frontend }

// Difference returns the elements that the Update removes and adds.
func (u *Update) Difference() (removed, added []Element) {
	removed, added = Difference(u.OldNetwork.Elements(), u.NewNetwork.Elements())
	for _, r := range u.Replaced {
		gone, come := Difference(r.Old.Elements(), r.New.Elements())
		removed, added = append(removed, gone...), append(added, come...)
	}
	return removed, added
}

// Update resolves the owners that may have changed. nodeDependent is what cluster.State.NodeDependent returns, if the Nodes have.
func (p *Planner) Update(changes resolve.Changes, nodeDependent []lb.Owner, now time.Time) Update {
	var update Update
	p.resolver.Now = now
	if changes.All || changes.NodesChanged || changes.HostPodsChanged {
		addresses := p.node.IPs
		p.readNetwork(&update)
		changes.All = changes.All || !slices.Equal(addresses, p.node.IPs)
	}
	owners := slices.Concat(slices.Collect(maps.Keys(changes.Owners)), nodeDependent, p.resolver.Wanting(changes.Claims), p.expiries.Due(now))
	if changes.All {
		owners = p.everyOwner()
	}
	touched := map[lb.Address]*Frontend{}
	// An owner reports conflicts only when its UID, VPC or refusal changes, or it loses an address. So this ends.
	for len(owners) > 0 {
		var conflicts []lb.Address
		slices.SortFunc(owners, lb.Owner.Compare)
		for _, owner := range slices.Compact(owners) {
			result := p.resolve(owner, touched)
			update.HealthChanged = p.noteHealth(&result.Balancer) || update.HealthChanged
			conflicts = append(conflicts, result.Conflicts...)
		}
		owners = p.resolver.Wanting(conflicts)
	}
	for address, before := range touched {
		if after := p.frontendAt(address); !reflect.DeepEqual(before, after) {
			update.Replaced = append(update.Replaced, Replacement{before, after})
		}
	}
	return update
}

func (p *Planner) readNetwork(update *Update) {
	update.OldNetwork, update.HealthChanged = p.network, true
	p.resolver.Read(func(index cluster.Index) {
		node := cluster.Get[*cluster.Node](index, cluster.Name{Name: p.resolver.Host})
		p.node = cmp.Or(node, &cluster.Node{Node: lb.Node{Name: p.resolver.Host}})
		p.network = NetworkOf(index)
		p.network[OwnPods] = podsOn(index, p.resolver.Host, p.network[Pods])
		p.network[NodeAddresses] = p.nodePorts.rangesOn(node)
	})
	update.NewNetwork = p.network
}

func (p *Planner) everyOwner() []lb.Owner {
	owners := p.resolver.Addresses.Owners()
	p.resolver.Read(func(index cluster.Index) {
		for request := range cluster.Requests(index) {
			owners = append(owners, request.Owner)
		}
	})
	return owners
}

// resolve plans one owner again. It notes in touched what each of the owner's addresses had before the Update.
func (p *Planner) resolve(owner lb.Owner, touched map[lb.Address]*Frontend) resolve.Result {
	before := p.byOwner[owner]
	result := p.resolver.Resolve(owner, resolve.Stored{Serves: func(ip netip.Addr) bool { return sendsTo(before, ip) }})
	p.resolver.Addresses.Update(&result)
	p.expiries.Note(&result)
	p.resolver.Read(func(index cluster.Index) {
		if !Serves(index, &result.Balancer) {
			result.Frontends = nil
		}
	})
	after := p.render(&result.Balancer)
	if reflect.DeepEqual(before, after) {
		return result
	}
	for _, f := range slices.Concat(before, after) {
		if _, noted := touched[f.Address]; !noted {
			touched[f.Address] = p.frontendAt(f.Address)
		}
	}
	p.replace(owner, after)
	return result
}

// Serves reports whether hosts serve an owner. They have no way into any but the default VPC, in which the
// address of another VPC's backend may well be a stranger's.
func Serves(index cluster.Index, b *lb.Balancer) bool { return b.VPC == index.Options().DefaultVPC }

func (p *Planner) render(b *lb.Balancer) []*Frontend {
	var frontends []*Frontend
	for i := range b.Frontends {
		f := &b.Frontends[i]
		frontends = append(frontends, Render(b, f, p.node.Node))
		if f.Origin == lb.NodePort && f.Exposure.Local {
			frontends = append(frontends, renderRemote(b, f, p.remoteAddresses)...)
		}
	}
	return frontends
}

// remoteAddresses returns those at which a node has node ports. For this node it returns none.
func (p *Planner) remoteAddresses(name string) []netip.Addr {
	var node *cluster.Node
	p.resolver.Read(func(index cluster.Index) { node = cluster.Get[*cluster.Node](index, cluster.Name{Name: name}) })
	if node == nil || name == p.node.Name {
		return nil
	}
	chosen := p.nodePorts.rangesOn(node)
	return slices.DeleteFunc(slices.Compact(slices.Clone(node.IPs)), func(ip netip.Addr) bool { return !lb.Contains(chosen, ip) || slices.Contains(p.node.IPs, ip) })
}

func (p *Planner) replace(owner lb.Owner, next []*Frontend) {
	for _, f := range p.byOwner[owner] {
		p.claims[f.Address] = slices.DeleteFunc(p.claims[f.Address], func(other *Frontend) bool { return other == f })
		if len(p.claims[f.Address]) == 0 {
			delete(p.claims, f.Address)
		}
	}
	for _, f := range next {
		p.claims[f.Address] = append(p.claims[f.Address], f)
	}
	p.byOwner[owner] = next
	if next == nil {
		delete(p.byOwner, owner)
	}
}

func sendsTo(frontends []*Frontend, ip netip.Addr) bool {
	isAt := func(backend netip.AddrPort) bool { return backend.Addr() == ip }
	return slices.ContainsFunc(frontends, func(f *Frontend) bool {
		return slices.ContainsFunc(f.Backends, isAt) || slices.ContainsFunc(f.LocalBackends, isAt)
	})
}

// frontendAt returns what an address gets, or nil. Two owners have one only while a change to the earlier has yet to arrive.
func (p *Planner) frontendAt(address lb.Address) *Frontend {
	claims := p.claims[address]
	if len(claims) == 0 {
		return nil
	}
	return claims[len(claims)-1]
}

// Elements yields all that the table should hold.
func (p *Planner) Elements() iter.Seq[[]Element] {
	return func(yield func([]Element) bool) {
		for address := range p.claims {
			if !yield(p.frontendAt(address).Elements()) {
				return
			}
		}
		yield(p.network.Elements())
	}
}

// Count returns the number of Frontends.
func (p *Planner) Count() int { return len(p.claims) }

// NextExpiry returns when an Update is next needed even if no object changes, if ever.
func (p *Planner) NextExpiry() (time.Time, bool) { return p.expiries.Next() }
