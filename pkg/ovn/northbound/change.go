package northbound

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// Change is a difference that commits as a whole.
type Change struct {
	// Owner is zero for a change to the attachments.
	Owner     lb.Owner
	Rows      []RowChange
	Variables []VariableChange
	Links     []Link
	// DropGroup names a group that is no longer needed.
	DropGroup string
	// DropChassis names empty Chassis_Template_Var rows that we created, and whose node has gone.
	DropChassis []string
	ACLs        []ACLChange
	Ports       []PortChange
	// BumpNbCfg increments nb_cfg, so that Touched.Compiled shows when northd has processed the change.
	BumpNbCfg bool
}

// RowChange inserts a row (Before is nil), deletes it (After is nil) or updates it.
type RowChange struct {
	Before, After *ovn.Row
	id            uuid
}

// Link attaches or detaches: a row and a group, a switch or a router; or a group and a switch.
type Link struct {
	Attach                     bool
	Row, Group, Switch, Router string
	// attachmentID is the switch's or the router's.
	rowID, attachmentID uuid
}

func (l Link) String() string {
	what, where := "row "+l.Row, "switch "+l.Switch
	if l.rowID == (uuid{}) {
		what = "group " + l.Group
	} else if l.Group != "" {
		where = "group " + l.Group
	} else if l.Router != "" {
		where = "router " + l.Router
	}
	if l.Attach {
		return "attach " + what + " to " + where
	}
	return "detach " + what + " from " + where
}

// Empty reports whether there is nothing to write.
func (c *Change) Empty() bool {
	return len(c.Rows)+len(c.Variables)+len(c.Links)+len(c.DropChassis)+len(c.ACLs)+len(c.Ports) == 0 && c.DropGroup == ""
}

// Recomputes reports whether the change makes northd recompute everything.
func (c *Change) Recomputes() bool {
	checked := func(r RowChange) bool { return r.Before != nil && r.Before.HasChecks }
	return len(c.Variables) > 0 || slices.ContainsFunc(c.Rows, checked)
}

// Size estimates the bytes that the change takes in a transaction.
func (c *Change) Size() int {
	size := 0
	for _, r := range c.Rows {
		size += 400
		if r.After != nil {
			size += 80 * len(r.After.Mappings)
			for vip, backends := range r.After.VIPs {
				size += len(vip) + len(backends)
			}
		}
	}
	for _, a := range c.ACLs {
		if a.insert {
			size += len(a.Match)
		}
	}
	for _, v := range c.Variables {
		size += v.size()
	}
	return size
}

// Summary says in a few words what the change does.
func (c *Change) Summary() string {
	const most = 8
	var parts []string
	for _, r := range c.Rows {
		switch {
		case r.Before == nil:
			parts = append(parts, "add "+r.After.Name)
		case r.After == nil:
			parts = append(parts, "delete "+r.Before.Name)
		default:
			parts = append(parts, "set "+strings.Join(ovn.ChangedColumns(r.Before, r.After), "+")+" of "+r.After.Name)
		}
	}
	for _, l := range c.Links {
		if !slices.ContainsFunc(c.Rows, func(r RowChange) bool { return r.Before == nil && r.id == l.rowID }) {
			parts = append(parts, l.String())
		}
	}
	for _, a := range c.ACLs {
		parts = append(parts, a.String())
	}
	for _, p := range c.Ports {
		parts = append(parts, p.String())
	}
	if len(parts) > most {
		parts = append(parts[:most], fmt.Sprintf("%d more", len(parts)-most))
	}
	if len(c.Variables) > 0 {
		parts = append(parts, fmt.Sprintf("write %d template variables", len(c.Variables)))
	}
	if c.DropGroup != "" {
		parts = append(parts, "delete group "+c.DropGroup)
	}
	if len(c.DropChassis) > 0 {
		parts = append(parts, fmt.Sprintf("delete %d empty template rows", len(c.DropChassis)))
	}
	return strings.Join(parts, ", ")
}

// hasNUL looks at the names that come from objects. All other text is made of parsed values.
func (c Change) hasNUL() bool {
	names := make([]string, 0, 16)
	for _, r := range c.Rows {
		if r.After != nil {
			names = append(names, r.After.Name)
			names = slices.AppendSeq(names, maps.Values(r.After.ExternalIDs))
			names = slices.AppendSeq(names, maps.Values(r.After.Mappings))
		}
	}
	for _, l := range c.Links {
		names = append(names, l.Group)
	}
	for _, v := range c.Variables {
		names = append(names, v.Chassis)
	}
	return slices.ContainsFunc(names, func(name string) bool { return strings.ContainsRune(name, 0) })
}
