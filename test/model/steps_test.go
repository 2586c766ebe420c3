package model_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/test/model/sim"
)

// stepNodes is enough for a Frontend's lists to go into variables.
const stepNodes = plan.MaxKeysPerFrontend + 12

var largeService = lb.ServiceOwner("default", "large")

// largeOwner describes a Service that is too large for one write.
type largeOwner struct {
	UID, VPC string
	// Its addresses are VIPs times Ports, and the first Skipped VIPs are left out.
	VIPs, Ports, Skipped int
	IPv6, Affinity       bool
	Locality             lb.Locality
	// Each of Spread nodes, from the one numbered First, has an endpoint. Generation changes their addresses.
	First, Spread, Generation int
}

// edit draws a few new values, so that most edits keep most addresses.
func (o largeOwner) edit(t *rapid.T) largeOwner {
	edits := []func(){
		func() { o.VIPs = rapid.IntRange(1, 6).Draw(t, "vips") },
		func() { o.Ports = rapid.IntRange(1, 3).Draw(t, "ports") },
		func() { o.Skipped = rapid.IntRange(0, 3).Draw(t, "skipped") },
		func() { o.Affinity = !o.Affinity },
		func() { o.IPv6 = !o.IPv6 },
		func() {
			o.Locality = rapid.SampledFrom([]lb.Locality{lb.Anywhere, lb.LocalFirst, lb.LocalOnly}).Draw(t, "locality")
		},
		func() { o.Spread = rapid.SampledFrom([]int{0, 2, 60, stepNodes - 8, stepNodes}).Draw(t, "spread") },
		func() { o.First = rapid.IntRange(0, 9).Draw(t, "first") },
		func() { o.Generation++ },
		func() { o.Generation, o.First = o.Generation+1, o.First+3 },
		func() { o.UID += "'" },
	}
	for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(edits)-1), 1, 3).Draw(t, "edits") {
		edits[i]()
	}
	return o
}

func (o largeOwner) balancer() *lb.Balancer {
	b := &lb.Balancer{Owner: largeService, UID: o.UID, VPC: o.VPC}
	if o.Affinity {
		b.Affinity = time.Hour
	}
	vipForm, backendForm := "192.0.2.%d:%d", "10.%d.0.%d:8080"
	if o.IPv6 {
		vipForm, backendForm = "[2001:db8::%x]:%d", "[fd00:%x::%x]:8080"
	}
	var endpoints []lb.Endpoint
	for i := range o.Spread {
		backend := netip.MustParseAddrPort(fmt.Sprintf(backendForm, o.Generation, 1+i))
		endpoints = append(endpoints, lb.Endpoint{Backend: backend, Node: fmt.Sprint("n", (o.First+i)%stepNodes)})
	}
	for vip := range o.VIPs {
		for port := range o.Ports {
			address := lb.Address{AddrPort: netip.MustParseAddrPort(fmt.Sprintf(vipForm, 1+o.Skipped+vip, 1+port))}
			b.Frontends = append(b.Frontends, lb.Frontend{Address: address, Locality: o.Locality, Endpoints: endpoints})
		}
	}
	return b
}

// stairs is one owner's stored Plan on its way from one wanted Plan to another.
type stairs struct {
	ground  plan.Ground
	cluster plan.Plan
	stored  plan.Plan
	cursor  plan.Cursor
	// released says that the pacer's turn has come.
	released bool
}

func newStairs() *stairs {
	nodes := make([]lb.Node, stepNodes)
	for i := range nodes {
		nodes[i] = lb.Node{Name: fmt.Sprint("n", i), Chassis: fmt.Sprint("c", i)}
	}
	s := &stairs{ground: plan.Ground{Options: plan.Options{Mode: plan.Template, HashIPv6: true}, Topology: lb.NewTopology(nodes), Observations: lb.Observed{}}}
	s.cluster.Variables = s.ground.RenderCluster(defaultVPC, &plan.Plan{}).Plan.Variables
	return s
}

// step writes one Step as the controller would, and checks it. It returns false once there is nothing left to write.
func (s *stairs) step(t *rapid.T, o largeOwner, budget time.Duration) bool {
	rendered := s.ground.Render(o.balancer(), &s.stored)
	want := rendered.Plan
	if rendered.Meanwhile != nil && !s.released {
		want = *rendered.Meanwhile
	}
	if sim.Same(s.stored, want) {
		s.released = rendered.Meanwhile != nil
		return s.released
	}
	step := plan.NextStep(&s.stored, &want, s.cursor, budget)
	s.check(t, step.Plan, want)
	s.stored, s.cursor = step.Plan, step.Next
	return true
}

