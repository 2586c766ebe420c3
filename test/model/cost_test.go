package model_test

import (
	"fmt"
	"iter"
	"net/netip"
	"runtime"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// Nothing here is timed. Work is counted in allocations and in calls to the Index,
// so a loop that does neither goes unseen. No test of this package may run in parallel with these.

const (
	// growth is how much larger the second input is. A quadratic cost grows by its square.
	growth = 8
	// allowedGrowth leaves room for maps and slices that have just doubled.
	allowedGrowth = growth * 5 / 2
)

// work is an amount of each kind of it.
type work struct{ Calls, Allocations, Bytes uint64 }

func (w work) minus(other work) work {
	return work{w.Calls - other.Calls, w.Allocations - other.Allocations, w.Bytes - other.Bytes}
}

func (w work) max(other work) work {
	return work{max(w.Calls, other.Calls), max(w.Allocations, other.Allocations), max(w.Bytes, other.Bytes)}
}

// outgrows ignores amounts as small as what the runtime's own goroutines allocate, or one table of a large map.
func (w work) outgrows(small work) bool {
	return w.Calls > allowedGrowth*small.Calls+20 || w.Allocations > allowedGrowth*small.Allocations+200 || w.Bytes > allowedGrowth*small.Bytes+128<<10
}

// cost is what one edit takes.
type cost struct {
	// Put and Read are under the store's lock. Read and Decide are the most that one owner takes.
	Put, Read, Decide work
}

// meter counts work.
type meter struct{ calls uint64 }

func (m *meter) measure(f func()) work {
	read := func() work {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return work{m.calls, stats.Mallocs, stats.TotalAlloc}
	}
	before := read()
	f()
	return read().minus(before)
}

// countingIndex counts each lookup, and each object that Each yields.
type countingIndex struct {
	cluster.Index
	*meter
}

func counted[T any](m *meter, result T) T {
	m.calls++
	return result
}

func (c countingIndex) Lookup(kind cluster.Kind, name cluster.Name) cluster.Object {
	return counted(c.meter, c.Index.Lookup(kind, name))
}

func (c countingIndex) Each(kind cluster.Kind) iter.Seq[cluster.Object] {
	c.calls += uint64(c.Count(kind))
	return c.Index.Each(kind)
}

func (c countingIndex) ClaimsOn(address lb.Address) []cluster.Claim {
	return counted(c.meter, c.Index.ClaimsOn(address))
}

func (c countingIndex) ClusterIPOwner(ip netip.Addr) *cluster.Service {
	return counted(c.meter, c.Index.ClusterIPOwner(ip))
}

func (c countingIndex) SlicesOf(service cluster.Name) cluster.SliceSet {
	return counted(c.meter, c.Index.SlicesOf(service))
}

func (c countingIndex) PortsAt(ip netip.Addr) []*cluster.SwitchPort {
	return counted(c.meter, c.Index.PortsAt(ip))
}

func (c countingIndex) VipsAt(ip netip.Addr) []*cluster.Vip {
	return counted(c.meter, c.Index.VipsAt(ip))
}

func (c countingIndex) SubnetsAt(ip netip.Addr) []*cluster.Subnet {
	return counted(c.meter, c.Index.SubnetsAt(ip))
}

func (c countingIndex) VPCOf(s *cluster.Subnet) string { return counted(c.meter, c.Index.VPCOf(s)) }

func (c countingIndex) NodeAt(ip netip.Addr) string { return counted(c.meter, c.Index.NodeAt(ip)) }

func (c countingIndex) Switches() map[string]string { return counted(c.meter, c.Index.Switches()) }

// Stored implements ovn.Database.
func (plans) FloatingIP(string) string { return "" }

func (p plans) Stored(owner lb.Owner) ovn.Plan { return p[owner] }

// program returns the objects of a shape, and a World in which its rows have been written.
func (s shape) program() (*cluster.State, ovn.Inputs) {
	objects, rows := flags{ExternalIPs: true, Mode: lb.ModeAuto}.options()
	c, stored := cluster.NewState(objects), plans{}
	for _, o := range s.network() {
		c.Put(cluster.Convert(o), nil)
	}
	last := s.Counts[manyServices] - 1
	for i := range last + 1 {
		c.Put(cluster.Convert(s.service(i, s.Refused == "all" || s.Refused == "others" && i < last)), nil)
		for part := range s.Counts[manySlices] {
			slice, pods := s.slice(i, part)
			for _, o := range append(pods, slice) {
				c.Put(cluster.Convert(o), nil)
			}
		}
	}
	resolver := resolve.Resolver{Read: resolve.Unlocked(c), Addresses: &resolve.AddressIndex{}, Observations: lb.Observed{}}
	world := ovn.Inputs{Resolver: resolver, Database: stored, Options: rows}
	for owner := range c.Owners() {
		d := world.Decide(owner)
		world.Addresses.Update(&d.Result)
		stored[owner] = d.Plan
	}
	for i := 0; s.Refused == "later" && i < last; i++ {
		c.Put(cluster.Convert(s.service(i, true)), nil)
	}
	return c, world
}

// cost measures the edit of a shape. The deciding code sees the Index through wrap.
func (s shape) cost(wrap func(cluster.Index) cluster.Index) (cost, error) {
	objects, world := s.program()
	var c cost
	var impact cluster.Impact
	m, edited := &meter{}, cluster.Convert(s.edit())
	c.Put = m.measure(func() { objects.Put(edited, &impact) })
	if len(impact.Owners) == 0 {
		return cost{}, fmt.Errorf("the edit of a %s affects no owner", s.Edit)
	}
	// Each owner that is named costs a decision, so they count as calls.
	owners := slices.Concat(impact.Owners, world.Wanting(impact.Claims))
	c.Put.Calls = uint64(len(owners))

	index := wrap(countingIndex{objects, m})
	world.Read = func(read func(cluster.Index)) { c.Read = c.Read.max(m.measure(func() { read(index) })) }
	// The edited owner is the weakest claimant, and its first rival the strongest.
	for _, owner := range owners[:min(2, len(owners))] {
		c.Decide = c.Decide.max(m.measure(func() { world.Decide(owner) }))
	}
	return c, nil
}

// fastGrowth describes the part of an edit whose cost grows faster than the input, or returns "".
func (s shape) fastGrowth(wrap func(cluster.Index) cluster.Index) (string, error) {
	small, err := s.cost(wrap)
	if err != nil {
		return "", err
	}
	large, err := s.times(growth).cost(wrap)
	var part string
	switch {
	case large.Put.outgrows(small.Put):
		part = "Put"
	case large.Read.outgrows(small.Read):
		part = "Read"
	// Rows list every backend under every address, so outside the lock their product is the measure.
	case len(s.Growing) == 1 && large.Decide.outgrows(small.Decide):
		part = "Decide"
	default:
		return "", err
	}
	return fmt.Sprintf("%s outgrows %d times the %v:\nsmall %+v\nlarge %+v", part, growth, s.Growing, small, large), err
}

func asItIs(index cluster.Index) cluster.Index { return index }

func TestCostGrowsNoFasterThanTheInput(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawShape(t)
		found, err := s.fastGrowth(asItIs)
		if err != nil || found != "" {
			t.Fatalf("%+v\n%s (error: %v)", s, found, err)
		}
	})
}

