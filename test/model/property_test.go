package model_test

import (
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/resolve"
	"github.com/ovnlb/ovnlb/test/driver"
)

var server driver.Server

func TestMain(m *testing.M) {
	// These are defaults: rapid has read the environment, and the command line is parsed later.
	for _, option := range []struct{ flag, variable, value string }{
		{"rapid.seed", "RAPID_SEED", "1"}, {"rapid.checks", "RAPID_CHECKS", "50"}, {"rapid.nofailfile", "RAPID_NOFAILFILE", "true"},
	} {
		if os.Getenv(option.variable) != "" {
			continue
		}
		err := flag.Set(option.flag, option.value)
		if err != nil {
			log.Fatal(err)
		}
	}
	status := driver.Serve(func(started driver.Server) int {
		server = started
		return m.Run()
	})
	if status != 0 {
		fmt.Printf("The run's seed: -rapid.seed=%s\n", flag.Lookup("rapid.seed").Value)
	}
	os.Exit(status)
}

// tally counts what the cases have shown: verdicts, shapes of rows, and the states below.
type tally map[string]int

const (
	sawRefused = "refused"
	sawInterim = "meanwhile"
)

// runAgainstTheModel checks a controller after its start, and after each of some syncs.
func runAgainstTheModel(t *rapid.T, p *planner, syncs int, destinations []destination, seen tally) {
	for i := range syncs + 1 {
		if i > 0 {
			p.disturb(t)
		}
		p.Sync()
		p.check(t, destinations, seen)
		for owner, stored := range p.memory.stored {
			for _, row := range stored.Rows {
				if shape, _ := row.Shape(); owner != ovn.ClusterOwner() {
					seen[shape.Info().Suffix]++
				}
			}
		}
		if !oneIn(t, 3, "the pacer is late") && p.Settle() {
			seen[sawInterim]++
			p.check(t, destinations, seen)
		}
	}
}

func smallCase(seen tally) func(*rapid.T) {
	return func(t *rapid.T) {
		runAgainstTheModel(t, drawPlanner(t, drawFlags(t), oneVPC()), rapid.IntRange(3, 12).Draw(t, "syncs"), destinations(), seen)
	}
}

// steeredCase has the underlay and its Service always ask for steering and the marker, which chance seldom brings together.
func steeredCase(seen tally) func(*rapid.T) {
	makers := oneVPC()
	for i, m := range makers {
		makers[i].draw = func(t *rapid.T) runtime.Object {
			drawn := m.draw(t)
			switch o := drawn.(type) {
			case *apis.Subnet:
				o.Spec.EnableExternalLBAddress, o.Annotations = o.Spec.Vlan != "", map[string]string{apis.AnnotationMarker: "true"}
			case *corev1.Service:
				if o.Name == "service-2" && o.Spec.Type != corev1.ServiceTypeExternalName {
					o.Spec.Type, o.Spec.ExternalTrafficPolicy = corev1.ServiceTypeLoadBalancer, corev1.ServiceExternalTrafficPolicyLocal
				}
			}
			return drawn
		}
	}
	return func(t *rapid.T) {
		runAgainstTheModel(t, drawPlanner(t, drawFlags(t), makers), rapid.IntRange(3, 8).Draw(t, "syncs"), destinations(), seen)
	}
}

func wideCase(seen tally) func(*rapid.T) {
	return func(t *rapid.T) {
		f := flags{PreferLocal: oneIn(t, 2, "prefer local"), Mode: pick(t, "mode", lb.ModeTemplate, lb.ModeAuto)}
		runAgainstTheModel(t, drawPlanner(t, f, wide()), 2, wideDestinations(), seen)
	}
}

func TestEveryNodeGetsWhatKubernetesPromises(t *testing.T) { rapid.Check(t, smallCase(tally{})) }

func TestSteeredAddressesDoToo(t *testing.T) { rapid.Check(t, steeredCase(tally{})) }

func TestEveryNodeOfALargeClusterDoesToo(t *testing.T) { rapid.Check(t, wideCase(tally{})) }