// check requires every address to be served after a Step either as before it or as it should be.
func (s *stairs) check(t *rapid.T, after, want plan.Plan) {
	before, replaced := s.stored, !plan.RecordOf(s.stored.Rows).Of(plan.RecordOf(want.Rows).UID)
	if slices.ContainsFunc(after.Rows, func(row *plan.Row) bool { return plan.RecordOf([]*plan.Row{row}) != plan.RecordOf(after.Rows) }) {
		t.Fatal("an owner and its successor have rows at the same time")
	}
	// The edits move endpoints to and from the first and the last few nodes.
	for _, node := range []int{0, 2, 5, 8, 70, stepNodes - 4, stepNodes - 1} {
		on := func(p plan.Plan) datapath {
			return newDatapath(plans{plan.ClusterOwner(): s.cluster, largeService: p}, stock, nil, fmt.Sprint("c", node))
		}
		was, is, shouldBe := on(before), on(after), on(want)
		for _, address := range plan.Addresses(slices.Concat(before.Rows, want.Rows)) {
			to := destination{address.AddrPort, corev1.ProtocolTCP}
			allowed := slices.Concat(was.fates(to), shouldBe.fates(to))
			if replaced {
				allowed = append(allowed, untouched)
			}
			for _, got := range is.fates(to) {
				if !slices.Contains(allowed, got) && got != sharedList(before, address) {
					t.Fatalf("on node %d, %v gives %.80v, which is none of %.80v", node, address, got, allowed)
				}
			}
		}
	}
}

// fates returns where a connection may go. A variable may change before its row's affinity does, so that is left out.
// While a node's two variables for an address are both set, OVN takes either list. Any other two flows are a fault.
func (d datapath) fates(to destination) []verdict {
	flows := slices.DeleteFunc(slices.Clone(d.flows[to]), func(f flow) bool { return f.list == "" })
	if len(flows) == 2 && flows[0].inVariable() != flows[1].inVariable() {
		return []verdict{d.balance(flows[0], to).verdict, d.balance(flows[1], to).verdict}
	}
	return []verdict{d.connect("", to).verdict}
}

func (f flow) inVariable() bool { return strings.HasPrefix(f.list, "^") }

// sharedList returns the list that the nodes without one of their own have for an address, if the rows
// have it under a variable. A node that loses its own has that one until the row is written.
func sharedList(p plan.Plan, address lb.Address) verdict {
	for _, row := range p.Rows {
		for key, list := range row.VIPs {
			_, afterPort, _ := strings.Cut(key, fmt.Sprintf(":%d^", address.Port()))
			first, _, _ := strings.Cut(afterPort, "^")
			owner, _ := plan.VariableOwner(first)
			if vip, _ := plan.KeyAddress(key); vip == address.AddrPort && owner == largeService {
				return anyOf(strings.Split(list, ","))
			}
		}
	}
	return ""
}

func TestEveryStepServesEachAddressAsBeforeOrAsWanted(t *testing.T) {
	const mostSteps = 200
	rapid.Check(t, func(t *rapid.T) {
		s := newStairs()
		o := largeOwner{UID: "a", VPC: defaultVPC, VIPs: 4, Ports: 2, Spread: stepNodes - 8}
		o.Locality = rapid.SampledFrom([]lb.Locality{lb.LocalFirst, lb.LocalOnly, lb.Anywhere}).Draw(t, "locality")
		o.Affinity, o.IPv6 = rapid.Bool().Draw(t, "affinity"), rapid.Bool().Draw(t, "ipv6")
		s.stored = s.ground.Render(o.balancer(), &plan.Plan{}).Plan
		budget := time.Duration(rapid.SampledFrom([]int{3, 30, 200}).Draw(t, "budget")) * time.Millisecond

		// All edits but the last may be overtaken by the next.
		for _, steps := range rapid.SliceOfN(rapid.IntRange(1, 6), 0, 2).Draw(t, "steps") {
			o = o.edit(t)
			for range steps {
				s.step(t, o, budget)
			}
		}
		o = o.edit(t)
		for range mostSteps {
			if !s.step(t, o, budget) {
				return
			}
		}
		t.Fatalf("%+v is not written after %d steps", o, mostSteps)
	})
}
