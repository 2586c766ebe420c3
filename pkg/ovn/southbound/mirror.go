// Package southbound reads the OVN southbound database. It never writes to it.
package southbound

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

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
	// firstProbes is how long a monitor that starts as offline has to come online.
	firstProbes time.Duration
	changed     func(Changed)

	mu       sync.Mutex
	tables   *tables
	live     bool
	features ovn.Features
}

// Changed says which of the Mirror's answers may have changed.
type Changed struct {
	// Ports may repeat. Either their binding or a health check of theirs has changed.
	Ports []string
	// Features is also set when the whole cache is first loaded or is dropped, which affects every port.
	Features bool
	// Chassis is set if Holds or Registered may have a new answer.
	Chassis bool
}

// NewMirror returns a Mirror that knows nothing yet. changed, which may be nil, is called without any lock held.
func NewMirror(check lb.CheckOptions, changed func(Changed)) *Mirror {
	if changed == nil {
		changed = func(Changed) {}
	}
	return &Mirror{firstProbes: time.Duration(check.SuccessCount)*check.Interval + check.Timeout, changed: changed, tables: newTables()}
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
	changed := Changed{Chassis: true}
	if m.live {
		// A reconnect must not cut short the time that a new monitor has for its first probes.
		for id, before := range m.tables.monitors {
			if now := next.monitors[id]; before.unproven && now.status == statusOffline {
				now.unproven = true
				next.setMonitor(id, now)
			}
		}
		changed.Ports = m.tables.portsUnlike(next)
	}
	m.tables, m.live = next, true
	changed.Features = m.updateFeatures()
	return changed
}

func (m *Mirror) apply(in *update) Changed {
	m.mu.Lock()
	defer m.mu.Unlock()
	changed := Changed{Ports: m.tables.apply(in), Chassis: len(in.Chassis)+len(in.Templates) > 0}
	if len(in.Chassis)+len(in.Flows) > 0 {
		changed.Features = m.updateFeatures()
	}
	var unproven []ovsdb.UUID
	for id, row := range in.Monitors {
		if row.Insert != nil && m.tables.monitors[id].unproven {
			unproven = append(unproven, id)
		}
	}
	if len(unproven) > 0 {
		time.AfterFunc(m.firstProbes, func() { m.changed(m.markFailed(unproven)) })
	}
	return changed
}

// markFailed fails the monitors that have been offline since they were made.
func (m *Mirror) markFailed(ids []ovsdb.UUID) Changed {
	m.mu.Lock()
	defer m.mu.Unlock()
	var changed Changed
	for _, id := range ids {
		if monitor := m.tables.monitors[id]; monitor.unproven {
			monitor.unproven = false
			m.tables.setMonitor(id, monitor)
			changed.Ports = append(changed.Ports, monitor.portName)
		}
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

// Health implements lb.Observations.
func (m *Mirror) Health() lb.Health {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.live {
		return lb.HealthLive
	}
	return lb.HealthStale
}

// Result implements lb.Observations.
func (m *Mirror) Result(target lb.Target) lb.CheckResult {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tables.results[target]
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
