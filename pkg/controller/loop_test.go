package controller

import (
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
)

func TestAnEndpointChangeIsOneTransactionAndNoRecompute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 20)
		r.put(service("web", "192.0.2.1", localOnly), endpoints("web", "10.16.0.1", 2))
		before, recomputesBefore := r.count()
		r.put(endpoints("web", "10.16.1.1", 5))
		time.Sleep(time.Minute)
		all, recomputes := r.count()
		if all != before+1 || recomputes != recomputesBefore || len(r.backends("web")) != 5 {
			t.Errorf("%d transactions and %d recomputes gave %v", all-before, recomputes-recomputesBefore, r.backends("web"))
		}
	})
}

func TestChurnIsPacedByWhatARecomputeCostsAndNoBackendWaits(t *testing.T) {
	for _, cost := range []time.Duration{50 * time.Millisecond, 500 * time.Millisecond, 3 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			const nodes, changes, period = ovn.MaxKeysPerFrontend + 10, 200, 3 * time.Second
			r := newRig(t, nodes)
			r.recompute = cost
			slice := endpoints("wide", "10.16.0.1", nodes)
			r.put(service("wide", "192.0.2.1", localOnly), slice)
			time.Sleep(time.Second)

			next, settled := netip.MustParseAddr("10.17.0.1"), 0
			for i := range changes {
				if i == changes/4 {
					_, settled = r.count()
				}
				node := i % 10
				slice.Endpoints[node].Addresses = []string{next.String()}
				r.put(slice)
				if list := r.listOf("wide", node); list != next.String()+":8080" {
					t.Fatalf("right after change %d, node %d has the list %q, want %s", i, node, list, next)
				}
				next = next.Next()
				time.Sleep(period)
			}
			_, recomputes := r.count()
			// northd recomputes twice for each write.
			share := float64(2*cost) * float64(recomputes-settled) / float64(changes*3/4*period)
			if recomputes == settled || share > 0.1 {
				t.Errorf("with recomputes of %s, %d writes took %.0f%% of northd's time", cost, recomputes-settled, 100*share)
			}
		})
	}
}

func TestNewIPv6AddressesAreServedAtOnceAndCostNoRecompute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 2)
		r.recompute = 2 * time.Second
		_, before := r.count()
		for i := range 6 {
			name := fmt.Sprint("web-", i)
			r.put(service(name, fmt.Sprintf("2001:db8:1::%x", 1+i), localOnly))
			r.put(endpoints(name, "fd00::1", 1))
			if own, other := r.listOf(name, 0), r.listOf(name, 1); own != "[fd00::1]:8080" || other != "" {
				t.Errorf("%s has the list %q on its backend's node, and %q on the other", name, own, other)
			}
		}
		time.Sleep(time.Hour)
		if _, after := r.count(); after != before {
			t.Errorf("northd was made to recompute %d times", after-before)
		}
	})
}

func TestANewAddressWithListsIsServedAtOnceAndCountsAgainstTheRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const nodes = ovn.MaxKeysPerFrontend + 1
		r := newRig(t, nodes)
		r.recompute = 2 * time.Second
		for i := range 6 {
			name := fmt.Sprint("web-", i)
			r.put(service(name, fmt.Sprint("192.0.2.", 1+i), localOnly), endpoints(name, "10.16.0.1", nodes))
			if len(r.backends(name)) != nodes {
				t.Errorf("%s is not served", name)
			}
			time.Sleep(r.recompute)
		}
		// The variables that this leaves unused can wait, and must: the new addresses have used up the rate limit.
		r.put(service("web-0", "192.0.2.1"))
		time.Sleep(10 * shortestWait)
		synctest.Wait()
		if len(r.Stored(lb.ServiceOwner("default", "web-0")).Variables) == 0 {
			t.Error("the removal of a variable was not paced")
		}
	})
}

// listOf joins the lists that a node gets of an owner.
func (r *rig) listOf(name string, node int) string {
	return strings.Join(r.listsOn(name, fmt.Sprint("chassis-n", node)), "")
}

