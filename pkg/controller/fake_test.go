package controller

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/controller/events"
	"github.com/ovnlb/ovnlb/pkg/controller/rules"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// fakeDatabase is a northbound database in memory, with a northd that takes recompute for each sequence number.
type fakeDatabase struct {
	touched func(northbound.Touched)

	mu           sync.Mutex
	plans        map[lb.Owner]ovn.Plan
	transactions [][]northbound.Change
	refuses      lb.Owner
	sequence     int64
	recompute    time.Duration
}

func (*fakeDatabase) FloatingIP(string) string { return "" }

func (*fakeDatabase) RouterMAC(string, string) lb.MAC                  { return lb.MAC{} }
func (*fakeDatabase) DiffSwitches(ovn.Attachments) []northbound.Change { return nil }
func (*fakeDatabase) Token() string                                    { return "" }

func (*fakeDatabase) HoldsFence() bool { return true }

func (*fakeDatabase) Fence(context.Context, string, func(context.Context) error) error { return nil }

func locked[T any](f *fakeDatabase, get func() T) T {
	f.mu.Lock()
	defer f.mu.Unlock()
	return get()
}

func (f *fakeDatabase) Sequence() int64 { return locked(f, func() int64 { return f.sequence }) }

func (f *fakeDatabase) Owners() []lb.Owner {
	return locked(f, func() []lb.Owner { return slices.Collect(maps.Keys(f.plans)) })
}

func (f *fakeDatabase) Stored(owner lb.Owner) ovn.Plan {
	return locked(f, func() ovn.Plan { return f.plans[owner] })
}

func (f *fakeDatabase) Served(owner lb.Owner) lb.Served { return ovn.ServedBy(f.Stored(owner).Rows) }

func (*fakeDatabase) OnRouterWith([]string) []lb.Owner { return nil }

// serving returns the owners whose rows have an address.
func (f *fakeDatabase) serving(address lb.Address) []lb.Owner {
	return slices.DeleteFunc(f.Owners(), func(owner lb.Owner) bool { return !new(f.Served(owner)).Has(address) })
}

// wipe empties the database as someone else would.
func (f *fakeDatabase) wipe() {
	f.mu.Lock()
	defer f.mu.Unlock()
	touched := northbound.Touched{Owners: map[lb.Owner]struct{}{}}
	for owner := range f.plans {
		touched.Owners[owner] = struct{}{}
	}
	clear(f.plans)
	f.touched(touched)
}

// Diff finds the rows and the variables that differ, and no links.
func (f *fakeDatabase) Diff(owner lb.Owner, want *ovn.Plan) northbound.Change {
	f.mu.Lock()
	defer f.mu.Unlock()
	have, change := f.plans[owner], northbound.Change{Owner: owner}
	surplus := map[string]*ovn.Row{}
	for _, row := range have.Rows {
		surplus[row.Name] = row
	}
	for _, row := range want.Rows {
		if !reflect.DeepEqual(surplus[row.Name], row) {
			change.Rows = append(change.Rows, northbound.RowChange{Before: surplus[row.Name], After: row})
		}
		delete(surplus, row.Name)
	}
	for _, row := range surplus {
		change.Rows = append(change.Rows, northbound.RowChange{Before: row})
	}
	either := map[ovn.Variable]string{}
	maps.Copy(either, have.Variables)
	maps.Copy(either, want.Variables)
	for v := range either {
		before, had := have.Variables[v]
		after, wanted := want.Variables[v]
		if had != wanted || before != after {
			change.Variables = append(change.Variables, northbound.VariableChange{Variable: v, Before: before, After: after, Add: !had, Remove: !wanted})
		}
	}
	return change
}

func (f *fakeDatabase) Commit(_ context.Context, changes []northbound.Change) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if slices.ContainsFunc(changes, func(c northbound.Change) bool { return c.Owner == f.refuses }) {
		return &ovsdb.RefusedError{Reason: "constraint violation"}
	}
	f.transactions = append(f.transactions, changes)
	touched := northbound.Touched{Owners: map[lb.Owner]struct{}{}}
	for _, change := range changes {
		f.plans[change.Owner] = f.after(change)
		touched.Owners[change.Owner] = struct{}{}
	}
	if changes[0].BumpNbCfg {
		f.sequence++
		compiled := northbound.Touched{Compiled: f.sequence}
		time.AfterFunc(f.recompute, func() { f.touched(compiled) })
	}
	f.touched(touched)
	return nil
}

