package cluster

import (
	"reflect"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Batch is a part of a relist that must be applied atomically.
type Batch struct {
	Deletes, Puts []Object
	// endpoints counts the endpoints of the batch's slices.
	endpoints int
}

// These bound a Batch, and leave room to replace all the slices of a Service of lb.MaxEndpoints.
const (
	maxBatchObjects   = 500
	maxBatchEndpoints = 4 * lb.MaxEndpoints
)

// Batches returns the changes that lead from one list of a kind to another. It needs no State, and so no lock.
//
// Between two batches nothing is missing that both lists provide. The slices of a Service change together, since
// endpoints move between them, and other objects are deleted only after the new ones have been added.
func Batches(old, listed []Object) []Batch {
	gone := make(map[Name]Object, len(old))
	for _, o := range old {
		gone[o.Key()] = o
	}
	batches := make([]Batch, 0, max(0, len(listed)-len(old)))
	batchOfService := map[Name]int{}
	batchFor := func(o Object) *Batch {
		var next Batch
		if slice, isSlice := o.(storedSlice); isSlice {
			at, begun := batchOfService[slice.ServiceName()]
			if begun && len(batches[at].Puts)+len(batches[at].Deletes) < maxBatchObjects && batches[at].endpoints < maxBatchEndpoints {
				batches[at].endpoints += slice.endpointCount()
				return &batches[at]
			}
			batchOfService[slice.ServiceName()] = len(batches)
			next.endpoints = slice.endpointCount()
		}
		batches = append(batches, next)
		return &batches[len(batches)-1]
	}
	for _, o := range listed {
		if !reflect.DeepEqual(gone[o.Key()], o) {
			batch := batchFor(o)
			batch.Puts = append(batch.Puts, o)
		}
		delete(gone, o.Key())
	}
	for _, o := range gone {
		batch := batchFor(o)
		batch.Deletes = append(batch.Deletes, o)
	}
	return batches
}

// Apply carries out a Batch.
func (c *State) Apply(batch Batch, impact *Impact) {
	for _, o := range batch.Deletes {
		c.Delete(o.Kind(), o.Key(), impact)
	}
	for _, o := range batch.Puts {
		c.Put(o, impact)
	}
}

// Replace makes objects the only ones of their kind.
func (c *State) Replace(kind Kind, objects []Object, impact *Impact) {
	for _, batch := range Batches(slices.Collect(c.Each(kind)), objects) {
		c.Apply(batch, impact)
	}
	impact.Listed(kind)
}

// Listed notes that a kind has been relisted. It works on a nil pointer.
//
// If someone undid a write of ovnlb's while the watch was down, the new list
// equals the old one. So every owner is checked after a list of a kind that ovnlb writes.
func (i *Impact) Listed(kind Kind) {
	if i != nil {
		i.Everything = i.Everything || isWritten(kind)
		i.Unowned = i.Unowned || kind == KindNodeCheck
	}
}

func isWritten(kind Kind) bool {
	for owner := range lb.OwnerKinds() {
		if ownerKind, _ := KindOf(owner); ownerKind == kind {
			return true
		}
	}
	return kind == KindRuleEndpoints || kind == KindSubnet
}
