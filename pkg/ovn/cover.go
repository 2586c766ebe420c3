package ovn

import (
	"slices"
	"sort"
	"strconv"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// hashDepth is how many leading bits of its hash a chassis has variables for. Chassis that share all of those bits
// are selected by node name.
const hashDepth = 12

// hashVariable names the variable of all chassis whose hashes begin as this one does.
func hashVariable(hash uint32, bits int) string {
	// A leading 1 bit preserves the zeros that follow it, and is cut off again.
	digits := strconv.FormatUint(1<<bits|uint64(hash)>>(32-bits), 2)
	return markerVariable(letterHash, digits[1:])
}

// cover returns key suffixes such that none expands on the exceptions, and exactly one on every other chassis of all.
// Both lists are in the Topology's order, and all includes the exceptions. OVN cannot require that a variable be
// absent, so "all other nodes" is spelled as the ranges of hashes that hold no exception.
func cover(all, exceptions []lb.Chassis) []string {
	return appendCover(nil, all, exceptions, 0)
}

func appendCover(suffixes []string, all, exceptions []lb.Chassis, bits int) []string {
	switch {
	case len(all) == len(exceptions):
		return suffixes
	case len(exceptions) == 0 && bits == 0:
		return append(suffixes, "")
	case len(exceptions) == 0:
		return append(suffixes, "^"+hashVariable(all[0].Hash, bits))
	case bits == hashDepth:
		for _, chassis := range all {
			if !slices.Contains(exceptions, chassis) {
				suffixes = append(suffixes, "^"+markerVariable(letterNode, chassis.Name))
			}
		}
		return suffixes
	}
	split, exceptionSplit := firstWithBit(all, bits), firstWithBit(exceptions, bits)
	suffixes = appendCover(suffixes, all[:split], exceptions[:exceptionSplit], bits+1)
	return appendCover(suffixes, all[split:], exceptions[exceptionSplit:], bits+1)
}

// firstWithBit returns where a bit turns from zero to one, in chassis that agree on all bits before it.
func firstWithBit(all []lb.Chassis, bit int) int {
	return sort.Search(len(all), func(i int) bool { return all[i].Hash<<bit>>31 == 1 })
}
