// Package southbound reads the OVN southbound database. It never writes to it.
package southbound

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// Database is the name of the southbound schema.
const Database = "OVN_Southbound"

// Mirror caches what the southbound database says about backends and about OVN's features. It implements
// lb.Observations. It outlives connections, so that a brief outage changes nothing. It is safe for concurrent use.
type Mirror struct {
	changed func(Changed)

	mu       sync.Mutex
	tables   *tables
	live     bool
	features ovn.Features
}

// Changed says which of the Mirror's answers may have changed.
type Changed struct {
	// Ports have had a change to their binding, and Floating addresses to their holder. Both may repeat.
	Ports    []string
	Floating []netip.Addr
	// Features is also set when the whole cache is first loaded or is dropped, which affects every port.
	Features bool
	// Chassis is set if Holds or Registered may have a new answer.
	Chassis bool
}

// NewMirror returns a Mirror that knows nothing yet. changed, which may be nil, is called without any lock held.
func NewMirror(changed func(Changed)) *Mirror {
	if changed == nil {
		changed = func(Changed) {}
	}
	return &Mirror{changed: changed, tables: newTables()}
}

// Watch loads the database, and follows it until conn ends.
func (m *Mirror) Watch(ctx context.Context, conn *ovsdb.Conn) error {
	var current *tables
	columns, where := monitored()
	return conn.MonitorWhere(ctx, columns, where, func(data jsontext.Value) error {
		in, err := decode(data)
		if err != nil {
			return err
		}
		if current == nil {
			current = newTables()
			current.apply(in)
			m.changed(m.replace(current))
			return nil
		}
		m.changed(m.apply(in))
		return nil
	})
}

// Forget drops the cache. It is for when the database has been unreachable for too long to trust it.
func (m *Mirror) Forget() {
	m.mu.Lock()
	wasLive := m.live
	m.tables, m.live, m.features = newTables(), false, ovn.Features{}
	m.mu.Unlock()
	if wasLive {
		m.changed(Changed{Features: true})
	}
}

func (m *Mirror) replace(next *tables) Changed {
	m.mu.Lock()
	defer m.mu.Unlock()
	var changed Changed
	if m.live {
		changed = m.tables.unlike(next)
	}
	changed.Chassis = true
	m.tables, m.live = next, true
	changed.Features = m.updateFeatures()
	return changed
}

func (m *Mirror) apply(in *update) Changed {
	m.mu.Lock()
	defer m.mu.Unlock()
	changed := m.tables.apply(in)
	changed.Chassis = len(in.Chassis)+len(in.Templates) > 0
	if len(in.Chassis)+len(in.Flows) > 0 {
		changed.Features = m.updateFeatures()
	}
	return changed
}

// updateFeatures derives the Features from the tables, and reports whether they have changed.
func (m *Mirror) updateFeatures() bool {
	before := m.features
	m.features.Watched, m.features.NewChassis = true, m.tables.newChassis()
	m.features = m.features.Judge(slices.Collect(maps.Values(m.tables.flows)))
	return m.features != before
}

// Features returns what OVN was seen to do.
func (m *Mirror) Features() ovn.Features {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.features
}

// State implements lb.Observations.
func (m *Mirror) State() lb.SouthboundState {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.live {
		return lb.SouthboundLive
	}
	return lb.SouthboundStale
}

// Holders implements lb.Observations.
func (m *Mirror) Holders(ip netip.Addr) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tables.holders(ip)
}

// Binding implements lb.Observations.
func (m *Mirror) Binding(port string) lb.Binding {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tables.binding(port)
}

// Registered returns, sorted, the chassis that run an ovn-controller of this cluster.
func (m *Mirror) Registered() []lb.Registration {
	m.mu.Lock()
	defer m.mu.Unlock()
	var registered []lb.Registration
	for _, c := range m.tables.chassis {
		if c.isLocal() {
			registered = append(registered, lb.Registration{ChassisID: c.name, Hostname: c.hostname})
		}
	}
	slices.SortFunc(registered, lb.Registration.Compare)
	return registered
}

// Holds reports whether a chassis' ovn-controller may still hold template variables, or
// still be running. One that sees its row go with variables in it aborts when it gets the next.
func (m *Mirror) Holds(name string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range m.tables.chassis {
		if c.name == name {
			return true
		}
	}
	for _, emptied := range m.tables.emptied {
		if emptied == name {
			return false
		}
	}
	return true
}
