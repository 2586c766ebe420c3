package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovn/southbound"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
	"github.com/ovnlb/ovnlb/test/lab"
)

// observer is the benchmark's own monitor of a database's Load_Balancer.vips.
// It does not care how VIPs are divided among rows, so it suits any controller.
type observer struct {
	conn    *ovsdb.Conn
	mu      sync.Mutex
	rows    map[ovsdb.UUID]map[string]string
	vips    map[string]sighting
	last    time.Time
	changed chan struct{}
	// widest is the most rows that one notification has had since it was reset.
	widest int
}

// sighting is a VIP's backends, empty once it is gone, and when they arrived.
type sighting struct {
	backends string
	at       time.Time
}

func connect(database, address string) *ovsdb.Conn {
	client := ovsdb.Client{
		Database: database, Endpoints: must(ovsdb.ParseEndpoints(address)),
		Timeouts: ovsdb.Timeouts{Connect: time.Minute, Inactivity: patience, Transaction: patience},
	}
	return must(client.Connect(context.Background()))
}

func observe(database, address string) *observer {
	o := &observer{conn: connect(database, address), rows: map[ovsdb.UUID]map[string]string{}, vips: map[string]sighting{}, changed: make(chan struct{}, 1)}
	check(o.conn.Monitor(context.Background(), ovsdb.Columns{"Load_Balancer": {"vips"}}, o.apply))
	return o
}

func observeNorth(l *lab.Lab) *observer { return observe(northbound.Database, l.NBSocket) }

func observeSouth(l *lab.Lab) *observer { return observe(southbound.Database, l.SBSocket) }

type vipsColumn struct {
	VIPs ovsdb.Map `json:"vips"`
}

func (o *observer) apply(data jsontext.Value) error {
	now := time.Now()
	tables, err := ovsdb.Decode[map[string]ovsdb.Table[vipsColumn]](data)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.last, o.widest = now, max(o.widest, len(tables["Load_Balancer"]))
	for id, update := range tables["Load_Balancer"] {
		if o.rows[id] == nil {
			o.rows[id] = map[string]string{}
		}
		row, diff := o.rows[id], ovsdb.Map(o.rows[id])
		if update.Row() != nil {
			diff = update.Row().VIPs
		} else {
			delete(o.rows, id)
		}
		for vip, backends := range diff {
			if old, had := row[vip]; had && old == backends {
				delete(row, vip)
				backends = ""
			} else {
				row[vip] = backends
			}
			o.vips[vip] = sighting{backends, now}
		}
	}
	select {
	case o.changed <- struct{}{}:
	default:
	}
	return err
}

// await waits for a condition, which runs with the observer locked.
func (o *observer) await(condition func() bool) {
	for deadline := time.After(patience); ; {
		o.mu.Lock()
		done := condition()
		o.mu.Unlock()
		if done {
			return
		}
		select {
		case <-o.changed:
		case <-o.conn.Context().Done():
			check(context.Cause(o.conn.Context()))
		case <-deadline:
			check(errors.New("gave up waiting for the database"))
		}
	}
}

func (s sighting) has(backend string) bool {
	if backend == "" {
		return s.backends == ""
	}
	return slices.Contains(strings.Split(s.backends, ","), backend)
}

// awaitBackend returns when a VIP got a backend, or for "" when it went.
func (o *observer) awaitBackend(vip, backend string) (at time.Time) {
	o.await(func() bool {
		at = o.vips[vip].at
		return o.vips[vip].has(backend)
	})
	return at
}

// awaitAll returns when the last of the apps got backends.
func (o *observer) awaitAll(apps []app) (at time.Time) {
	o.await(func() bool {
		for ; len(apps) > 0 && o.vips[apps[0].key()].backends != ""; apps = apps[1:] {
			if seen := o.vips[apps[0].key()].at; seen.After(at) {
				at = seen
			}
		}
		return len(apps) == 0
	})
	return at
}

func (o *observer) takeWidest() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	widest := o.widest
	o.widest = 0
	return widest
}
