// Package sim is the controller's writer without its goroutines, its clock and its
// databases. It decides only the owners that a source.Impact or a plan.Shift names,
// so an owner that those forget keeps stale rows, as it would in a cluster.
package sim

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/decide"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/source"
)

// maxDecisions is how often one Sync may decide one owner before the rows count as never settling.
const maxDecisions = 50

// Writer keeps a Database as the objects want it.
type Writer struct {
	Cluster  *source.Cluster
	Database *decide.Memory
	// Decisions holds the last Decision for each owner.
	Decisions map[lb.Owner]decide.Decision
	// Batch is how many owners are decided before any of them is written.
	Batch int
	// Decided, if it is set, sees every Decision before it is written.
	Decided func(*decide.Decision)

	options   plan.Options
	observed  lb.Observed
	abilities plan.Abilities
	records   *decide.Records
	impact    source.Impact
	queue     []lb.Owner
	// held holds the owners that have their Meanwhile plan, and released those whose turn has come.
	held, released map[lb.Owner]bool
}

// New returns a Writer with no objects and an empty Database.
func New(objects object.Options, rows plan.Options) *Writer {
	w := &Writer{Cluster: source.NewCluster(objects), Database: &decide.Memory{}, Batch: 1, options: rows}
	w.Restart(nil)
	return w
}

// Restart forgets all but the Database and what OVN shows, and lists objects anew.
func (w *Writer) Restart(objects []object.Object) {
	w.Cluster = source.NewCluster(w.Cluster.Options())
	for _, o := range objects {
		w.Cluster.Put(o, nil)
	}
	w.Decisions, w.records = map[lb.Owner]decide.Decision{}, &decide.Records{}
	w.held, w.released = map[lb.Owner]bool{}, map[lb.Owner]bool{}
	w.checkAll()
}

// Wipe empties the Database under the running Writer.
func (w *Writer) Wipe() {
	w.Database = &decide.Memory{}
	w.checkAll()
}

func (w *Writer) checkAll() {
	w.impact.Everything = true
	w.enqueue(sorted(slices.AppendSeq(w.Database.Owners(), maps.Keys(w.Decisions)))...)
}

// Put adds or replaces an object.
func (w *Writer) Put(o object.Object) { w.Cluster.Put(o, &w.impact) }

// Delete removes an object.
func (w *Writer) Delete(o object.Object) { w.Cluster.Delete(o.Kind(), o.Key(), &w.impact) }

// Observe takes in what the southbound database says now. The caller must not change its maps afterwards.
func (w *Writer) Observe(observed lb.Observed, abilities plan.Abilities) {
	if abilities != w.abilities || observed.State != w.observed.State {
		w.impact.NodesChanged = true
	}
	var ports []string
	for _, side := range []lb.Observed{w.observed, observed} {
		for port := range side.Bindings {
			if w.observed.Binding(port) != observed.Binding(port) {
				ports = append(ports, port)
			}
		}
		for target := range side.Results {
			if w.observed.Result(target) != observed.Result(target) {
				ports = append(ports, target.Port)
			}
		}
	}
	slices.Sort(ports)
	for _, port := range slices.Compact(ports) {
		w.Cluster.AffectPort(port, &w.impact)
	}
	w.observed, w.abilities = observed, abilities
}

// World returns what the next Decision would depend on.
func (w *Writer) World() decide.World {
	return decide.World{Read: decide.Unlocked(w.Cluster), Database: w.recall(), Observations: w.observed, Abilities: w.abilities, Options: w.options}
}

func (w *Writer) recall() decide.Recall {
	return decide.Recall{Database: w.Database, Records: w.records}
}

// Owners returns, sorted, every owner that exists or has something stored.
func (w *Writer) Owners() []lb.Owner {
	return sorted(slices.AppendSeq(w.Database.Owners(), w.Cluster.Owners()))
}

