package controller

import (
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

func drain(q *queue, from lane, most int) []lb.Owner {
	var owners []lb.Owner
	for range most {
		if t, found := q.take(from); found {
			owners = append(owners, t.owner)
		}
	}
	return owners
}

func servicesIn(namespace string, count int) []lb.Owner {
	var owners []lb.Owner
	for i := range count {
		owners = append(owners, lb.ServiceOwner(namespace, fmt.Sprint(i)))
	}
	return owners
}

func TestAChangeOvertakesABulkPass(t *testing.T) {
	q := newQueue()
	owners := servicesIn("default", 1500)
	q.add(task{lane: bulk}, owners...)
	first := drain(q, bulk, 500)
	last := owners[len(owners)-1]
	q.add(task{lane: urgent}, last)
	from, _ := q.nextLane()
	if batch := drain(q, from, 500); !slices.Equal(batch, []lb.Owner{last}) {
		t.Fatalf("the change came in a batch of %d", len(batch))
	}
	taken := len(first) + 1 + len(drain(q, bulk, len(owners)))
	if _, more := q.nextLane(); taken != len(owners) || q.depth() != 0 || more {
		t.Errorf("%d tasks for %d owners, and %d left", taken, len(owners), q.depth())
	}
}

func TestNamespacesAreTakenRoundRobinAfterTheCluster(t *testing.T) {
	q := newQueue()
	flood, other := servicesIn("flood", 100), lb.ServiceOwner("other", "web")
	q.add(task{lane: urgent}, flood...)
	q.add(task{lane: urgent}, other, ovn.ClusterOwner())
	want := []lb.Owner{ovn.ClusterOwner(), flood[0], other, flood[1]}
	if got := drain(q, urgent, len(want)); !slices.Equal(got, want) {
		t.Errorf("the order is %v, want %v", got, want)
	}
}

func TestOurOwnWriteIsNotARepair(t *testing.T) {
	w := NewLoop(LoopConfig{Store: kube.NewStore(cluster.NewState(cluster.Options{}), nil)})
	ours, theirs := lb.ServiceOwner("default", "ours"), lb.ServiceOwner("default", "theirs")
	w.writing.Store(&map[lb.Owner]bool{ours: true})
	w.NoteNorthbound(northbound.Touched{Owners: map[lb.Owner]struct{}{ours: {}, theirs: {}}})
	q := w.queue
	if q.pending[ours].repair || q.pending[ours].lane != bulk || !q.pending[theirs].repair || q.pending[theirs].lane != urgent {
		t.Errorf("ours is %+v and theirs %+v", q.pending[ours], q.pending[theirs])
	}
}

func TestTheRulesOfEachVPCAreTakenRoundRobin(t *testing.T) {
	store := kube.NewStore(cluster.NewState(cluster.Options{}), nil)
	loop := NewLoop(LoopConfig{Store: store, Addresses: &resolve.AddressIndex{}})
	put := func(name, vpc string) lb.Owner {
		rule := &apis.SwitchLBRule{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{apis.AnnotationRouter: vpc}}}
		store.Update(kube.Cause{}, func(c *cluster.State, impact *cluster.Impact) { c.Put(cluster.Convert(rule), impact) })
		return lb.Owner{Kind: lb.Rule, Name: name}
	}
	for i := range 100 {
		put(fmt.Sprint("busy-", i), "busy")
	}
	calm := put("calm", "calm")
	if first := drain(loop.queue, urgent, 2); !slices.Contains(first, calm) {
		t.Errorf("the other VPC's rule is not among the first, which are %v", first)
	}
}
