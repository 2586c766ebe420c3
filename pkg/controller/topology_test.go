package controller

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
)

const hintedServices = 200

func hintedName(i int) string { return fmt.Sprint("hinted-", i) }

func zonedNode(name, chassis, zone string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: name, Labels: map[string]string{corev1.LabelTopologyZone: zone}, Annotations: map[string]string{apis.AnnotationChassis: chassis},
	}}
}

// putHinted makes Services with backends on n0 and n1 for the zone a, and on n2 for the zone b. Half also have node hints.
func (r *rig) putHinted() {
	for i := range hintedServices {
		slice := endpoints(hintedName(i), "10.16.0.1", 3)
		for n, zone := range []string{"a", "a", "b"} {
			slice.Endpoints[n].Hints = &discoveryv1.EndpointHints{ForZones: []discoveryv1.ForZone{{Name: zone}}}
			if i%2 == 1 {
				slice.Endpoints[n].Hints.ForNodes = []discoveryv1.ForNode{{Name: fmt.Sprint("n", n)}}
			}
		}
		r.put(service(hintedName(i), fmt.Sprint("192.0.2.", 1+i)), slice)
	}
}

func (r *rig) register(chassis ...lb.Registration) {
	r.store.Update(kube.Cause{}, func(c *cluster.State, impact *cluster.Impact) { c.SetChassis(chassis, impact) })
	synctest.Wait()
}

// replay makes a change, and calls check with the database as each of its transactions left it. It returns their number.
func (r *rig) replay(change func(), check func(*fakeDatabase)) int {
	past := &fakeDatabase{plans: locked(r.fakeDatabase, func() map[lb.Owner]ovn.Plan { return maps.Clone(r.plans) })}
	before, _ := r.count()
	change()
	transactions := locked(r.fakeDatabase, func() [][]northbound.Change { return r.transactions[before:] })
	for _, changes := range transactions {
		for _, c := range changes {
			past.plans[c.Owner] = past.after(c)
		}
		check(past)
	}
	return len(transactions)
}

func TestAChassisHasAKeyAfterEveryTransactionWhileTheNodesChange(t *testing.T) {
	// A loaded machine decides few owners in a batch's time, and no time passes here.
	defer func(limits [laneCount]batchLimit) { batchLimits = limits }(batchLimits)
	batchLimits[urgent].owners, batchLimits[bulk].owners = 30, 30

	synctest.Test(t, func(t *testing.T) {
		const zoneA, zoneB = "10.16.0.1:8080,10.16.0.2:8080", "10.16.0.3:8080"
		const all = zoneA + "," + zoneB
		r := newRig(t, 0)
		r.put(zonedNode("n0", "c0", "a"), zonedNode("n1", "c1", "a"), zonedNode("n2", "c2", "b"), zonedNode("n3", "c3", "a"))
		r.putHinted()
		for _, c := range []struct {
			what   string
			change func()
			// chassis is the one that the change is about. It has had a key before, unless it is new.
			chassis, want string
			isNew         bool
		}{
			{"a Node moves to a zone that no Node had", func() { r.put(zonedNode("n3", "c3", "c")) }, "c3", all, false},
			{"it moves to a zone whose only Node has a list of its own", func() { r.put(zonedNode("n3", "c3", "b")) }, "c3", zoneB, false},
			{"a chassis registers", func() { r.register(lb.Registration{ChassisID: "c4", Hostname: "host"}) }, "c4", all, true},
			{"it becomes a Node in a new zone", func() { r.put(zonedNode("n4", "c4", "d")) }, "c4", all, false},
			{"another registers", func() {
				r.register(lb.Registration{ChassisID: "c4", Hostname: "host"}, lb.Registration{ChassisID: "c5"})
			}, "c5", all, true},
			{"a Node changes to that chassis", func() { r.put(zonedNode("n4", "c5", "a")) }, "c5", zoneA, false},
			{"a Node loses its annotation", func() { r.put(zonedNode("n4", "", "a")) }, "c5", all, false},
		} {
			served := []string{"c0", "c1", "c2", "c3", c.chassis}
			if c.isNew {
				served = served[:4]
			}
			transactions := r.replay(c.change, func(past *fakeDatabase) {
				for i := range hintedServices {
					if at := slices.IndexFunc(served, func(id string) bool { return len(past.listsOn(hintedName(i), id)) == 0 }); at >= 0 {
						t.Fatalf("%s: for a while %s has no key of %s", c.what, served[at], hintedName(i))
					}
				}
			})
			if transactions < 2 {
				t.Errorf("%s: one transaction shows nothing about their order", c.what)
			}
			// No time has passed, so what waits for the pacer has not been written.
			for i := range hintedServices {
				if lists := r.listsOn(hintedName(i), c.chassis); !slices.Equal(lists, []string{c.want}) {
					t.Fatalf("%s: in the end %s has the lists %q of %s, want %s", c.what, c.chassis, lists, hintedName(i), c.want)
				}
			}
		}
	})
}
