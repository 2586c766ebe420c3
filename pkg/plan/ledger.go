package plan

import (
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Ledger knows, from stored rows, each owner's Record and who holds each address.
// The zero value is empty. It is not safe for concurrent use.
type Ledger struct {
	entries map[lb.Owner]ledgerEntry
	// holders has slices that are replaced and never changed, so they can be handed out.
	holders map[lb.Address][]lb.Owner
}

type ledgerEntry struct {
	lb.Record
	addresses []lb.Address
}

// Shift says whom a change to one owner's rows may affect.
type Shift struct {
	// Released holds the addresses that the rows no longer serve as they did. Others may now win them.
	Released []lb.Address
	// Rivals also hold an address that the rows have begun to serve.
	Rivals []lb.Owner
	// Moved holds the owners whose rows have left their VPC. That concerns every claimant
	// of an address that they claim, whether or not any rows serve it.
	Moved []lb.Owner
}

// Add takes in the Shift of another change.
func (s *Shift) Add(other Shift) {
	s.Released = append(s.Released, other.Released...)
	s.Rivals = append(s.Rivals, other.Rivals...)
	s.Moved = append(s.Moved, other.Moved...)
}

// Record returns what an owner's rows say about it.
func (l *Ledger) Record(owner lb.Owner) lb.Record { return l.entries[owner].Record }

// Holders returns the owners, in any VPC, whose rows serve an address.
func (l *Ledger) Holders(address lb.Address) []lb.Owner { return l.holders[address] }

// Update takes in all of an owner's rows.
func (l *Ledger) Update(owner lb.Owner, rows []*Row) Shift {
	if l.entries == nil {
		l.entries, l.holders = map[lb.Owner]ledgerEntry{}, map[lb.Address][]lb.Owner{}
	}
	before, after := l.entries[owner], ledgerEntry{RecordOf(rows), Addresses(rows)}
	l.entries[owner] = after
	if len(rows) == 0 {
		delete(l.entries, owner)
	}
	var shift Shift
	if before.VPC != "" && before.VPC != after.VPC {
		shift.Moved = []lb.Owner{owner}
	}
	renewed := before.Record != after.Record
	for _, address := range before.addresses {
		if renewed || !after.holds(address) {
			shift.Released = append(shift.Released, address)
			l.release(owner, address)
		}
	}
	for _, address := range after.addresses {
		if renewed || !before.holds(address) {
			shift.Rivals = append(shift.Rivals, l.holdersIn(after.VPC, address)...)
			l.holders[address] = append(slices.Clip(l.holders[address]), owner)
		}
	}
	return shift
}

func (e ledgerEntry) holds(address lb.Address) bool {
	_, found := slices.BinarySearchFunc(e.addresses, address, lb.Address.Compare)
	return found
}

func (l *Ledger) holdersIn(vpc string, address lb.Address) []lb.Owner {
	return slices.DeleteFunc(slices.Clone(l.holders[address]), func(holder lb.Owner) bool { return l.entries[holder].VPC != vpc })
}

func (l *Ledger) release(owner lb.Owner, address lb.Address) {
	l.holders[address] = slices.DeleteFunc(slices.Clone(l.holders[address]), func(holder lb.Owner) bool { return holder == owner })
	if len(l.holders[address]) == 0 {
		delete(l.holders, address)
	}
}
