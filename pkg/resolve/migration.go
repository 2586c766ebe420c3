package resolve

import (
	"net/netip"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// When a VM migrates, its old launcher pod turns unready a moment before the new one is ready. The VM runs all the
// while, so it stays a backend. The grace is kept only in memory: a restart can end it, and never begins it again.

// MigrationGrace is how long a VM that has moved to a new launcher may stay unready and still get connections.
const MigrationGrace = 30 * time.Second

// launcher is the pod in which a VM was last ready.
type launcher struct {
	pod, port string
	// expires is set while the VM is in its grace.
	expires time.Time
}

// launchers holds those of an owner's VMs, by address.
type launchers = map[netip.Addr]launcher

// holdMigratingVMs counts as ready the new launcher of a VM that was a backend until now.
func (r *resolution) holdMigratingVMs() {
	for i := range r.backends {
		if b := &r.backends[i]; b.isLauncher() && b.state <= lb.Draining {
			remember(&r.launchers, b.IP, launcher{pod: b.Pod, port: b.port.Name})
		}
	}
	for i := range r.backends {
		b := &r.backends[i]
		last, known := r.lastLaunchers[b.IP]
		if !known || !b.isLauncher() || b.state != lb.NotReady || b.port.Name != last.port || b.Pod == last.pod {
			continue
		}
		if current, serves := r.launchers[b.IP]; serves && current.expires.IsZero() {
			continue
		}
		if last.expires.IsZero() {
			last.expires = r.Now.Add(MigrationGrace)
		}
		if r.Now.Before(last.expires) {
			b.state = lb.Ready
			remember(&r.launchers, b.IP, last)
		}
	}
}

func (b *backend) isLauncher() bool { return b.Pod != "" && b.port != nil && b.port.VM }

// firstExpiry returns when the next grace ends, or zero.
func firstExpiry(all launchers) time.Time {
	var first time.Time
	for _, l := range all {
		if !l.expires.IsZero() && (first.IsZero() || l.expires.Before(first)) {
			first = l.expires
		}
	}
	return first
}
