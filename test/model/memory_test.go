package model_test

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/plan"
)

// memory is what the model knew at its last check, which is all that a refused owner may keep.
type memory struct {
	stored plans
	// servers holds who served each destination, and uids who each owner was.
	servers map[destination]lb.Owner
	uids    map[lb.Owner]types.UID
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

// frozenRank is the kind of claim that a refused owner has to a destination in its rows.
func (w world) frozenRank(owner lb.Owner, to destination) int {
	s, isService := w["Service/"+owner.Name].(*corev1.Service)
	if !isService {
		return rankRule
	}
	switch ip := to.addr.Addr(); {
	case slices.Contains(s.Spec.ClusterIPs, ip.String()):
		return rankClusterIP
	case hasFamily(s, ip) && hasIngress(s, ip):
		return rankIngress
	}
	return rankExternal
}

// inspection compares what is stored with the model, once.
type inspection struct {
	*planner
	standings map[lb.Owner]standing
	stored    plans
	bindings  map[string]string
	nodes     []*corev1.Node
	paths     []datapath
	// frozenPaths are the nodes' reading of the remembered rows. They are made when first needed.
	frozenPaths []datapath
}

// check follows a connection from every node and switch to each destination, and then remembers who served it.
func (p *planner) check(t *rapid.T, destinations []destination, seen tally) {
	in := &inspection{planner: p, standings: p.world.standings(), stored: p.stored(), bindings: p.ovn.bindings(p.world)}
	in.nodes = where(all[*corev1.Node](p.world), func(n *corev1.Node) bool { return p.world.chassisOf(n.Name) != "" })
	in.paths = in.read(in.stored)
	next := memory{stored: in.stored, servers: map[destination]lb.Owner{}, uids: map[lb.Owner]types.UID{}}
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

func (in *inspection) read(stored plans) []datapath {
	var paths []datapath
	for _, node := range in.nodes {
		paths = append(paths, newDatapath(stored, in.ovn.Build, in.bindings, in.world.chassisOf(node.Name)))
	}
	return paths
}

func (in *inspection) isSameObject(owner lb.Owner) bool {
	s, exists := in.standings[owner]
	uid, known := in.memory.uids[owner]
	return exists && known && s.uid == uid
}

// expect returns who should serve a destination, and what a client on each node and switch should meet.
func (in *inspection) expect(to destination, seen tally) (lb.Owner, func(node int, from string) outcome) {
	winner, claimed := in.world.winner(in.flags, to, in.standings)
	serves := claimed && winner.policy != leftToHost
	holder, held := in.memory.servers[to]

	frozen := held && in.standings[holder].refused && in.isSameObject(holder)
	switch {
	case frozen && (!serves || winner.rank >= in.world.frozenRank(holder, to)):
		seen[sawFrozen]++
		return holder, in.asRemembered(to)
	case !serves:
		return lb.Owner{}, func(int, string) outcome { return outcome{verdict: untouched} }
	}
	endpoints := in.situate(winner, to, in.world.endpoints(winner, to))
	return winner.owner, func(node int, from string) outcome { return winner.meet(endpoints, in.nodes[node], from) }
}

// asRemembered reads the remembered rows, with the variables that name the nodes of today.
func (in *inspection) asRemembered(to destination) func(node int, from string) outcome {
	if in.frozenPaths == nil {
		remembered := maps.Clone(in.memory.stored)
		remembered[plan.ClusterOwner()] = in.stored[plan.ClusterOwner()]
		in.frozenPaths = in.read(remembered)
	}
	return func(node int, from string) outcome { return in.frozenPaths[node].connect(from, to) }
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
		vip, probed := in.world["Vip/"+p.subnet].(*apis.Vip)
		if !fails || c.rank != rankRule || !probed || vip.Status.V4IP == "" {
			kept = append(kept, e)
		}
	}
	return kept
}
