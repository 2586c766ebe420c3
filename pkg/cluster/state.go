package cluster

import (
	"iter"
	"maps"
	"reflect"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// State is the known state of a cluster. It implements Index.
type State struct {
	options Options
	objects map[Kind]map[Name]Object
	// registered is what SetChassis was last given.
	registered []lb.Registration
	indexes
	routerIndexes
}

// NewState returns an empty State.
func NewState(options Options) *State {
	return &State{
		options: options, objects: map[Kind]map[Name]Object{},
		indexes: indexes{slicesOf: map[Name]*SliceSet{}},
	}
}

// Options returns the settings that the State was made with.
func (c *State) Options() Options { return c.options }

// Put adds or replaces an object, and notes in impact what that affects. A nil
// impact saves that work. A change to fields that are not kept affects nothing.
func (c *State) Put(o Object, impact *Impact) {
	if rule, isRule := o.(*Rule); isRule && rule.Gateway != nil {
		o = c.join(rule)
	}
	old := c.Lookup(o.Kind(), o.Key())
	o = c.options.Stored(o)
	if old != nil && reflect.DeepEqual(old, o) {
		return
	}
	c.remove(old, impact)
	if o == nil {
		return
	}
	if c.objects[o.Kind()] == nil {
		c.objects[o.Kind()] = map[Name]Object{}
	}
	c.objects[o.Kind()][o.Key()] = o
	c.index(o, true)
	c.affect(o, impact)
	c.rejoin(o, impact)
	c.affectVerdicts(old, o, impact)
}

// Delete removes an object if it is there.
func (c *State) Delete(kind Kind, name Name, impact *Impact) {
	old := c.Lookup(kind, name)
	c.remove(old, impact)
	c.rejoin(old, impact)
	c.affectVerdicts(old, nil, impact)
}

func (c *State) remove(old Object, impact *Impact) {
	if old == nil {
		return
	}
	c.affect(old, impact)
	c.index(old, false)
	delete(c.objects[old.Kind()], old.Key())
}

// Lookup returns an object, or nil.
func (c *State) Lookup(kind Kind, name Name) Object {
	return c.objects[kind][name]
}

// Each yields the objects of a kind, in no order.
func (c *State) Each(kind Kind) iter.Seq[Object] { return maps.Values(c.objects[kind]) }

// Count returns the number of objects of a kind.
func (c *State) Count(kind Kind) int { return len(c.objects[kind]) }

// Owners yields every Service and rule, and every deleted rule whose generated
// Service is still there. It may repeat an owner.
func (c *State) Owners() iter.Seq[lb.Owner] {
	return func(yield func(lb.Owner) bool) {
		for request := range Requests(c) {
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
