package model_test

import (
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/decide"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/source"
	"github.com/ovnlb/ovnlb/test/lab"
	"github.com/ovnlb/ovnlb/test/model/sim"
)

func TestMain(m *testing.M) {
	lab.Isolate()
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
	if m.Run() != 0 {
		fmt.Printf("The run's seed: -rapid.seed=%s\n", flag.Lookup("rapid.seed").Value)
	}
}

// tally counts what the cases have shown: verdicts, shapes of rows, and the states below.
type tally map[string]int

const (
	sawFrozen    = "frozen"
	sawMeanwhile = "meanwhile"
)

// runAgainstTheModel checks a controller after its start, and after each of some syncs.
func runAgainstTheModel(t *rapid.T, p *planner, syncs int, destinations []destination, seen tally) {
	for i := range syncs + 1 {
		if i > 0 {
			p.disturb(t)
		}
		must(t, p.Sync())
		p.check(t, destinations, seen)
		for owner, stored := range p.memory.stored {
			for _, row := range stored.Rows {
				if shape, _ := row.Shape(); owner != plan.ClusterOwner() {
					seen[shape.Info().Suffix]++
				}
			}
		}
		if !slices.ContainsFunc(p.Owners(), p.Held) {
			continue
		}
		seen[sawMeanwhile]++
		if !oneIn(t, 3, "the pacer is late") {
			must(t, p.Turn())
			p.check(t, destinations, seen)
		}
	}
}

func smallCase(seen tally) func(*rapid.T) {
	return func(t *rapid.T) {
		runAgainstTheModel(t, drawPlanner(t, drawFlags(t), oneVPC()), rapid.IntRange(3, 12).Draw(t, "syncs"), destinations(), seen)
	}
}

func wideCase(seen tally) func(*rapid.T) {
	return func(t *rapid.T) {
		f := flags{PreferLocal: oneIn(t, 2, "prefer local"), Mode: pick(t, "mode", plan.Template, plan.Auto)}
		runAgainstTheModel(t, drawPlanner(t, f, wide()), 2, wideDestinations(), seen)
	}
}

func TestEveryNodeGetsWhatKubernetesPromises(t *testing.T) { rapid.Check(t, smallCase(tally{})) }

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
	reach(smallCase, string(untouched), string(rejected), string(dropped), sawFrozen, sawMeanwhile,
		"/hashed", "/local", "/announced", "/distributed", "/keyed", "/drop", "/probe")
	reach(wideCase, "/nodes", sawMeanwhile)
}

func TestOrderOfInputIsIrrelevant(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := drawPlanner(t, drawFlags(t), untidy())
		must(t, p.Turn())
		want := p.stored()
		shuffled := world{}
		for _, key := range p.world.keys() {
			object := p.world[key].DeepCopyObject()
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
		keys := p.world.keys()
		shuffle(t, &keys)
		again := newWriter(p.flags)
		again.Batch = p.Batch
		again.Restart(shuffled.parsed(keys))
		again.Observe(p.ovn.seen(p.world))
		must(t, again.Turn())
		for _, owner := range p.Owners() {
			if got := again.Database.Stored(owner); !sim.Same(want[owner], got) {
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
		must(t, p.Turn())
		for range rapid.IntRange(3, 15).Draw(t, "syncs") {
			p.disturb(t)
			must(t, p.Turn())
			p.checkNothingIsStale(t)
			p.checkNoAddressIsShared(t)
		}
	})
}

// checkNothingIsStale decides every owner from objects that were listed anew.
func (p *planner) checkNothingIsStale(t *rapid.T) {
	listed := source.NewCluster(p.Cluster.Options())
	for _, o := range p.world.parsed(p.world.keys()) {
		listed.Put(o, nil)
	}
	fresh := p.World()
	fresh.Read = decide.Unlocked(listed)
	for _, owner := range append(p.Owners(), plan.ClusterOwner()) {
		d := fresh.Decide(owner)
		if d.Frozen && len(d.Plan.Rows) > 0 {
			t.Fatalf("%s has yet to yield %v", owner, d.Yielded)
		}
		if !d.Frozen && !sim.Same(d.Plan, d.Stored) {
			t.Fatalf("%s, -a full sync +after the events:\n%s", owner, cmp.Diff(d.Plan, d.Stored))
		}
		if told := p.Decisions[owner].Balancer.Problems; !slices.Equal(d.Balancer.Problems, told) {
			t.Fatalf("%s has the problems\n%v\nand was told\n%v", owner, d.Balancer.Problems, told)
		}
	}
}

func (p *planner) checkNoAddressIsShared(t *rapid.T) {
	for _, owner := range p.Owners() {
		vpc := p.Database.Record(owner).VPC
		for _, address := range plan.Addresses(p.Database.Stored(owner).Rows) {
			holders := where(p.Database.Holders(address), func(holder lb.Owner) bool { return p.Database.Record(holder).VPC == vpc })
			if len(holders) > 1 {
				t.Fatalf("%s in VPC %s is in the rows of %v", address, vpc, holders)
			}
		}
	}
}