// The examples are fixed, so that no seed can fail the suite by drawing dull cases.
func TestTheCasesReachEveryRenderingAndState(t *testing.T) {
	const mostExamples = 300
	reach := func(newCase func(tally) func(*rapid.T), wanted ...string) {
		seen := tally{}
		examples := rapid.Custom(func(t *rapid.T) bool {
			newCase(seen)(t)
			return true
		})
		for i := 0; i < mostExamples && len(wanted) > 0; i++ {
			examples.Example(i)
			wanted = where(wanted, func(name string) bool { return seen[name] == 0 })
		}
		if len(wanted) > 0 {
			t.Errorf("no case had %q", wanted)
		}
	}
	reach(smallCase, string(untouched), string(rejected), string(dropped), sawRefused, sawInterim,
		"/hashed", "/local", "/distributed", "/keyed", "/drop", "/affinity")
	reach(steeredCase, "/announced", sawRefused)
	reach(currentCase, sawKeptBackend, sawReuse, sawFlowIn)
	reach(wideCase, "/nodes", sawInterim)
}

func TestOrderOfInputIsIrrelevant(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := drawPlanner(t, drawFlags(t), untidy())
		listed := maps.Clone(p.world)
		p.Settle()
		want := p.stored()
		shuffled := world{}
		for _, key := range listed.keys() {
			object := listed[key].DeepCopyObject()
			switch o := object.(type) {
			case *discoveryv1.EndpointSlice:
				shuffle(t, &o.Endpoints)
				shuffle(t, &o.Ports)
			case *corev1.Service:
				shuffle(t, &o.Spec.Ports)
				shuffle(t, &o.Spec.ExternalIPs)
				shuffle(t, &o.Spec.LoadBalancerSourceRanges)
				shuffle(t, &o.Status.LoadBalancer.Ingress)
			case *apis.SwitchLBRule:
				shuffle(t, &o.Spec.Ports)
				shuffle(t, &o.Spec.Endpoints)
			}
			shuffled[key] = object
		}
		keys := listed.keys()
		shuffle(t, &keys)
		again := &planner{flags: p.flags, world: shuffled, ovn: p.ovn}
		again.start(t, keys)
		again.Settle()
		for _, owner := range p.Owners() {
			if got := again.Session.Stored(owner); !same(want[owner], got) {
				t.Fatalf("%s, -in order +shuffled:\n%s", owner, cmp.Diff(want[owner], got))
			}
		}
	})
}

func shuffle[T any](t *rapid.T, items *[]T) {
	*items = rapid.Permutation(*items).Draw(t, "order")
}

func TestEventsEndWhereAFullSyncWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := drawPlanner(t, drawFlags(t), untidy())
		p.Settle()
		for range rapid.IntRange(3, 15).Draw(t, "syncs") {
			p.interleave(t)
			p.Settle()
			p.checkNothingIsStale(t)
			p.checkNoAddressIsShared(t)
		}
	})
}

// checkNothingIsStale decides every owner from objects that were listed anew.
func (p *planner) checkNothingIsStale(t *rapid.T) {
	listed := cluster.NewState(p.Cluster.Options())
	for _, o := range p.world.parsed(p.world.keys()) {
		listed.Put(o, nil)
	}
	listed.Replace(cluster.KindNodeCheck, slices.Collect(p.Cluster.Each(cluster.KindNodeCheck)), nil)
	fresh := p.Inputs()
	fresh.Read = resolve.Unlocked(listed)
	for _, owner := range append(p.Owners(), ovn.ClusterOwner()) {
		d := fresh.Decide(owner)
		if change := p.Session.Diff(owner, &d.Plan); !change.Empty() {
			t.Fatalf("%s, -a full sync +after the events:\n%s", owner, cmp.Diff(d.Plan, d.Stored))
		}
		if told := p.Decisions[owner].Problems; !slices.Equal(d.Problems, told) {
			t.Fatalf("%s has the problems\n%v\nand was told\n%v", owner, d.Problems, told)
		}
	}
}

func (p *planner) checkNoAddressIsShared(t *rapid.T) {
	type place struct {
		vpc     string
		address lb.Address
	}
	owners := map[place]lb.Owner{}
	for _, owner := range p.Owners() {
		served := p.Session.Served(owner)
		for _, address := range served.Addresses {
			if other, taken := owners[place{served.VPC, address}]; taken {
				t.Fatalf("%s in VPC %s is in the rows of %s and of %s", address, served.VPC, owner, other)
			}
			owners[place{served.VPC, address}] = owner
		}
	}
}

func TestARestartWritesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := drawPlanner(t, drawFlags(t), untidy())
		for range 3 {
			p.Settle()
			before := p.stored()
			p.restart(p.world.keys())
			p.Settle()
			for _, owner := range p.Owners() {
				if after := p.Session.Stored(owner); !same(before[owner], after) {
					t.Fatalf("%s, -before +after a restart:\n%s", owner, cmp.Diff(before[owner], after))
				}
			}
			p.interleave(t)
		}
	})
}
