package source

import (
	"reflect"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// Step is a part of a replacement that nobody may see half done.
type Step struct {
	Deletes, Puts []object.Object
	// endpoints counts those of the slices among them.
	endpoints int
}

// These bound a Step, and leave room to replace all the slices of a Service of lb.MaxEndpoints.
const (
	maxStepObjects   = 500
	maxStepEndpoints = 4 * lb.MaxEndpoints
)

// Steps returns the way from one list of a kind to another. It needs no Cluster, and so no lock.
//
// Between two Steps nothing is missing that both lists provide: the slices of a Service
// change together, since endpoints move between them, and other objects go only after the new ones have come.
func Steps(old, listed []object.Object) []Step {
	gone := make(map[object.Name]object.Object, len(old))
	for _, o := range old {
		gone[o.Key()] = o
	}
	var steps []Step
	stepOfService := map[object.Name]int{}
	stepFor := func(o object.Object) *Step {
		if slice, isSlice := o.(*object.Slice); isSlice {
			at, begun := stepOfService[slice.ServiceName()]
			if begun && len(steps[at].Puts)+len(steps[at].Deletes) < maxStepObjects && steps[at].endpoints < maxStepEndpoints {
				steps[at].endpoints += len(slice.Members)
				return &steps[at]
			}
			stepOfService[slice.ServiceName()] = len(steps)
		}
		steps = append(steps, Step{})
		return &steps[len(steps)-1]
	}
	for _, o := range listed {
		if !reflect.DeepEqual(gone[o.Key()], o) {
			step := stepFor(o)
			step.Puts = append(step.Puts, o)
		}
		delete(gone, o.Key())
	}
	for _, o := range gone {
		step := stepFor(o)
		step.Deletes = append(step.Deletes, o)
	}
	return steps
}

// Take carries out a Step.
func (c *Cluster) Take(step Step, impact *Impact) {
	for _, o := range step.Deletes {
		c.Delete(o.Kind(), o.Key(), impact)
	}
	for _, o := range step.Puts {
		c.Put(o, impact)
	}
}

// Replace makes objects the only ones of their kind.
func (c *Cluster) Replace(kind object.Kind, objects []object.Object, impact *Impact) {
	for _, step := range Steps(slices.Collect(c.Each(kind)), objects) {
		c.Take(step, impact)
	}
	impact.Listed(kind)
}

// Listed notes that a kind has been read anew. It works on a nil pointer.
//
// If someone undid a write of ovnlb's while the watch was down, the new list
// equals the old one. So every owner is checked after a list of a kind that ovnlb writes.
func (i *Impact) Listed(kind object.Kind) {
	if i != nil && isWritten(kind) {
		i.Everything = true
		i.VipsChanged = true
	}
}

func isWritten(kind object.Kind) bool {
	for owner := range lb.OwnerKinds() {
		if ownerKind, _ := object.KindOf(owner); ownerKind == kind {
			return true
		}
	}
	return kind == object.KindRuleEndpoints || kind == object.KindVip || kind == object.KindSubnet
}
