package controller

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/plan"
)

func withPorts(count int) func(*corev1.ServiceSpec) {
	return func(spec *corev1.ServiceSpec) {
		spec.Ports = nil
		for i := range count {
			spec.Ports = append(spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", i), Port: int32(1 + i)})
		}
	}
}

func (r *rig) served(name string) int {
	return len(plan.Addresses(r.Stored(lb.ServiceOwner("default", name)).Rows))
}

// effortOf runs an edit, and returns the effort of what is written before any time passes.
func (r *rig) effortOf(edit func()) time.Duration {
	before, _ := r.count()
	edit()
	synctest.Wait()
	return locked(r.fakeDatabase, func() (effort time.Duration) {
		for _, change := range slices.Concat(r.transactions[before:]...) {
			effort += change.Effort()
		}
		return effort
	})
}

func TestALargeServiceWaitsForNorthdAfterEachStepAndNoOtherDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		time.Sleep(time.Second)
		r.recompute = time.Second
		r.put(service("large", "192.0.2.1", withPorts(lb.MaxFrontends)))
		for steps := 1; r.served("large") < lb.MaxFrontends; steps++ {
			before := r.served("large")
			name := fmt.Sprint("small-", steps)
			r.put(service(name, fmt.Sprint("203.0.113.", steps)))
			if steps > 20 || r.served(name) != 1 || r.served("large") != before {
				t.Fatalf("after %d steps, %d addresses of the large Service are served, and %d of %s", steps, r.served("large"), r.served(name), name)
			}
			if effort := r.effortOf(func() { time.Sleep(r.recompute) }); effort == 0 || effort > stepEffort {
				t.Fatalf("step %d has the effort %s", steps, effort)
			}
		}
		if r.served("small-4") == 0 {
			t.Error("the large Service took fewer than five steps")
		}
	})
}

func TestABurstOfSmallServicesWaitsForOneStepOfAnotherNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const services = 200
		r := newRig(t, 1)
		time.Sleep(time.Second)
		r.recompute = time.Second
		for i := range 3 {
			large := service(fmt.Sprint("large-", i), fmt.Sprint("203.0.113.", 1+i), withPorts(lb.MaxFrontends))
			large.Namespace = "tenant"
			r.put(large)
		}
		for i := range services {
			r.put(service(fmt.Sprint("s", i), fmt.Sprint("192.0.2.", 1+i)))
		}
		time.Sleep(r.recompute)
		synctest.Wait()
		for i := range services {
			if r.served(fmt.Sprint("s", i)) != 1 {
				t.Fatalf("Service %d is not served", i)
			}
		}
	})
}

func TestStepsGoOnWhileNorthdIsAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		time.Sleep(time.Second)
		r.recompute = time.Hour
		r.put(service("large", "192.0.2.1", withPorts(lb.MaxFrontends)))
		time.Sleep(5 * northdPatience)
		if got := r.served("large"); got != lb.MaxFrontends {
			t.Errorf("%d addresses are served", got)
		}
	})
}

func TestManyMiddlingServicesAreHeldBackAsALargeOneIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const services, ports = 40, 100
		r := newRig(t, 1)
		time.Sleep(time.Second)
		r.recompute = time.Second
		var flood []runtime.Object
		for i := range services {
			flood = append(flood, service(fmt.Sprint("s", i), fmt.Sprint("192.0.2.", 1+i), withPorts(ports)))
		}
		// The allowance has one step's worth, and the heavy lane writes another and the Service that fills it.
		if effort := r.effortOf(func() { r.put(flood...) }); effort > 3*stepEffort {
			t.Errorf("%s of effort was written without a wait for northd", effort)
		}

		neighbour := service("web", "203.0.113.1", withPorts(ports))
		neighbour.Namespace = "other"
		r.put(neighbour)
		if len(r.Stored(lb.ServiceOwner("other", "web")).Rows) == 0 {
			t.Error("another namespace had to wait")
		}
		time.Sleep(time.Minute)
		for i := range services {
			if got := r.served(fmt.Sprint("s", i)); got != ports {
				t.Errorf("Service %d serves %d addresses", i, got)
			}
		}
	})
}

// At a first start, northd's answer to the canaries queues every local owner a second time.
func TestANewLeaderCatchesUpWithoutWaitingWhateverElseQueuedTheOwners(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const services, ports = 40, 100
		r := newRig(t, 1)
		r.recompute = time.Minute
		regain := r.lose()
		for i := range services {
			r.put(service(fmt.Sprint("s", i), fmt.Sprint("192.0.2.", 1+i), withPorts(ports)))
		}
		if r.served("s0") != 0 {
			t.Fatal("a Service was written without the claim")
		}
		regain()
		time.Sleep(claimPause)
		synctest.Wait()
		for i := range services {
			if got := r.served(fmt.Sprint("s", i)); got != ports {
				t.Fatalf("Service %d serves %d addresses", i, got)
			}
		}
	})
}

func TestWhatANewLeaderLeavesToThePacerSharesOneRecompute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const services, nodes = 200, plan.MaxKeysPerFrontend + 10
		r := newRig(t, nodes)
		r.recompute = time.Second
		regain := r.lose()
		for i := range services {
			name := fmt.Sprint("s", i)
			r.put(service(name, fmt.Sprint("192.0.2.", 1+i), localOnly), endpoints(name, "10.16.0.1", nodes))
		}
		_, before := r.count()
		regain()
		time.Sleep(time.Hour)
		if _, recomputes := r.count(); recomputes != before+1 {
			t.Errorf("catching up took %d recomputes", recomputes-before)
		}
		for i := range services {
			if stored := r.Stored(lb.ServiceOwner("default", fmt.Sprint("s", i))); len(stored.Variables) < nodes {
				t.Fatalf("Service %d has %d variables", i, len(stored.Variables))
			}
		}
	})
}

