package ovn

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// The name of a row that is on switches, and not in its VPC's group, ends with one of these and a name.
const (
	// onlySwitch is for a row on that switch alone.
	onlySwitch = "@"
	// exceptSwitch is for a row on the VPC's other switches.
	exceptSwitch = "!"
	// someSwitches is for any other list of switches.
	someSwitches = "+"

	scopeMarks = onlySwitch + exceptSwitch + someSwitches
)

// scope is the switches that a row is for. The zero value is the VPC's group.
type scope struct {
	// suffix ends the row's name.
	suffix   string
	only     string
	switches []string
}

func onlyOn(name string) scope { return scope{suffix: onlySwitch + name, only: name} }

func beside(steering *lb.Steering) scope {
	return scope{suffix: exceptSwitch + steering.Subnet, switches: steering.OtherSwitches}
}

// scopeOf returns the switches of a Frontend's own VPC that balance it.
func scopeOf(f *lb.Frontend) scope {
	if !isRestricted(f) {
		return scope{}
	}
	// A new switch gets the group by itself. This row comes in the same transaction as the ACLs with the ranges.
	return scope{suffix: someSwitches + f.Steering.Subnet, switches: switchesOf(f.Steering)}
}

func extraScopeOf(f *lb.Frontend) scope {
	return scope{suffix: someSwitches + digest(f.ExtraSwitches), switches: f.ExtraSwitches}
}

func digest(names []string) string {
	return fmt.Sprintf("%.4x", sha256.Sum256([]byte(strings.Join(names, ","))))
}

// BelongsOn reports whether a row's name says that it may belong on a switch.
func BelongsOn(rowName, switchName string) bool {
	return strings.HasSuffix(rowName, onlySwitch+switchName) || strings.ContainsAny(rowName, exceptSwitch+someSwitches)
}

// SetSwitches records the switches that hold a stored row, in the field that its name calls for.
func (r *Row) SetSwitches(names []string) {
	slices.Sort(names)
	switch {
	case len(names) == 0:
	case strings.ContainsAny(r.Name, exceptSwitch+someSwitches):
		r.Switches = names
	default:
		r.Switch = names[len(names)-1]
	}
}

// AvoidsOwnSubnet reports whether the row is for all of a VPC's switches but that of its VIP.
func (r *Row) AvoidsOwnSubnet() bool { return strings.Contains(r.Name, exceptSwitch) }
