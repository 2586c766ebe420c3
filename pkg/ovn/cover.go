package ovn

import (
	"slices"
	"sort"
	"strconv"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// hashDepth is how many leading bits of its hash a site has variables for. Sites
// that share all of them are told apart by their names.
const hashDepth = 12

// hashVariable names the variable of all sites whose hashes begin as this one does.
func hashVariable(hash uint32, bits int) string {
	// The leading one keeps the zeros that follow it, and is cut off again.
	digits := strconv.FormatUint(1<<bits|uint64(hash)>>(32-bits), 2)
	return markerVariable(letterHash, digits[1:])
}

// cover returns suffixes of keys, such that exactly one expands on each of sites
// and none on the exceptions. Both are in the Topology's order, and sites includes
// the exceptions. OVN cannot ask that a variable be absent, so "all other nodes" is
// spelled as the ranges of hashes that hold no exception.
func cover(members, exceptions []lb.Chassis) []string {
	return appendCover(nil, members, exceptions, 0)
}

func appendCover(suffixes []string, members, exceptions []lb.Chassis, bits int) []string {
	switch {
	case len(members) == len(exceptions):
		return suffixes
	case len(exceptions) == 0 && bits == 0:
		return append(suffixes, "")
	case len(exceptions) == 0:
		return append(suffixes, "^"+hashVariable(members[0].Hash, bits))
	case bits == hashDepth:
		for _, chassis := range members {
			if !slices.Contains(exceptions, chassis) {
				suffixes = append(suffixes, "^"+markerVariable(letterNode, chassis.Name))
			}
		}
		return suffixes
	}
	split, exceptionSplit := firstWithBit(members, bits), firstWithBit(exceptions, bits)
	suffixes = appendCover(suffixes, members[:split], exceptions[:exceptionSplit], bits+1)
	return appendCover(suffixes, members[split:], exceptions[exceptionSplit:], bits+1)
}

// firstWithBit returns where a bit turns from zero to one, in sites that agree on all bits before it.
func firstWithBit(members []lb.Chassis, bit int) int {
	return sort.Search(len(members), func(i int) bool { return members[i].Hash<<bit>>31 == 1 })
}
