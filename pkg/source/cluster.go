// Package source turns Kubernetes objects into Frontends and Backends. A
// Cluster holds the few fields that matter, knows which owners a change
// affects, and resolves an owner into an lb.Balancer. It is pure, and not safe
// for concurrent use.
package source

import (
	"iter"
	"net/netip"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Name is an object's namespace and name.
type Name = types.NamespacedName

// Options are the settings that decide what an owner gets.
type Options struct {
	PreferLocal                 bool
	StrictInternalTrafficPolicy bool
	ExternalIPs                 bool
	DefaultVPC                  string
	NodeSwitch                  string
	// ServiceRanges add to the cluster's ServiceCIDR objects.
	ServiceRanges []netip.Prefix
	// SteeringOnly saves memory where only flows are planned. Services without an
	// ingress IP are not kept, and a change to an IP object affects every owner.
	SteeringOnly bool
}

// Impact collects what changes to a Cluster may have affected.
type Impact struct {
	// Owners may have repeats.
	Owners []lb.Owner
	// Everything covers every owner and the switches' attachments.
	Everything bool
	// NodesChanged covers the owners that Cluster.NodeDependent returns.
	NodesChanged bool
	// VipsChanged is set if a Vip came, went or changed.
	VipsChanged bool
}

// Cluster is the known state of a cluster.
type Cluster struct {
	options Options
	objects [kindCount]map[Name]Object

	slicesOf      multimap[Name, *Slice]
	slicesAt      multimap[netip.Addr, *Slice]
	rulesAt       multimap[netip.Addr, *Rule]
	portsAt       multimap[netip.Addr, *Port]
	nodesAt       multimap[netip.Addr, *Node]
	claimsAt      multimap[netip.Addr, claimant]
	announcements multimap[Name, *Announcement]
	ruleServices  multimap[string, *Service]
	// nodeList caches Nodes; nil means stale.
	nodeList []lb.Node

	health  Health
	failing map[lb.Target]bool
}

// NewCluster returns an empty Cluster.
func NewCluster(options Options) *Cluster {
	c := &Cluster{options: options}
	for kind := range c.objects {
		c.objects[kind] = map[Name]Object{}
	}
	return c
}

// Options returns the settings that the Cluster was made with.
func (c *Cluster) Options() Options { return c.options }

// Put adds or replaces an object, and notes in impact what that affects. A nil
// impact saves that work. A change to fields that are not kept affects nothing.
func (c *Cluster) Put(o Object, impact *Impact) {
	old := c.objects[o.Kind()][o.Key()]
	if old != nil && reflect.DeepEqual(old, o) {
		return
	}
	c.Delete(o.Kind(), o.Key(), impact)
	if s, isService := o.(*Service); isService && c.options.SteeringOnly && !s.Has(lb.IngressIP) {
		return
	}
	c.objects[o.Kind()][o.Key()] = o
	o.index(c, true)
	if impact != nil {
		o.affect(c, impact)
	}
}

// Delete removes an object if it is there.
func (c *Cluster) Delete(kind Kind, name Name, impact *Impact) {
	old := c.objects[kind][name]
	if old == nil {
		return
	}
	if impact != nil {
		old.affect(c, impact)
	}
	old.index(c, false)
	delete(c.objects[kind], name)
}

// Replace makes objects the only ones of their kind.
func (c *Cluster) Replace(kind Kind, objects []Object, impact *Impact) {
	if len(c.objects[kind]) > 0 {
		keep := make(map[Name]bool, len(objects))
		for _, o := range objects {
			keep[o.Key()] = true
		}
		for name := range c.objects[kind] {
			if !keep[name] {
				c.Delete(kind, name, impact)
			}
		}
	}
	for _, o := range objects {
		c.Put(o, impact)
	}
	// What ovnlb wrote and someone undid since the last list or event shows as no change.
	if written := []Kind{KindService, KindRuleEndpoints, KindRule, KindVip, KindSubnet}; impact != nil && slices.Contains(written, kind) {
		impact.Everything, impact.VipsChanged = true, true
	}
}

// Get returns the object of a type and name, or nil.
func Get[T Object](c *Cluster, name Name) T {
	var none T
	found, _ := c.objects[none.Kind()][name].(T)
	return found
}

// All yields the objects of a type, in no order.
func All[T Object](c *Cluster) iter.Seq[T] {
	return func(yield func(T) bool) {
		var none T
		for _, o := range c.objects[none.Kind()] {
			if !yield(o.(T)) {
				return
			}
		}
	}
}

// Owners yields every Service and rule, and every deleted rule whose generated
// Service is still there. It may repeat an owner.
func (c *Cluster) Owners() iter.Seq[lb.Owner] {
	return func(yield func(lb.Owner) bool) {
		for s := range All[*Service](c) {
			if !yield(s.owner()) || s.ForRule != nil && !yield(lb.RuleOwner(ruleNameOf(s.Name))) {
				return
			}
		}
		for r := range All[*Rule](c) {
			if !yield(r.owner()) {
				return
			}
		}
	}
}

// Revision returns an owner's UID, or "" if it does not exist, and a rule's generation.
func (c *Cluster) Revision(owner lb.Owner) (uid types.UID, generation int64) {
	switch o := c.claimant(owner).(type) {
	case *Rule:
		return o.UID, o.Generation
	case *Service:
		return o.UID, 0
	}
	return "", 0
}

// multimap keeps a few values for each key. The zero value is ready to use.
type multimap[K, V comparable] map[K][]V

func (m *multimap[K, V]) set(key K, value V, present bool) {
	values := (*m)[key]
	at := slices.Index(values, value)
	switch {
	case present && at < 0:
		if *m == nil {
			*m = multimap[K, V]{}
		}
		(*m)[key] = append(values, value)
	case present || at < 0:
	case len(values) == 1:
		delete(*m, key)
	default:
		(*m)[key] = slices.Delete(values, at, at+1)
	}
}