// Held reports whether an owner has its Meanwhile plan, and waits for Turn.
func (w *Writer) Held(owner lb.Owner) bool { return w.held[owner] }

// Sync writes all that does not have to wait for Turn.
func (w *Writer) Sync() error {
	impact := w.impact
	w.impact = source.Impact{}
	if impact.Everything || impact.NodesChanged {
		w.enqueue(plan.ClusterOwner())
	}
	// An Impact's order follows maps in places, and a failure must be repeatable.
	w.enqueue(sorted(impact.Owners)...)
	if impact.NodesChanged {
		w.enqueue(sorted(w.Cluster.NodeDependent())...)
	}
	if impact.Everything {
		w.enqueue(sorted(slices.Collect(w.Cluster.Owners()))...)
	}
	counts := map[lb.Owner]int{}
	for len(w.queue) > 0 {
		size := min(w.Batch, len(w.queue))
		batch := w.queue[:size]
		w.queue = w.queue[size:]
		for _, owner := range batch {
			counts[owner]++
			if counts[owner] > maxDecisions {
				return fmt.Errorf("the rows of %s never settle", owner)
			}
			w.decide(owner)
		}
		for _, owner := range batch {
			w.write(owner)
		}
	}
	return nil
}

// Turn is the pacer's turn: it syncs, and then writes what has waited, until nothing does.
func (w *Writer) Turn() error {
	for range maxDecisions {
		err := w.Sync()
		if err != nil || len(w.held) == 0 {
			return err
		}
		w.released = maps.Clone(w.held)
		w.enqueue(sorted(slices.Collect(maps.Keys(w.held)))...)
	}
	return fmt.Errorf("some owners wait after every turn: %v", w.held)
}

func (w *Writer) decide(owner lb.Owner) {
	d := w.World().Decide(owner)
	moved := w.recall().Note(&d)
	if moved {
		w.enqueueRivals(owner)
	}
	w.Decisions[owner] = d
	if w.Decided != nil {
		w.Decided(&d)
	}
}

func (w *Writer) write(owner lb.Owner) {
	d := w.Decisions[owner]
	want := &d.Plan
	delete(w.held, owner)
	if d.Meanwhile != nil && !w.released[owner] {
		want, w.held[owner] = d.Meanwhile, true
	}
	delete(w.released, owner)
	shift := w.Database.Apply(owner, want)
	if Same(d.Stored, w.Database.Stored(owner)) {
		return
	}
	// The controller hears of its own write, and checks the owner once more.
	w.enqueue(owner)
	w.enqueue(shift.Rivals...)
	var claimants source.Impact
	for _, address := range shift.Released {
		w.Cluster.AffectClaimsOn(address, &claimants)
	}
	w.enqueue(claimants.Owners...)
	w.enqueueRivals(shift.Moved...)
}

func (w *Writer) enqueueRivals(moved ...lb.Owner) {
	for _, owner := range moved {
		var impact source.Impact
		w.Cluster.AffectOwner(owner, &impact)
		w.enqueue(slices.DeleteFunc(impact.Owners, func(other lb.Owner) bool { return other == owner })...)
	}
}

func (w *Writer) enqueue(owners ...lb.Owner) {
	for _, owner := range owners {
		if !slices.Contains(w.queue, owner) {
			w.queue = append(w.queue, owner)
		}
	}
}

// Same reports whether two Plans have the same rows and variables.
func Same(a, b plan.Plan) bool {
	return maps.Equal(a.Variables, b.Variables) && slices.EqualFunc(a.Rows, b.Rows, func(x, y *plan.Row) bool {
		sameHolders := x.Group == y.Group && x.Switch == y.Switch && x.Router == y.Router && slices.Equal(x.Switches, y.Switches)
		return x.Name == y.Name && sameHolders && len(plan.ChangedColumns(x, y)) == 0
	})
}

func sorted(owners []lb.Owner) []lb.Owner {
	slices.SortFunc(owners, lb.Owner.Compare)
	return slices.Compact(owners)
}