// listsOn expands an owner's keys on a chassis, as ovn-controller does, and returns every list that it gets.
func (f *fakeDatabase) listsOn(name, chassis string) []string {
	stored, shared := f.Stored(lb.ServiceOwner("default", name)), f.Stored(ovn.ClusterOwner())
	value := func(variable string) (string, bool) {
		at := ovn.Variable{Chassis: chassis, Name: variable}
		own, isOwn := stored.Variables[at]
		_, isShared := shared.Variables[at]
		return own, isOwn || isShared
	}
	var lists []string
	for _, row := range stored.Rows {
		for key, list := range row.VIPs {
			lacks := slices.ContainsFunc(strings.Split(key, "^")[1:], func(reference string) bool {
				_, set := value(reference[:strings.IndexAny(reference+":", ": ")])
				return !set
			})
			if variable, inVariable := strings.CutPrefix(list, "^"); inVariable {
				list, _ = value(variable)
			}
			if !lacks {
				lists = append(lists, list)
			}
		}
	}
	return lists
}

func TestAnOwnerThatTheDatabaseRefusesHoldsUpNoOtherAndIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		bad := lb.ServiceOwner("default", "bad")
		r.refuses = bad
		r.put(service("a", "192.0.2.1"), service("bad", "192.0.2.2"), service("c", "192.0.2.3"))
		for _, name := range []string{"a", "c"} {
			if len(r.Stored(lb.ServiceOwner("default", name)).Rows) != 1 {
				t.Errorf("%s was held up", name)
			}
		}
		time.Sleep(time.Second)
		if len(r.events.Events) != 1 || !strings.Contains(<-r.events.Events, "WriteFailed") {
			t.Error("the failure was not reported exactly once")
		}
		locked(r.fakeDatabase, func() bool {
			r.refuses = lb.Owner{}
			return true
		})
		time.Sleep(time.Minute)
		if len(r.Stored(bad).Rows) != 1 {
			t.Error("the write was not tried again")
		}
	})
}

func TestARepairDoesNotWaitForThePacer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const nodes = ovn.MaxKeysPerFrontend + 1
		r := newRig(t, nodes)
		owner := lb.ServiceOwner("default", "web")
		r.put(service("web", "192.0.2.1", localOnly), endpoints("web", "10.16.0.1", nodes))
		time.Sleep(time.Second)
		before := r.Stored(owner)
		// A key of its own could serve one node until the pacer's turn.
		loseOne := func() {
			left := maps.Clone(before.Variables)
			maps.DeleteFunc(left, func(v ovn.Variable, _ string) bool { return v.Chassis == "chassis-n0" })
			locked(r.fakeDatabase, func() bool {
				r.plans[owner] = ovn.Plan{Rows: before.Rows, Variables: left}
				return true
			})
			r.touched(northbound.Touched{Owners: map[lb.Owner]struct{}{owner: {}}})
		}
		for _, damage := range []func(){loseOne, r.wipe} {
			damage()
			synctest.Wait()
			if after := r.Stored(owner); len(after.Variables) != nodes || !reflect.DeepEqual(before, after) {
				t.Errorf("after the damage there is %+v, want %+v", after, before)
			}
		}
	})
}

func TestAnAddressIsFreeOnceItsRefusedOwnerIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		shared := lb.Address{AddrPort: netip.MustParseAddrPort("203.0.113.1:80")}
		external := func(spec *corev1.ServiceSpec) { spec.ExternalIPs = []string{"203.0.113.1"} }
		mistyped := func(spec *corev1.ServiceSpec) { spec.LoadBalancerSourceRanges = []string{"nonsense"} }
		expectServedBy := func(name string) {
			t.Helper()
			if got := r.serving(shared); !slices.Equal(got, []lb.Owner{lb.ServiceOwner("default", name)}) {
				t.Fatalf("the address is held by %v, want %s", got, name)
			}
		}
		r.put(service("first", "192.0.2.1", external), service("second", "192.0.2.2", external))
		r.put(service("first", "192.0.2.1", external, mistyped))
		expectServedBy("first")

		successor := service("first", "192.0.2.1", external, mistyped)
		successor.UID = "another"
		r.put(successor)
		expectServedBy("second")
	})
}

