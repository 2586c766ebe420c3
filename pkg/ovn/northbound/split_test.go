package northbound

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// newLists changes a row, and a list of the given size for each of ten ports on each chassis.
func newLists(chassis, bytes int) Change {
	c := Change{Rows: []RowChange{{Before: &ovn.Row{}, After: &ovn.Row{}}}}
	for i := range chassis {
		for port := range 10 {
			variable := ovn.Variable{Chassis: fmt.Sprint("chassis-", i), Name: fmt.Sprint("port-", port)}
			c.Variables = append(c.Variables, VariableChange{Variable: variable, Before: "old", After: strings.Repeat("x", bytes)})
		}
	}
	return c
}

func TestOneNodesListsChangeWithTheRowsHoweverLarge(t *testing.T) {
	g := NewWithT(t)
	c := newLists(1, maxVariableBytes)
	g.Expect(c.Split(&ovn.Plan{})).To(BeFalse())
	g.Expect(c.Rows).To(HaveLen(1))
	g.Expect(len(c.Variables)).To(Equal(10))
}

func TestTheListsOfManyNodesGoAheadInWholeChassis(t *testing.T) {
	g := NewWithT(t)
	c := newLists(9, maxVariableBytes/25)
	g.Expect(c.Split(&ovn.Plan{})).To(BeTrue())
	g.Expect(c.Rows).To(BeEmpty())
	var chassis []string
	for _, v := range c.Variables {
		chassis = append(chassis, v.Chassis)
	}
	g.Expect(chassis).To(HaveLen(30))
	g.Expect(slices.Compact(chassis)).To(Equal([]string{"chassis-0", "chassis-1", "chassis-2"}))
}
