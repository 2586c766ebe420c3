package controller

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// The stronger claim is an ingress IP that is left to the host, so none of the moving owner's rows has the address.
func TestAnAddressIsFreeOnceTheStrongerClaimantLeavesTheVPC(t *testing.T) {
	for name, c := range map[string]struct{ clusterIP, shared, sources, weakIP, backend, subnet string }{
		"it has rows":                 {"192.0.2.1", "203.0.113.1", "198.51.100.0/24", "192.0.2.2", "10.0.0.1", "10.0.0.0/24"},
		"its rows wait for the pacer": {"2001:db8::1", "2001:db8:113::1", "2001:db8:100::/48", "2001:db8::2", "fd00::1", "fd00::/64"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				shared := lb.Address{AddrPort: netip.AddrPortFrom(netip.MustParseAddr(c.shared), 80)}
				strong := service("strong", c.clusterIP, localOnly)
				strong.Spec.Type, strong.Spec.LoadBalancerSourceRanges = corev1.ServiceTypeLoadBalancer, []string{c.sources}
				strong.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: c.shared}}
				weak := service("weak", c.weakIP, func(spec *corev1.ServiceSpec) { spec.ExternalIPs = []string{c.shared} })
				r := newRig(t, 2)
				r.put(&apis.Subnet{ObjectMeta: metav1.ObjectMeta{Name: "tenant"}, Spec: apis.SubnetSpec{VPC: "tenant", CIDRBlock: c.subnet}})
				r.put(strong, endpoints("strong", c.backend, 1), weak)
				if owners := r.serving(shared); len(owners) != 0 {
					t.Fatalf("the host's address is served by %v", owners)
				}

				// An empty slice queues the weaker claimant first, while the other is still
				// recorded in the default VPC.
				r.put(endpoints("weak", c.backend, 0), &apis.IP{
					ObjectMeta: metav1.ObjectMeta{Name: "pod.default"},
					Spec:       apis.IPSpec{PodName: "pod", Namespace: "default", NodeName: "n0", Subnet: "tenant", IPAddress: c.backend},
				})
				time.Sleep(time.Second)
				if vpc := r.Served(lb.ServiceOwner("default", "strong")).VPC; vpc != "tenant" {
					t.Fatalf("the stronger claimant is in VPC %q", vpc)
				}
				if owners := r.serving(shared); !slices.Equal(owners, []lb.Owner{lb.ServiceOwner("default", "weak")}) {
					t.Errorf("the address is served by %v, want the weaker claimant", owners)
				}
			})
		})
	}
}

func withPorts(count int) func(*corev1.ServiceSpec) {
	return func(spec *corev1.ServiceSpec) {
		spec.Ports = nil
		for i := range count {
			spec.Ports = append(spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", i), Port: int32(1 + i)})
		}
	}
}

func (r *rig) served(name string) int {
	return len(ovn.Addresses(r.Stored(lb.ServiceOwner("default", name)).Rows))
}

func TestAnAddressThatManyClaimPassesToTheNextInLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const claimants = 30
		r := newRig(t, 1)
		external := func(spec *corev1.ServiceSpec) { spec.ExternalIPs = []string{"203.0.113.1"} }
		for i := range claimants {
			r.put(service(fmt.Sprintf("s%02d", i), fmt.Sprint("192.0.2.", 1+i), external))
		}
		time.Sleep(time.Second)
		for i := range 3 {
			winner, next := fmt.Sprintf("s%02d", i), fmt.Sprintf("s%02d", i+1)
			r.put(service(winner, fmt.Sprint("192.0.2.", 1+i)))
			if r.served(winner) != 1 || r.served(next) != 2 {
				t.Fatalf("%s serves %d addresses, and %s %d", winner, r.served(winner), next, r.served(next))
			}
		}

		r.put(service("a", "192.0.2.100", external))
		if r.served("a") != 2 || r.served("s03") != 1 {
			t.Errorf("a senior claimant serves %d addresses, and the previous winner %d", r.served("a"), r.served("s03"))
		}

		// An ingress IP that is left to the host wins without a row.
		restricted := service("lb", "192.0.2.101", func(spec *corev1.ServiceSpec) {
			spec.Type, spec.LoadBalancerSourceRanges = corev1.ServiceTypeLoadBalancer, []string{"198.51.100.0/24"}
		})
		restricted.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "203.0.113.1"}}
		time.Sleep(time.Minute)
		r.put(restricted)
		if r.served("lb") != 1 || r.served("a") != 1 {
			t.Errorf("the load balancer serves %d addresses, and the previous winner %d", r.served("lb"), r.served("a"))
		}
	})
}

func TestTheAddressOfALargeRefusedServiceIsFreeAtOnceWhenThatIsDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		external := func(spec *corev1.ServiceSpec) { spec.ExternalIPs = []string{"203.0.113.1"} }
		mistyped := func(spec *corev1.ServiceSpec) { spec.LoadBalancerSourceRanges = []string{"nonsense"} }
		r.put(service("large", "192.0.2.1", external, withPorts(250)))
		r.put(service("large", "192.0.2.1", external, withPorts(250), mistyped), service("waiting", "192.0.2.2", external))
		time.Sleep(time.Minute)
		if r.served("large") != 500 || r.served("waiting") != 1 {
			t.Fatalf("the refused Service serves %d addresses, and the other %d", r.served("large"), r.served("waiting"))
		}
		r.store.Update(kube.Cause{}, func(c *cluster.State, impact *cluster.Impact) {
			c.Delete(cluster.KindService, cluster.Name{Namespace: "default", Name: "large"}, impact)
		})
		synctest.Wait()
		if r.served("large") != 0 || r.served("waiting") != 2 {
			t.Errorf("the deleted Service serves %d addresses, and the other %d", r.served("large"), r.served("waiting"))
		}
	})
}
