package decide

import "github.com/ovnlb/ovnlb/pkg/lb"

// Recall is a Database that also remembers the Records of owners that have no rows.
// So an owner without backends is put back in its own VPC after the database is
// wiped, and one that has lost its addresses stays where it is. It is not safe for concurrent use.
type Recall struct {
	Database
	// Records can outlive a Database.
	Records map[lb.Owner]lb.Record
}

// Record prefers what the rows say.
func (r Recall) Record(owner lb.Owner) lb.Record {
	if stored := r.Database.Record(owner); stored != (lb.Record{}) {
		return stored
	}
	return r.Records[owner]
}

// Note remembers where a Decision has put its owner.
func (r Recall) Note(d *Decision) {
	switch b := &d.Balancer; {
	case d.Frozen:
	case b.VPC == "":
		delete(r.Records, b.Owner)
	default:
		r.Records[b.Owner] = lb.Record{UID: b.UID, VPC: b.VPC, Assumed: b.VPCAssumed}
	}
}
