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
	// preserved are the rows of a newer format. Their groups stay too, as do the variables and ACLs they may need.
	preserved []*ovn.Row
}

func (s *snapshot) newOVNCleanup() *ovnCleanup { return &ovnCleanup{s, s.newerRows()} }

func (c *ovnCleanup) preservedNames() []string {
	var names []string
	for _, row := range c.preserved {
		names = append(names, row.Name)
	}
	return names
}

// ownersToDelete returns the owners to remove. ClusterOwner comes last, since keyed rows need its variables.
func (c *ovnCleanup) ownersToDelete() []lb.Owner {
	owners := c.owners()
	if !slices.ContainsFunc(c.preserved, (*ovn.Row).IsTemplate) {
		owners = append(owners, ovn.ClusterOwner())
	}
	return slices.DeleteFunc(owners, func(owner lb.Owner) bool {
		stored := c.mirror.Stored(owner)
		return len(stored.Rows)+len(stored.Variables)+len(stored.ACLs) == 0 || c.mirror.Served(owner).NewerFormat != ""
	})
}

func (c *ovnCleanup) preservesGroup(name string) bool {
	return slices.ContainsFunc(c.preserved, func(row *ovn.Row) bool { return row.Group == name })
}

func (c *ovnCleanup) groupsToDelete() []string {
	return slices.DeleteFunc(c.mirror.Groups(), c.preservesGroup)
}

// detachments remove our groups and ACLs, and the empty template row of each chassis for which keepRow is false.
func (c *ovnCleanup) detachments(keepRow func(chassis string) bool) []northbound.Change {
	keep := ovn.Attachments{VPCs: map[string]string{}, Gateways: map[string]string{}, Spare: keepRow}
	for name, groups := range c.mirror.Switches() {
		if at := slices.IndexFunc(groups, c.preservesGroup); at >= 0 {
			keep.VPCs[name] = strings.TrimPrefix(groups[at], ovn.GroupName(""))
		}
	}
	changes := c.mirror.DiffSwitches(keep)
	return slices.DeleteFunc(changes, func(change northbound.Change) bool { return change.Empty() })
}

func noChassis(string) bool { return false }

// lines describes the changes that run will make.
func (c *ovnCleanup) lines() []string {
	var lines []string
	empties := false
	for _, owner := range c.ownersToDelete() {
		stored := c.mirror.Stored(owner)
		for _, row := range stored.Rows {
			lines = append(lines, "delete row "+row.Name)
		}
		if len(stored.ACLs) > 0 {
			lines = append(lines, fmt.Sprintf("delete %s of %s", count(len(stored.ACLs), "ACL"), doctor.NameOf(owner)))
		}
		if len(stored.Variables) > 0 {
			empties = true
			lines = append(lines, fmt.Sprintf("delete %s of %s", count(len(stored.Variables), "template variable"), doctor.NameOf(owner)))
		}
	}
	for _, change := range c.detachments(noChassis) {
		lines = slices.Concat(lines, texts(change.Links), texts(change.ACLs), texts(change.Ports))
		for _, chassis := range change.DropChassis {
			lines = append(lines, "delete the empty template row of chassis "+chassis)
		}
	}
	if empties {
		lines = append(lines, "delete the template rows that ovnlb made and that this leaves empty")
	}
	for _, group := range c.groupsToDelete() {
		lines = append(lines, "delete group "+group)
	}
	if c.mirror.Token() != "" {
		lines = append(lines, "delete "+northbound.KeyLeader+" from NB_Global")
	}
	return lines
}

// run writes under the same fencing token as a controller, so it fails if a controller starts during the cleanup.
func (c *ovnCleanup) run(ctx context.Context) error {
	err := c.session.Fence(ctx, "kubectl-ovnlb", func(context.Context) error { return nil })
	if err != nil {
		return err
	}
	const batch = 500
	for owners := range slices.Chunk(c.ownersToDelete(), batch) {
		var changes []northbound.Change
		for _, owner := range owners {
			changes = append(changes, c.mirror.Diff(owner, &ovn.Plan{}))
		}
		err = c.session.Commit(ctx, changes)
		if err != nil {
			return err
		}
	}
	// A group that holds someone else's row is empty only after the first pass, so the second deletes it.
	for range 2 {
		err = c.detach(ctx, everyChassis)
		if err != nil {
			return err
		}
	}
	err = c.dropTemplateRows(ctx)
	if err != nil {
		return err
	}
	if len(c.ownersToDelete())+len(c.groupsToDelete()) > 0 {
		return errors.New("something else is writing ovnlb's rows")
	}
	return c.session.Release(ctx)
}

// dropTemplateRows first waits for every chassis to catch up. If an ovn-controller's template
// row is deleted before it has seen the row empty, it aborts when it gets a new one.
func (c *ovnCleanup) dropTemplateRows(ctx context.Context) error {
	if len(c.detachments(noChassis)) == 0 {
		return nil
	}
	settled, err := c.session.Settle(ctx, settleTimeout)
	if err != nil {
		return err
	}
	if !settled {
		c.finder.Notef("the empty template rows stay, because a chassis did not catch up in %s; they do no harm, and running this again removes them",
			settleTimeout)
		return nil
	}
	return c.detach(ctx, noChassis)
}

func (c *ovnCleanup) detach(ctx context.Context, keepRow func(chassis string) bool) error {
	for _, change := range c.detachments(keepRow) {
		err := c.session.Commit(ctx, []northbound.Change{change})
		if err != nil {
			return err
		}
	}
	return nil
}
