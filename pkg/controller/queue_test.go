package controller

import (
	"fmt"
	"testing"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/northbound"
)

func TestAChangeOvertakesABulkPass(t *testing.T) {
	q := newQueue()
	var owners []lb.Owner
	for i := range 3 * batchSizes[bulk] {
		owners = append(owners, lb.ServiceOwner("default", fmt.Sprint(i)))
	}
	q.add(task{lane: bulk}, owners...)
	first, _ := q.take()
	last := owners[len(owners)-1]
	q.add(task{lane: urgent}, last)
	if batch, _ := q.take(); len(batch) != 1 || batch[0].owner != last {
		t.Fatalf("the change came in a batch of %d", len(batch))
	}
	taken := len(first) + 1
	for range len(owners) {
		batch, _ := q.take()
		taken += len(batch)
	}
	if taken != len(owners) || q.depth() != 0 {
		t.Errorf("%d tasks for %d owners, and %d left", taken, len(owners), q.depth())
	}
}

func TestOurOwnWriteIsNotARepair(t *testing.T) {
	q := newQueue()
	ours, theirs := lb.RuleOwner("ours"), lb.RuleOwner("theirs")
	q.setWriting(map[lb.Owner]bool{ours: true})
	q.addTouched(northbound.Touched{Owners: map[lb.Owner]struct{}{ours: {}, theirs: {}}})
	if q.pending[ours].repair || q.pending[ours].lane != bulk || !q.pending[theirs].repair || q.pending[theirs].lane != urgent {
		t.Errorf("ours is %+v and theirs %+v", q.pending[ours], q.pending[theirs])
	}
}

func TestPacerLetsABurstThroughAndThenOneAnInterval(t *testing.T) {
	const seconds = 10
	p, start, passed := newPacer(), time.Now(), 0
	for at := time.Duration(0); at < seconds*time.Second-time.Millisecond; at += 50 * time.Millisecond {
		wait := p.wait(start.Add(at))
		if wait == 0 {
			passed++
		} else if wait > templateInterval {
			t.Fatalf("at %s a write must wait %s", at, wait)
		}
	}
	if want := templateBurst + seconds - 1; passed != want {
		t.Errorf("%d writes passed, want %d", passed, want)
	}
}