// after returns what an owner has once a change is made.
func (f *fakeDatabase) after(change northbound.Change) ovn.Plan {
	have := f.plans[change.Owner]
	next := ovn.Plan{Rows: slices.Clone(have.Rows), Variables: map[ovn.Variable]string{}}
	maps.Copy(next.Variables, have.Variables)
	for _, row := range change.Rows {
		next.Rows = slices.DeleteFunc(next.Rows, func(stored *ovn.Row) bool { return stored == row.Before })
		if row.After != nil {
			next.Rows = append(next.Rows, row.After)
		}
	}
	slices.SortFunc(next.Rows, func(a, b *ovn.Row) int { return strings.Compare(a.Name, b.Name) })
	for _, v := range change.Variables {
		next.Variables[v.Variable] = v.After
		if v.Remove {
			delete(next.Variables, v.Variable)
		}
	}
	return next
}

// count returns the number of transactions, and of those that made northd recompute.
func (f *fakeDatabase) count() (all, recomputes int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, changes := range f.transactions {
		if slices.ContainsFunc(changes, func(c northbound.Change) bool { return c.Recomputes() }) {
			recomputes++
		}
	}
	return len(f.transactions), recomputes
}

// rig is a running Loop over a fakeDatabase. It lives in a synctest bubble.
type rig struct {
	*fakeDatabase
	store  *kube.Store
	events *sentEvents
}

func newRig(t *testing.T, nodes int) *rig {
	store := kube.NewStore(cluster.NewState(cluster.Options{DefaultVPC: "ovn-cluster", ExternalIPs: true}), nil)
	r := &rig{fakeDatabase: &fakeDatabase{plans: map[lb.Owner]ovn.Plan{}}, store: store, events: &sentEvents{Events: make(chan string, 1000)}}
	for i := range nodes {
		name := fmt.Sprint("n", i)
		r.put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{apis.AnnotationChassis: "chassis-" + name}}})
	}
	queue, stop := events.StartQueue(func(string) events.Client { return r.events })
	t.Cleanup(stop)
	objects := rules.NewWriter(nil, store, events.NewReporter(queue, newMetrics(nil).problems))
	t.Cleanup(objects.Close)
	loop := NewLoop(LoopConfig{
		Store: store, Database: r.fakeDatabase, Southbound: noSouthbound{}, Options: lb.RenderOptions{Mode: lb.ModeAuto},
		Reporter: writers{objects, noChecks{}}, Addresses: &resolve.AddressIndex{},
	})
	t.Cleanup(loop.Close)
	r.touched = loop.NoteNorthbound
	go loop.Run(t.Context())
	synctest.Wait()
	return r
}

// put changes objects in one step, and returns when the Loop has nothing more to do at this instant.
func (r *rig) put(objects ...runtime.Object) {
	r.store.Update(kube.Cause{Other: "test"}, func(c *cluster.State, impact *cluster.Impact) {
		for _, o := range objects {
			c.Put(cluster.Convert(o), impact)
		}
	})
	synctest.Wait()
}

func (r *rig) backends(name string) map[netip.Addr]bool {
	stored := r.Stored(lb.ServiceOwner("default", name))
	return stored.BackendIPs()
}

func service(name, clusterIP string, edits ...func(*corev1.ServiceSpec)) *corev1.Service {
	s := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name)},
		Spec:       corev1.ServiceSpec{ClusterIP: clusterIP, Ports: []corev1.ServicePort{{Port: 80}}},
	}
	for _, edit := range edits {
		edit(&s.Spec)
	}
	return s
}

func localOnly(spec *corev1.ServiceSpec) {
	spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
}

// endpoints has one backend on each of the first nodes, with addresses that count up from first.
func endpoints(name, first string, nodes int) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: name}},
		Ports:      []discoveryv1.EndpointPort{{Port: new(int32(8080))}},
	}
	ip := netip.MustParseAddr(first)
	for i := range nodes {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{ip.String()}, NodeName: new(fmt.Sprint("n", i))})
		ip = ip.Next()
	}
	return slice
}

// sentEvents takes the place of the API server, and keeps the reason of each new Event.
type sentEvents struct {
	Events chan string
}

func (s *sentEvents) Create(_ context.Context, e *corev1.Event, _ metav1.CreateOptions) (*corev1.Event, error) {
	s.Events <- e.Reason
	return e, nil
}

func (s *sentEvents) Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (*corev1.Event, error) {
	s.Events <- "a repeat"
	return &corev1.Event{}, nil
}

type noChecks struct{}

func (noChecks) Decided(*ovn.Decision) {}
func (noChecks) AllRulesDecided()      {}
func (noChecks) Recheck()              {}
