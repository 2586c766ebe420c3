package cluster

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Weight is a backend's weight, if it was Given one.
type Weight struct {
	Value uint8
	Given bool
}

// Weights is the value of apis.AnnotationWeights.
type Weights struct {
	byIP   map[netip.Addr]Weight
	byVM   map[string]Weight
	others Weight
}

var aroundEquals = regexp.MustCompile(`\s*=\s*`)

// ParseWeights reads a list such as "10.0.0.5=1, vm/canary=0, *=9". Commas or white space come between its items.
func ParseWeights(annotations map[string]string) (Weights, error) {
	text := annotations[apis.AnnotationWeights]
	if text == "" {
		return Weights{}, nil
	}
	w := Weights{byIP: map[netip.Addr]Weight{}, byVM: map[string]Weight{}}
	for item := range strings.FieldsSeq(strings.ReplaceAll(aroundEquals.ReplaceAllString(text, "="), ",", " ")) {
		if err := w.read(item); err != nil {
			return Weights{}, fmt.Errorf("annotation %s: %w", apis.AnnotationWeights, err)
		}
	}
	return w, nil
}

func (w *Weights) read(item string) error {
	name, number, _ := strings.Cut(item, "=")
	value, err := strconv.ParseUint(number, 10, 8)
	if err != nil || value > lb.MaxWeight {
		return fmt.Errorf("%.100q does not end in = and a whole number from 0 to %d", item, lb.MaxWeight)
	}
	var earlier Weight
	weight := Weight{Value: uint8(value), Given: true}
	ip, ipErr := lb.ParseIP(name)
	vm, isVM := strings.CutPrefix(strings.ToLower(name), "vm/")
	switch {
	case name == "*":
		earlier, w.others = w.others, weight
	case isVM && vm != "" && isName(vm):
		earlier, w.byVM[vm] = w.byVM[vm], weight
	case ipErr == nil:
		earlier, w.byIP[ip] = w.byIP[ip], weight
	default:
		return fmt.Errorf("%.100q is not an IP address, vm/NAME or *", name)
	}
	if earlier.Given && earlier != weight {
		return fmt.Errorf("%s has two weights", name)
	}
	return nil
}

// Of returns the weight of an address, failing that of the VM that has it, and failing that of all others. port may be nil.
func (w Weights) Of(ip netip.Addr, port *SwitchPort) Weight {
	var ofVM Weight
	if port != nil && port.VM {
		ofVM = w.byVM[port.Pod]
	}
	return cmp.Or(w.byIP[ip], ofVM, w.others)
}