func TestAFloodOfNewServicesSharesFewTransactionsAndHoldsUpNoEndpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const services = 200
		r := newRig(t, 1)
		r.put(service("web", "203.0.113.1"), endpoints("web", "10.16.0.1", 1))
		time.Sleep(time.Second)
		r.recompute = 200 * time.Millisecond
		before, _ := r.count()
		for i := range services {
			r.put(service(fmt.Sprint("s", i), fmt.Sprint("192.0.2.", 1+i)))
			time.Sleep(5 * time.Millisecond)
		}
		r.put(endpoints("web", "10.16.0.2", 1))
		if !r.backends("web")[netip.MustParseAddr("10.16.0.2")] {
			t.Error("the endpoint had to wait")
		}
		time.Sleep(2 * r.recompute)
		if after, _ := r.count(); after-before > services/4 || len(r.Owners()) != services+2 {
			t.Errorf("%d transactions wrote %d owners", after-before, len(r.Owners()))
		}
	})
}

func TestAnAddressThatACrowdClaimsPassesToTheNextInLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rivals = 30
		r := newRig(t, 1)
		external := func(spec *corev1.ServiceSpec) { spec.ExternalIPs = []string{"203.0.113.1"} }
		for i := range rivals {
			r.put(service(fmt.Sprintf("s%02d", i), fmt.Sprint("192.0.2.", 1+i), external))
		}
		time.Sleep(time.Second)
		for i := range 3 {
			holder, next := fmt.Sprintf("s%02d", i), fmt.Sprintf("s%02d", i+1)
			r.put(service(holder, fmt.Sprint("192.0.2.", 1+i)))
			if r.served(holder) != 1 || r.served(next) != 2 {
				t.Fatalf("%s serves %d addresses, and %s %d", holder, r.served(holder), next, r.served(next))
			}
		}

		r.put(service("a", "192.0.2.100", external))
		if r.served("a") != 2 || r.served("s03") != 1 {
			t.Errorf("a senior claimant serves %d addresses, and the last holder %d", r.served("a"), r.served("s03"))
		}

		// An ingress IP that is left to the host wins without a row, so only the pass over the crowd finds it.
		restricted := service("lb", "192.0.2.101", func(spec *corev1.ServiceSpec) {
			spec.Type, spec.LoadBalancerSourceRanges = corev1.ServiceTypeLoadBalancer, []string{"198.51.100.0/24"}
		})
		restricted.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "203.0.113.1"}}
		time.Sleep(time.Minute)
		r.put(restricted)
		time.Sleep(crowdDelay)
		synctest.Wait()
		if r.served("lb") != 1 || r.served("a") != 1 {
			t.Errorf("the load balancer serves %d addresses, and the last holder %d", r.served("lb"), r.served("a"))
		}
	})
}

func TestAStormOfRivalsSharesFewPassesAndSlowsNoOtherNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stormy, calm := lb.Address{Protocol: lb.TCP}, lb.Address{Protocol: lb.UDP}
		var passes [2]atomic.Int32
		c := newCrowds(func(addresses []lb.Address) { passes[slices.Index([]lb.Address{stormy, calm}, addresses[0])].Add(1) })
		for range 600 {
			c.add("stormy", []lb.Address{stormy})
			time.Sleep(100 * time.Millisecond)
		}
		c.add("calm", []lb.Address{calm})
		time.Sleep(crowdDelay)
		synctest.Wait()
		if got := passes[0].Load(); got != 10 || passes[1].Load() != 1 {
			t.Errorf("a minute's storm took %d passes, and the other edit %d", got, passes[1].Load())
		}
		time.Sleep(2 * longestCrowdDelay)
		synctest.Wait()
		if passes[0].Load() != 11 || len(c.touched) > 0 {
			t.Errorf("after the storm there were %d passes, and %d are due", passes[0].Load(), len(c.touched))
		}
	})
}

// One key cannot be written in steps, so the flows of its backends have a budget of their own.
func TestAffinityIsAHashOnceOneFrontendHasTooManyEndpoints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		r.put(service("web", "192.0.2.1", func(spec *corev1.ServiceSpec) { spec.SessionAffinity = corev1.ServiceAffinityClientIP }))
		for count, wantHash := range map[int]bool{lb.MaxAffinityEndpoints: false, lb.MaxAffinityEndpoints + 1: true} {
			r.put(endpoints("web", "10.16.0.1", count))
			time.Sleep(time.Minute)
			rows := r.Stored(lb.ServiceOwner("default", "web")).Rows
			if len(rows) != 1 || (rows[0].Options["affinity_timeout"] == "") != wantHash || (len(rows[0].SelectionFields) > 0) != wantHash {
				t.Errorf("with %d endpoints there are %d rows, the first with %v", count, len(rows), rows[0].Options)
			}
		}
		if len(r.events.Events) != 1 || !strings.Contains(<-r.events.Events, "AffinityHashed") {
			t.Error("the hash was not told exactly once")
		}
	})
}
