package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
)

const settleTimeout = 10 * time.Second

// ovnCleanup is cleanup's work in the northbound database.
type ovnCleanup struct {
	*snapshot
	// spared are the rows of a newer format. They keep their groups, and the variables and ACLs that they may need.
	spared []*ovn.Row
}

func (s *snapshot) newOVNCleanup() *ovnCleanup { return &ovnCleanup{s, s.newerRows()} }

func (w *ovnCleanup) sparedNames() []string {
	var names []string
	for _, row := range w.spared {
		names = append(names, row.Name)
	}
	return names
}

// ownersToDelete returns the owners whose rows and variables go. The cluster's come last, since keyed rows need them.
func (w *ovnCleanup) ownersToDelete() []lb.Owner {
	owners := w.owners()
	if !slices.ContainsFunc(w.spared, (*ovn.Row).IsTemplate) {
		owners = append(owners, ovn.ClusterOwner())
	}
	return slices.DeleteFunc(owners, func(owner lb.Owner) bool {
		stored := w.mirror.Stored(owner)
		return len(stored.Rows)+len(stored.Variables) == 0 || w.mirror.Served(owner).NewerFormat != ""
	})
}

func (w *ovnCleanup) sparesGroup(name string) bool {
	return slices.ContainsFunc(w.spared, func(row *ovn.Row) bool { return row.Group == name })
}

func (w *ovnCleanup) groupsToDelete() []string {
	return slices.DeleteFunc(w.mirror.Groups(), w.sparesGroup)
}

// detachments remove our groups and ACLs, and the empty template rows of the chassis that spare does not name.
func (w *ovnCleanup) detachments(spare func(chassis string) bool) []northbound.Change {
	keep := ovn.Attachments{VPCs: map[string]string{}, Probed: map[string]bool{}, Spare: spare}
	for name, groups := range w.mirror.Switches() {
		if at := slices.IndexFunc(groups, w.sparesGroup); at >= 0 {
			keep.VPCs[name] = strings.TrimPrefix(groups[at], ovn.GroupName(""))
		}
	}
	for _, subnet := range ovn.ProbeSubnets(w.spared) {
		keep.Probed[subnet] = true
	}
	changes := w.mirror.DiffSwitches(keep)
	for i := range changes {
		changes[i].ACLs = slices.DeleteFunc(changes[i].ACLs, func(acl northbound.ACLChange) bool { return acl.Add })
	}
	return slices.DeleteFunc(changes, func(change northbound.Change) bool { return change.Empty() })
}

func noChassis(string) bool { return false }

// lines says what run will do.
func (w *ovnCleanup) lines() []string {
	var lines []string
	empties := false
	for _, owner := range w.ownersToDelete() {
		stored := w.mirror.Stored(owner)
		for _, row := range stored.Rows {
			lines = append(lines, "delete row "+row.Name)
		}
		if len(stored.Variables) > 0 {
			empties = true
			lines = append(lines, fmt.Sprintf("delete %s of %s", count(len(stored.Variables), "template variable"), doctor.NameOf(owner)))
		}
	}
	for _, change := range w.detachments(noChassis) {
		lines = slices.Concat(lines, texts(change.Links), texts(change.ACLs))
		for _, chassis := range change.DropChassis {
			lines = append(lines, "delete the empty template row of chassis "+chassis)
		}
	}
	if empties {
		lines = append(lines, "delete the template rows that ovnlb made and that this leaves empty")
	}
	for _, group := range w.groupsToDelete() {
		lines = append(lines, "delete group "+group)
	}
	if w.mirror.Token() != "" {
		lines = append(lines, "delete "+northbound.KeyLeader+" from NB_Global")
	}
	return lines
}

// run writes under the same fence as a controller, so it stops if one starts meanwhile.
func (w *ovnCleanup) run(ctx context.Context) error {
	err := w.session.Fence(ctx, "kubectl-ovnlb", func(context.Context) error { return nil })
	if err != nil {
		return err
	}
	const batch = 500
	for owners := range slices.Chunk(w.ownersToDelete(), batch) {
		var changes []northbound.Change
		for _, owner := range owners {
			changes = append(changes, w.mirror.Diff(owner, &ovn.Plan{}))
		}
		err = w.session.Commit(ctx, changes)
		if err != nil {
			return err
		}
	}
	// A group that held someone else's row is empty only after the first round.
	for range 2 {
		err = w.detach(ctx, everyChassis)
		if err != nil {
			return err
		}
	}
	err = w.dropTemplateRows(ctx)
	if err != nil {
		return err
	}
	if len(w.ownersToDelete())+len(w.groupsToDelete()) > 0 {
		return errors.New("something else is writing ovnlb's rows")
	}
	return w.session.Release(ctx)
}

// dropTemplateRows waits for every chassis first. An ovn-controller whose
// template row is deleted before it has seen it empty aborts when a new one comes.
func (w *ovnCleanup) dropTemplateRows(ctx context.Context) error {
	if len(w.detachments(noChassis)) == 0 {
		return nil
	}
	settled, err := w.session.Settle(ctx, settleTimeout)
	if err != nil {
		return err
	}
	if !settled {
		w.finder.Notef("the empty template rows stay, because a chassis did not catch up in %s; they do no harm, and running this again removes them",
			settleTimeout)
		return nil
	}
	return w.detach(ctx, noChassis)
}

func (w *ovnCleanup) detach(ctx context.Context, spare func(chassis string) bool) error {
	for _, change := range w.detachments(spare) {
		err := w.session.Commit(ctx, []northbound.Change{change})
		if err != nil {
			return err
		}
	}
	return nil
}
