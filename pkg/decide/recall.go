package decide

import (
	"sync"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Recall is a Database that also remembers the Records of owners that have no rows.
// So an owner without backends is put back in its own VPC after the database is
// wiped, and one that has lost its addresses stays where it is.
type Recall struct {
	Database
	// Records can outlive a Database.
	Records *Records
}

// Records is what a Recall remembers. The zero value is empty. It is safe for concurrent use.
type Records struct {
	mu      sync.Mutex
	byOwner map[lb.Owner]lb.Record
}

// Record prefers what the rows say.
func (r Recall) Record(owner lb.Owner) lb.Record {
	if stored := r.Database.Record(owner); stored != (lb.Record{}) {
		return stored
	}
	r.Records.mu.Lock()
	defer r.Records.mu.Unlock()
	return r.Records.byOwner[owner]
}

// Note remembers where a Decision has put its owner. It reports whether an owner without rows has
// thereby left its VPC, which no plan.Shift will say. The caller must then decide its rivals anew.
func (r Recall) Note(d *Decision) (moved bool) {
	b := &d.Balancer
	hasRows := r.Database.Record(b.Owner) != (lb.Record{})
	r.Records.mu.Lock()
	defer r.Records.mu.Unlock()
	if r.Records.byOwner == nil {
		r.Records.byOwner = map[lb.Owner]lb.Record{}
	}
	before := r.Records.byOwner[b.Owner].VPC
	switch {
	case d.Frozen:
		return false
	case b.VPC == "":
		delete(r.Records.byOwner, b.Owner)
	default:
		r.Records.byOwner[b.Owner] = lb.Record{UID: b.UID, VPC: b.VPC, Assumed: b.VPCAssumed}
	}
	return !hasRows && before != "" && before != b.VPC
}
