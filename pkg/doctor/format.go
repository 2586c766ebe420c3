package doctor

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// NewerFormats builds Facts.Newer: the row format of each owner whose rows a later release wrote.
func NewerFormats(owners []lb.Owner, served func(lb.Owner) lb.Served) map[lb.Owner]string {
	formats := map[lb.Owner]string{}
	for _, owner := range owners {
		if format := served(owner).NewerFormat; format != "" {
			formats[owner] = format
		}
	}
	return formats
}

// NameOf names an owner in a message. The owner of the shared rows and variables is called "the cluster".
func NameOf(owner lb.Owner) string {
	if owner == ovn.ClusterOwner() {
		return "the cluster"
	}
	return owner.String()
}

// rowFormat also checks the foreign rows, since a row with an unknown kind of owner counts as foreign.
func (e *examiner) rowFormat() {
	names := map[string][]string{}
	for owner, format := range e.Newer {
		names[format] = append(names[format], NameOf(owner))
	}
	for _, row := range e.Foreign {
		if format := row.NewerFormat(); format != "" {
			names[format] = append(names[format], cmp.Or(row.ExternalIDs[ovn.KeyOwner], row.Name))
		}
	}
	severity, fix := Advise(lb.NewerFormat)
	for _, format := range slices.Sorted(maps.Keys(names)) {
		e.add(RowFormat, severity, fix, "a later release of ovnlb wrote rows of format %.16s, which are left alone and do not follow the cluster: those of %s",
			format, Some(names[format]))
	}
}
