package model_test

import (
	"flag"
	"log"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/test/lab"
)

func TestMain(m *testing.M) {
	lab.Isolate()
	// These are defaults: the command line is parsed later.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "100", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}

func TestEveryNodeGetsWhatKubernetesPromises(t *testing.T) {
	seen := map[verdict]int{}
	rapid.Check(t, func(t *rapid.T) {
		f, w := drawFlags(t), drawWorld(t, oneVPC())
		planned := newPlanner(f).start(w, w.keys()).plans
		for _, node := range all[*corev1.Node](w) {
			d := newDatapath(w, planned, node)
			for _, to := range destinations() {
				want, wantSticky := w.expected(f, to, node)
				got, sticky := d.connect(to)
				if got != want {
					t.Fatalf("%+v: from %s to %s/%s\n got %s\nwant %s", f, node.Name, to.addr, to.protocol, got, want)
				}
				if want != rejected && want != dropped && sticky != wantSticky {
					t.Fatalf("%+v: from %s to %s/%s, affinity is %t", f, node.Name, to.addr, to.protocol, sticky)
				}
				seen[want]++
			}
		}
	})
	if !t.Failed() && (seen[untouched] == 0 || seen[rejected] == 0 || seen[dropped] == 0 || len(seen) < 50) {
		t.Errorf("the cases were too alike to show anything: %v", seen)
	}
}

func TestOrderOfInputIsIrrelevant(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, w := drawFlags(t), drawWorld(t, untidy())
		shuffled := world{}
		for _, key := range w.keys() {
			object := w[key].DeepCopyObject()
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
		keys := w.keys()
		shuffle(t, &keys)
		want, got := newPlanner(f).start(w, w.keys()), newPlanner(f).start(shuffled, keys)
		// Problems are told in the order of the fields that cause them.
		if diff := cmp.Diff(want.plans.rowsOnly(), got.plans.rowsOnly()); diff != "" {
			t.Fatalf("-in order +shuffled:\n%s", diff)
		}
	})
}

func shuffle[T any](t *rapid.T, items *[]T) {
	*items = rapid.Permutation(*items).Draw(t, "order")
}

func (ps plans) rowsOnly() plans {
	bare := plans{}
	for owner, p := range ps {
		p.Problems = nil
		bare[owner] = p
	}
	return bare
}

func TestEventsEndWhereAFreshStartWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		makers := untidy()
		f, w := drawFlags(t), drawWorld(t, makers)
		running := newPlanner(f).start(w, w.keys())
		for range rapid.IntRange(1, 25).Draw(t, "syncs") {
			running.step(t, w, makers)
			if diff := cmp.Diff(running.restarted(f, w).plans, running.plans); diff != "" {
				t.Fatalf("-fresh start +after the events:\n%s", diff)
			}
		}
	})
}
