package controller

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/config"
	"github.com/ovnlb/ovnlb/pkg/decide"
	"github.com/ovnlb/ovnlb/pkg/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/northbound"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/ovsrpc"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/source"
)

// fakeDatabase is a northbound database in memory, with a northd that takes recompute for each sequence number.
type fakeDatabase struct {
	ctx     context.Context
	touched func(northbound.Touched)

	mu           sync.Mutex
	memory       decide.Memory
	wanted       map[lb.Owner]plan.Plan
	transactions [][]northbound.Change
	refuses      lb.Owner
	sequence     int64
	recompute    time.Duration
	// rival is set while another controller has the database, and is closed when it lets go.
	rival chan struct{}
}

func (f *fakeDatabase) Context() context.Context                        { return f.ctx }
func (*fakeDatabase) RouterMAC(string, string) lb.MAC                   { return lb.MAC{} }
func (*fakeDatabase) DiffSwitches(plan.Attachments) []northbound.Change { return nil }
func (*fakeDatabase) Token() string                                     { return "" }

func (f *fakeDatabase) Claimed() bool { return locked(f, func() bool { return f.rival == nil }) }

func (f *fakeDatabase) Claim(context.Context, string, func(context.Context) error) error {
	if rival := locked(f, func() chan struct{} { return f.rival }); rival != nil {
		<-rival
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rival = nil
	return nil
}

func locked[T any](f *fakeDatabase, get func() T) T {
	f.mu.Lock()
	defer f.mu.Unlock()
	return get()
}

func (f *fakeDatabase) Sequence() int64    { return locked(f, func() int64 { return f.sequence }) }
func (f *fakeDatabase) Owners() []lb.Owner { return locked(f, f.memory.Owners) }

func (f *fakeDatabase) Stored(owner lb.Owner) plan.Plan {
	return locked(f, func() plan.Plan { return f.memory.Stored(owner) })
}

func (f *fakeDatabase) Entries(owner lb.Owner) int {
	stored := f.Stored(owner)
	entries := len(stored.Variables)
	for _, row := range stored.Rows {
		entries += len(row.VIPs)
	}
	return entries
}

func (f *fakeDatabase) Record(owner lb.Owner) lb.Record {
	return locked(f, func() lb.Record { return f.memory.Record(owner) })
}

func (f *fakeDatabase) Holders(address lb.Address) []lb.Owner {
	return locked(f, func() []lb.Owner { return f.memory.Holders(address) })
}

// Diff finds the rows and the variables that differ, and no links.
func (f *fakeDatabase) Diff(owner lb.Owner, want *plan.Plan) northbound.Change {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wanted[owner] = *want
	have, change := f.memory.Stored(owner), northbound.Change{Owner: owner}
	surplus := map[string]*plan.Row{}
	for _, row := range have.Rows {
		surplus[row.Name] = row
	}
	for _, row := range want.Rows {
		if !reflect.DeepEqual(surplus[row.Name], row) {
			change.Rows = append(change.Rows, northbound.RowChange{Before: surplus[row.Name], After: row})
		}
		delete(surplus, row.Name)
	}
	if want.Keep {
		return change
	}
	for _, row := range surplus {
		change.Rows = append(change.Rows, northbound.RowChange{Before: row})
	}
	either := map[plan.Variable]string{}
	maps.Copy(either, have.Variables)
	maps.Copy(either, want.Variables)
	for v := range either {
		before, had := have.Variables[v]
		after, wanted := want.Variables[v]
		if had != wanted || before != after {
			change.Variables = append(change.Variables, northbound.VariableChange{Variable: v, After: after})
		}
	}
	return change
}

func (f *fakeDatabase) Commit(_ context.Context, changes []northbound.Change) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if slices.ContainsFunc(changes, func(c northbound.Change) bool { return c.Owner == f.refuses }) {
		return &ovsrpc.RefusedError{Reason: "constraint violation"}
	}
	f.transactions = append(f.transactions, changes)
	touched := northbound.Touched{Owners: map[lb.Owner]struct{}{}}
	for _, change := range changes {
		touched.Add(f.memory.Apply(change.Owner, new(f.wanted[change.Owner])))
		touched.Owners[change.Owner] = struct{}{}
	}
	if changes[0].Count {
		f.sequence++
		compiled := northbound.Touched{Compiled: f.sequence}
		time.AfterFunc(f.recompute, func() { f.touched(compiled) })
	}
	f.touched(touched)
	return nil
}

// wipe empties the database as someone else would.
func (f *fakeDatabase) wipe() {
	f.mu.Lock()
	defer f.mu.Unlock()
	touched := northbound.Touched{Owners: map[lb.Owner]struct{}{}}
	for _, owner := range f.memory.Owners() {
		touched.Owners[owner] = struct{}{}
	}
	f.memory = decide.Memory{}
	f.touched(touched)
}

// lose gives the database to another controller until regain is called.
func (f *fakeDatabase) lose() (regain func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	rival := make(chan struct{})
	f.rival = rival
	f.touched(northbound.Touched{Token: true})
	return func() { close(rival) }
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

// rig is a running writer over a fakeDatabase. It lives in a synctest bubble.
type rig struct {
	*fakeDatabase
	store  *kube.Store
	events *record.FakeRecorder
}

func newRig(t *testing.T, nodes int) *rig {
	store := kube.NewStore(source.NewCluster(object.Options{DefaultVPC: "ovn-cluster", ExternalIPs: true, SpareCrowds: true}), nil)
	r := &rig{fakeDatabase: &fakeDatabase{ctx: t.Context(), wanted: map[lb.Owner]plan.Plan{}}, store: store, events: record.NewFakeRecorder(1000)}
	for i := range nodes {
		name := fmt.Sprint("n", i)
		r.put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{apis.AnnotationChassis: "chassis-" + name}}})
	}
	c := &Controller{settings: &config.Controller{}, store: store}
	c.metrics = newMetrics(prometheus.NewRegistry(), c)
	reports := newReporter(r.events, c.metrics)
	w := &writer{
		store: store, session: r.fakeDatabase, south: noSouthbound{}, term: &term{}, options: plan.Options{Mode: plan.Auto},
		reporter: reports, objects: newObjectWriter(nil, store, reports), metrics: c.metrics, watchdogs: &watchdogs{},
		records: &decide.Records{},
	}
	r.touched = w.prepare().noteNorthbound
	t.Cleanup(w.objects.queue.ShutDown)
	go w.run(t.Context())
	synctest.Wait()
	return r
}

// put changes objects in one step, and returns when the writer has nothing more to do at this instant.
func (r *rig) put(objects ...runtime.Object) {
	r.store.Update(kube.Cause{Other: "test"}, func(c *source.Cluster, impact *source.Impact) {
		for _, o := range objects {
			c.Put(object.Convert(o), impact)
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
