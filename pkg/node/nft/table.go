// Package nft keeps ovnlb's nftables table in the kernel, over netlink. Each write is one transaction.
package nft

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"

	"github.com/ovnlb/ovnlb/pkg/node/host"
)

// TableName is that of our table, in the family inet.
const TableName = "ovnlb"

const (
	// A transaction is one datagram, and the kernel queues all its answers at once. These bound both, and reserve nothing.
	socketBuffer = 512 << 20
	// elementsPerMessage keeps a message within the 64 KiB that a netlink attribute can have.
	elementsPerMessage = 256
	writeTimeout       = time.Minute
)

func ourTable() *nftables.Table {
	return &nftables.Table{Name: TableName, Family: nftables.TableFamilyINet}
}

// Table writes the table, and notices when someone else does. After an error it must be closed, since the kernel's
// answers may still be queued. It is not safe for concurrent use.
type Table struct {
	conn    *nftables.Conn
	socket  *netlink.Conn
	monitor *netlink.Conn

	// sizes counts the elements of each Set in the kernel, and chains holds its rules.
	sizes  map[host.Set]int
	chains map[string][]rule
	// queued holds the elements that wait for a message of their own.
	queued map[host.Set][]nftables.SetElement
}

// Open connects to the kernel. It calls changed, from another goroutine, when another program may have changed the table.
func Open(changed func()) (*Table, error) {
	t := &Table{queued: map[host.Set][]nftables.SetElement{}}
	var err error
	t.conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(socket *netlink.Conn) error {
		t.socket = socket
		return errors.Join(socket.SetWriteBuffer(socketBuffer), socket.SetReadBuffer(socketBuffer))
	}))
	if err != nil {
		return nil, fmt.Errorf("connect to nftables: %w", err)
	}
	if t.monitor, err = watchOthers(t.socket, changed); err != nil {
		return nil, errors.Join(fmt.Errorf("watch nftables, which takes NET_ADMIN: %w", err), t.conn.CloseLasting())
	}
	return t, nil
}

// Close leaves the table in the kernel.
func (t *Table) Close() error { return errors.Join(t.monitor.Close(), t.conn.CloseLasting()) }

// Replace writes the whole table anew. Of the old one it keeps only the pins.
func (t *Table) Replace(elements iter.Seq[[]host.Element]) error {
	t.sizes, t.chains = map[host.Set]int{}, nil
	// Adding it first lets the deletion succeed whether or not it exists.
	t.conn.AddTable(ourTable())
	t.conn.DelTable(ourTable())
	t.conn.AddTable(ourTable())
	for some := range elements {
		if err := t.add(some); err != nil {
			return err
		}
	}
	if err := t.copyPins(); err != nil {
		return err
	}
	return t.commit(true)
}

// Apply changes a table that Replace has written.
func (t *Table) Apply(removed, added []host.Element) error {
	for _, e := range removed {
		t.sizes[e.Set]--
		if err := t.queue(e.Set, nftables.SetElement{Key: encode(e).Key}, t.conn.SetDeleteElements); err != nil {
			return err
		}
	}
	if err := t.drain(t.conn.SetDeleteElements); err != nil {
		return err
	}
	known := len(t.sizes)
	if err := t.add(added); err != nil {
		return err
	}
	emptied := slices.ContainsFunc(removed, func(e host.Element) bool { return t.sizes[e.Set] == 0 })
	return t.commit(emptied || len(t.sizes) > known)
}

func (t *Table) add(elements []host.Element) error {
	for _, e := range elements {
		if _, exists := t.sizes[e.Set]; !exists {
			if err := t.addSet(e.Set); err != nil {
				return err
			}
		}
		t.sizes[e.Set]++
		if err := t.queue(e.Set, encode(e), t.conn.SetAddElements); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) addSet(s host.Set) error {
	if pins, needed := pinsFor(s); needed {
		if err := t.conn.AddSet(declare(pins), nil); err != nil {
			return err
		}
	}
	return t.conn.AddSet(declare(s), nil)
}

// operation adds or deletes elements.
type operation func(*nftables.Set, []nftables.SetElement) error

func (t *Table) queue(s host.Set, e nftables.SetElement, do operation) error {
	t.queued[s] = append(t.queued[s], e)
	if len(t.queued[s]) < elementsPerMessage {
		return nil
	}
	defer delete(t.queued, s)
	return do(declare(s), t.queued[s])
}

func (t *Table) drain(do operation) error {
	defer clear(t.queued)
	for s, elements := range t.queued {
		if err := do(declare(s), elements); err != nil {
			return err
		}
	}
	return nil
}

// copyPins carries the clients' pins over to a new table.
func (t *Table) copyPins() error {
	for s := range t.sizes {
		pins, needed := pinsFor(s)
		if !needed {
			continue
		}
		// If the old table lacks the map, there is nothing to keep.
		old, _ := new(nftables.Conn).GetSetElements(declare(pins))
		for _, e := range old {
			if _, valid := decode(pins, e); !valid || e.Expires < time.Millisecond {
				continue
			}
			if err := t.queue(pins, nftables.SetElement{Key: e.Key, Val: e.Val, Timeout: e.Expires}, t.conn.SetAddElements); err != nil {
				return err
			}
		}
	}
	return nil
}

// commit sends the transaction. setsChanged means that a Set is new or has become empty.
func (t *Table) commit(setsChanged bool) error {
	if err := t.drain(t.conn.SetAddElements); err != nil {
		return err
	}
	if setsChanged {
		t.followSets()
	}
	if err := t.socket.SetDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	if err := t.conn.Flush(); err != nil {
		return fmt.Errorf("write the nftables table %s: %w", TableName, err)
	}
	return nil
}

// followSets gives the chains the rules for the Sets that have elements, and deletes the other Sets.
func (t *Table) followSets() {
	var used, empty []host.Set
	for s, size := range t.sizes {
		sets := []host.Set{s}
		if pins, needed := pinsFor(s); needed {
			sets = append(sets, pins)
		}
		if size > 0 {
			used = append(used, sets...)
			continue
		}
		empty = append(empty, sets...)
		delete(t.sizes, s)
	}
	t.writeChains(chainsFor(used))
	for _, s := range empty {
		t.conn.DelSet(declare(s))
	}
}

// writeChains rewrites the chains that differ. A chain must exist before a rule names it, and go only after that rule.
func (t *Table) writeChains(next map[string][]rule) {
	var changed []string
	for _, name := range slices.Sorted(maps.Keys(next)) {
		rules, exists := t.chains[name]
		if !exists {
			t.conn.AddChain(declareChain(name))
		}
		if !reflect.DeepEqual(rules, next[name]) {
			changed = append(changed, name)
		}
	}
	for name, rules := range t.chains {
		if !reflect.DeepEqual(rules, next[name]) {
			t.conn.FlushChain(declareChain(name))
		}
	}
	for _, name := range changed {
		for _, r := range next[name] {
			t.conn.AddRule(&nftables.Rule{Table: ourTable(), Chain: declareChain(name), Exprs: r})
		}
	}
	for name := range t.chains {
		if _, stays := next[name]; !stays {
			t.conn.DelChain(declareChain(name))
		}
	}
	t.chains = next
}
