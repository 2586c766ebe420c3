package main

import (
	"time"
)

const (
	endpointChange = iota
	serviceAdd
	serviceDelete
)

var changeNames = [...]string{"Endpoint change", "Service added", "Service deleted"}

// changes holds the timings of each kind of single change.
type changes [len(changeNames)]struct{ api, north, south samples }

// change is one write to the API, the direct write that has the same effect, and that effect.
type change struct {
	kind         int
	write        func()
	direct       []byte
	vip, backend string
}

// nextChanges returns one change of each kind. They must be made in order.
func (r *rig) nextChanges() []change {
	i := r.serial * 7919 % len(r.apps)
	if r.apps[i].feature == withRanges {
		i++ // Such a change is to two rows, and changeFeatures times it.
	}
	backend := r.replace(i)
	a, spare := r.apps[i], r.spare
	slice, service := a.slice(), spare.service()
	return []change{
		{endpointChange, func() { r.updateSlice(slice) }, updateRow(a), a.key(), backend},
		{serviceAdd, func() { r.createService(service) }, insertRows(spare), spare.key(), spare.pods[0].ip.String() + ":8080"},
		{serviceDelete, func() { r.deleteService(spare.name) }, deleteRow(spare), spare.key(), ""},
	}
}

// settleWindow is how long the lab must be quiet before a change is timed.
const settleWindow = 10 * time.Millisecond

// changeDirectly measures the floor. No controller may be running.
func (r *rig) changeDirectly(into *changes, rounds int) {
	for range rounds {
		for _, c := range r.nextChanges() {
			quiesce(r.Lab, settleWindow)
			began := time.Now()
			c.write()
			into[c.kind].api = append(into[c.kind].api, time.Since(began))
			r.direct.send(c.direct)
			into[c.kind].south = append(into[c.kind].south, r.south.awaitBackend(c.vip, c.backend).Sub(began))
		}
	}
}

// changeThroughAPI times each change from before its API write.
func (r *rig) changeThroughAPI(into *changes, rounds int) {
	for range rounds {
		for _, c := range r.nextChanges() {
			quiesce(r.Lab, settleWindow)
			began := time.Now()
			c.write()
			into[c.kind].north = append(into[c.kind].north, r.north.awaitBackend(c.vip, c.backend).Sub(began))
			into[c.kind].south = append(into[c.kind].south, r.south.awaitBackend(c.vip, c.backend).Sub(began))
		}
	}
}

// changeOne replaces a backend through the API, and returns how long northbound took to have it.
func (r *rig) changeOne(i int) time.Duration {
	backend := r.replace(i)
	began := time.Now()
	r.updateSlice(r.apps[i].slice())
	return r.north.awaitBackend(r.apps[i].key(), backend).Sub(began)
}