// northd writes flows for each backend under affinity_timeout, so those have a budget of their own.
func TestAffinityIsAHashOnceOneFrontendHasTooManyEndpoints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		r.put(service("web", "192.0.2.1", func(spec *corev1.ServiceSpec) { spec.SessionAffinity = corev1.ServiceAffinityClientIP }))
		for count, wantHash := range map[int]bool{lb.MaxAffinityEndpoints: false, lb.MaxAffinityEndpoints + 1: true} {
			r.put(endpoints("web", "10.16.0.1", count))
			time.Sleep(time.Minute)
			rows := r.Stored(lb.ServiceOwner("default", "web")).Rows
			if len(rows) != 1 || (rows[0].Options["affinity_timeout"] == "") != wantHash || len(rows[0].SelectionFields) == 0 {
				t.Errorf("with %d endpoints there are %d rows, the first with %v", count, len(rows), rows[0].Options)
			}
		}
		if len(r.events.Events) != 1 || !strings.Contains(<-r.events.Events, "AffinityHashed") {
			t.Error("the hash was not reported exactly once")
		}
	})
}

func TestManyVariablesGoAheadOfTheRowsAndFollowThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ports, nodes = 500, 100
		r := newRig(t, nodes)
		large, owner := service("large", "192.0.2.1", localOnly, withPorts(ports)), lb.ServiceOwner("default", "large")
		// writes returns the number of transactions that an edit takes, and of those that touch a row.
		writes := func(edit ...runtime.Object) (all, withRows int) {
			before, _ := r.count()
			r.put(edit...)
			for _, changes := range locked(r.fakeDatabase, func() [][]northbound.Change { return r.transactions[before:] }) {
				all++
				if len(changes[0].Rows) > 0 {
					withRows++
				}
			}
			return all, withRows
		}
		if all, withRows := writes(large, endpointsOnPorts("large", "10.16.0.1", nodes, ports)); all < 2 || withRows != 1 {
			t.Errorf("the Service came in %d transactions, of which %d have rows", all, withRows)
		}
		if all, withRows := writes(endpointsOnPorts("large", "10.16.0.1", nodes-1, ports)); all != 1 || withRows != 1 {
			t.Errorf("a backend left in %d transactions", all)
		}
		old := netip.MustParseAddr("10.16.0.1")
		if _, withRows := writes(endpointsOnPorts("large", "10.17.0.1", nodes, ports)); withRows > 1 || r.backends("large")[old] {
			t.Errorf("all backends were replaced, and the rows changed in %d transactions", withRows)
		}
		large.Spec.InternalTrafficPolicy = nil
		r.put(large)
		before, _ := r.count()
		time.Sleep(time.Hour)
		if after, _ := r.count(); after-before < 2 || len(r.Stored(owner).Variables) > 0 {
			t.Errorf("%d transactions left %d variables", after-before, len(r.Stored(owner).Variables))
		}
	})
}

func TestABackendLeavesEveryPortOfALargeServiceAtOnceWhileNorthdIsBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 2)
		r.recompute = time.Hour
		r.put(service("large", "192.0.2.1", withPorts(lb.MaxFrontends)), endpointsOnPorts("large", "10.16.0.1", 2, lb.MaxFrontends))
		before, _ := r.count()
		r.put(endpointsOnPorts("large", "10.16.0.2", 1, lb.MaxFrontends))
		if after, _ := r.count(); after != before+1 || len(r.backends("large")) != 1 || r.served("large") != lb.MaxFrontends {
			t.Errorf("after %d transactions, %d addresses have the backends %v", after-before, r.served("large"), r.backends("large"))
		}
	})
}

// endpointsOnPorts is endpoints for a Service withPorts.
func endpointsOnPorts(name, first string, nodes, ports int) *discoveryv1.EndpointSlice {
	slice := endpoints(name, first, nodes)
	slice.Ports = nil
	for i := range ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: new(fmt.Sprint("p", i)), Port: new(int32(8000 + i))})
	}
	return slice
}
