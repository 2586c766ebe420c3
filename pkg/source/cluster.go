// Package source holds a cluster's parsed objects, indexes them, and knows which
// owners a change affects. It is pure, and not safe for concurrent use.
package source

import (
	"iter"
	"maps"
	"reflect"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// Cluster is the known state of a cluster. It implements object.Index.
type Cluster struct {
	options object.Options
	objects map[object.Kind]map[object.Name]object.Object
	indexes
	routerIndexes
}

// NewCluster returns an empty Cluster.
func NewCluster(options object.Options) *Cluster {
	return &Cluster{
		options: options, objects: map[object.Kind]map[object.Name]object.Object{},
		indexes: indexes{slicesOf: map[object.Name]*object.SliceSet{}},
	}
}

// Options returns the settings that the Cluster was made with.
func (c *Cluster) Options() object.Options { return c.options }

// Put adds or replaces an object, and notes in impact what that affects. A nil
// impact saves that work. A change to fields that are not kept affects nothing.
func (c *Cluster) Put(o object.Object, impact *Impact) {
	if rule, isRule := o.(*object.Rule); isRule && rule.Gateway != nil {
		o = c.join(rule)
	}
	old := c.Lookup(o.Kind(), o.Key())
	if old != nil && reflect.DeepEqual(old, o) {
		return
	}
	c.remove(old, impact)
	if s, isService := o.(*object.Service); isService && c.options.SteeringOnly && !s.Has(lb.IngressIP) && s.ForRule == nil {
		return
	}
	if c.objects[o.Kind()] == nil {
		c.objects[o.Kind()] = map[object.Name]object.Object{}
	}
	c.objects[o.Kind()][o.Key()] = o
	c.index(o, true)
	c.affect(o, impact)
	c.rejoin(o, impact)
}

// Delete removes an object if it is there.
func (c *Cluster) Delete(kind object.Kind, name object.Name, impact *Impact) {
	old := c.Lookup(kind, name)
	c.remove(old, impact)
	c.rejoin(old, impact)
}

func (c *Cluster) remove(old object.Object, impact *Impact) {
	if old == nil {
		return
	}
	c.affect(old, impact)
	c.index(old, false)
	delete(c.objects[old.Kind()], old.Key())
}

// Lookup returns an object, or nil.
func (c *Cluster) Lookup(kind object.Kind, name object.Name) object.Object {
	return c.objects[kind][name]
}

// Each yields the objects of a kind, in no order.
func (c *Cluster) Each(kind object.Kind) iter.Seq[object.Object] { return maps.Values(c.objects[kind]) }

// Count returns the number of objects of a kind.
func (c *Cluster) Count(kind object.Kind) int { return len(c.objects[kind]) }

// Owners yields every Service and rule, and every deleted rule whose generated
// Service is still there. It may repeat an owner.
func (c *Cluster) Owners() iter.Seq[lb.Owner] {
	return func(yield func(lb.Owner) bool) {
		for request := range object.Requests(c) {
			if !yield(request.Owner) {
				return
			}
		}
		for rule := range c.ruleServices {
			if !yield(rule) {
				return
			}
		}
	}
}
