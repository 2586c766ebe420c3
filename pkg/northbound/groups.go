package northbound

import (
	"maps"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/plan"
)

// Groups returns the names of our groups, sorted.
func (m *Mirror) Groups() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.groupNamed)), func(name string) bool { return !plan.IsGroup(name) })
}