// scanningIndex finds the ports at an address by a pass over all, as a careless change might.
type scanningIndex struct{ cluster.Index }

func (s scanningIndex) PortsAt(ip netip.Addr) []*cluster.SwitchPort {
	var found []*cluster.SwitchPort
	for port := range cluster.All[*cluster.SwitchPort](s.Index) {
		if port.IPs[0] == ip {
			found = append(found, port)
		}
	}
	return found
}

// copyingIndex makes no more calls than it should, but copies all claims to an address for each of them.
type copyingIndex struct {
	cluster.Index
	kept *[]cluster.Claim
}

func (c copyingIndex) ClaimsOn(address lb.Address) []cluster.Claim {
	claims := c.Index.ClaimsOn(address)
	for range claims {
		*c.kept = append([]cluster.Claim(nil), claims...)
	}
	return claims
}

func TestAPlantedQuadraticCostIsFound(t *testing.T) {
	for growing, plant := range map[dimension]func(cluster.Index) cluster.Index{
		manyEndpoints: func(index cluster.Index) cluster.Index { return scanningIndex{index} },
		manyServices:  func(index cluster.Index) cluster.Index { return copyingIndex{Index: index, kept: new([]cluster.Claim)} },
	} {
		s := shape{Growing: []dimension{growing}, SharedIPs: true, Backends: "pods", Edit: "Service"}
		s.Counts = map[dimension]int{manyServices: 2, manyPorts: 1, manyIPs: 1, manySlices: 1, manyEndpoints: 1}
		s.Counts[growing] = 20
		found, err := s.fastGrowth(plant)
		if err != nil || found == "" {
			t.Errorf("with many %s, the planted cost was not found (error: %v)", growing, err)
		}
		found, err = s.fastGrowth(asItIs)
		if err != nil || found != "" {
			t.Errorf("with many %s and nothing planted: %s (error: %v)", growing, found, err)
		}
	}
}
