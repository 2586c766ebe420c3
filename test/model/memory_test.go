package model_test

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// memory is what the model knew at its last check, which is all that a refused owner may keep.
type memory struct {
	stored plans
	// servers holds who served each destination, and uids who each owner was.
	servers map[destination]lb.Owner
	uids    map[lb.Owner]types.UID
	// asServed has the last accepted spec of each owner.
	asServed world
}

// standing is an owner's identity, and whether it cannot be served as written.
type standing struct {
	uid     types.UID
	refused bool
}

func (w world) standings() map[lb.Owner]standing {
	found := map[lb.Owner]standing{}
	for _, s := range all[*corev1.Service](w) {
		found[lb.ServiceOwner(s.Namespace, s.Name)] = standing{s.UID, isProxied(s) && slices.Contains(s.Spec.LoadBalancerSourceRanges, badRange)}
	}
	noVPC := len(all[*apis.Subnet](w)) == 0
	for _, r := range all[*apis.SwitchLBRule](w) {
		mistyped := strings.Contains(r.Spec.VIP, "/") || r.Spec.Selector[0] == badSelector || r.Annotations[apis.AnnotationRouter] != defaultVPC
		found[lb.Owner{Kind: lb.Rule, Name: r.Name}] = standing{r.UID, mistyped || noVPC}
	}
	return found
}

// inspection compares what is stored with the model, once.
type inspection struct {
	*planner
	standings map[lb.Owner]standing
	stored    plans
	bindings  map[string]string
	nodes     []*corev1.Node
	paths     []datapath
	// asServed is the world with the specs that refused owners keep.
	asServed world
}

// check follows a connection from every node and switch to each destination, and then remembers who served it.
func (p *planner) check(t *rapid.T, destinations []destination, seen tally) {
	in := &inspection{planner: p, standings: p.world.standings(), stored: p.stored(), bindings: p.ovn.bindings(p.world)}
	in.nodes = where(all[*corev1.Node](p.world), func(n *corev1.Node) bool { return p.world.chassisOf(n.Name) != "" })
	for _, node := range in.nodes {
		in.paths = append(in.paths, newDatapath(in.stored, in.ovn.Build, in.bindings, in.world.chassisOf(node.Name)))
	}
	in.asServed = in.withKeptSpecs()
	next := memory{stored: in.stored, asServed: in.asServed, servers: map[destination]lb.Owner{}, uids: map[lb.Owner]types.UID{}}
	for owner, s := range in.standings {
		next.uids[owner] = s.uid
	}
	for _, to := range destinations {
		server, expected := in.expect(to, seen)
		if server != (lb.Owner{}) {
			next.servers[to] = server
		}
		for i, node := range in.nodes {
			for _, from := range []string{"overlay", "underlay"} {
				if p.world["Subnet/"+from] == nil {
					continue
				}
				got, want := in.paths[i].connect(from, to), expected(i, from)
				if got != want {
					t.Fatalf("%+v\n%+v\nfrom %s on %s to %s/%s, of %s\n got %+v\nwant %+v\n%s",
						p.flags, p.ovn, from, node.Name, to.addr, to.protocol, server, got, want, describe(in.stored[server]))
				}
				seen[string(want.verdict)]++
			}
		}
	}
	p.memory = next
}

func (in *inspection) isSameObject(owner lb.Owner) bool {
	s, exists := in.standings[owner]
	uid, known := in.memory.uids[owner]
	return exists && known && s.uid == uid
}

// withKeptSpecs gives a refused rule its last accepted spec, and a refused Service its last accepted source ranges.
func (in *inspection) withKeptSpecs() world {
	kept := maps.Clone(in.world)
	for owner, s := range in.standings {
		key := owner.Kind.String() + "/" + owner.Name
		if !s.refused || !in.isSameObject(owner) {
			continue
		}
		switch last := in.memory.asServed[key].(type) {
		case *corev1.Service:
			now := in.world[key].(*corev1.Service).DeepCopy()
			now.Spec.LoadBalancerSourceRanges = last.Spec.LoadBalancerSourceRanges
			kept[key] = now
		case *apis.SwitchLBRule:
			kept[key] = last
		}
	}
	return kept
}

// expect returns who should serve a destination, and what a client on each node and switch should meet.
func (in *inspection) expect(to destination, seen tally) (lb.Owner, func(node int, from string) outcome) {
	refused := func(owner lb.Owner) bool { return in.standings[owner].refused }
	keeps := func(owner lb.Owner) bool { return in.memory.servers[to] == owner && in.isSameObject(owner) }
	winner, claimed := in.asServed.winner(in.flags, to, refused, keeps)
	if !claimed || winner.policy == leftToHost {
		return lb.Owner{}, func(int, string) outcome { return outcome{verdict: untouched} }
	}
	if refused(winner.owner) {
		seen[sawRefused]++
	}
	endpoints := in.situate(winner, to, in.world.endpoints(winner, to))
	return winner.owner, func(node int, from string) outcome { return winner.meet(endpoints, in.nodes[node], from) }
}

// situate applies what Kube-OVN and OVN know of each endpoint.
func (in *inspection) situate(c claim, to destination, endpoints []endpoint) []endpoint {
	var kept []endpoint
	for _, e := range endpoints {
		p := podAt(e.ip)
		if p.name == "" || in.world["IP/"+p.name] == nil {
			kept = append(kept, e)
			continue
		}
		if in.world["Subnet/"+p.subnet] == nil {
			// Its VPC is not known, so it keeps the traffic that it has and gets none anew.
			if in.isSameObject(c.owner) && lists(in.memory.stored[c.owner], e.ip) && lists(in.stored[c.owner], e.ip) {
				kept = append(kept, e)
			}
			continue
		}
		if moved := in.ovn.Moved[p.port()]; in.world.chassisOf(moved) != "" {
			e.node = moved
		}
		fails := slices.ContainsFunc(in.ovn.Failing, func(target lb.Target) bool {
			return target.Port == p.port() && target.Address.AddrPort.String() == e.addr && to.protocol == corev1.ProtocolTCP
		})
		if !fails || c.rank != rankRule {
			kept = append(kept, e)
		}
	}
	return kept
}
