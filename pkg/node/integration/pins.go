package integration

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/node/openflow"
)

// maxLostPins bounds the memory of Pins, at about 20 MiB.
const maxLostPins = 100_000

// Pins saves the learned flows that keep clients on their backends, when ovn-controller wipes the bridge at its start.
//
// A pin has the cookie of the flow that learned it, which stands for one backend of one address. So a deleted pin is
// put back only if a flow with its cookie returns, which that of a backend that has left never does.
// The zero value is ready to use.
type Pins struct {
	// lost and older hold the commands that would restore pins, by cookie.
	lost, older map[uint64][]string
	count       int
	due         []string
	// wasDue means that due was not empty at the last call of Age.
	wasDue bool
}

// Note takes the changes to the bridge in their order, and reports whether there are more pins to restore.
func (p *Pins) Note(flow openflow.Flow, pinTable uint64) bool {
	isPin := pinTable != 0 && flow.Number("table") == pinTable
	switch {
	case isPin && flow.Reason == "delete" && p.count < maxLostPins:
		if p.lost == nil {
			p.lost = map[uint64][]string{}
		}
		fields := strings.Join(slices.Concat(flow.Settings, flow.Fields), ",")
		p.lost[flow.Cookie] = append(p.lost[flow.Cookie], fmt.Sprintf("add cookie=%#x,%s actions=%s", flow.Cookie, fields, flow.Actions))
		p.count++
	case flow.Event == openflow.Added && p.count > 0 && captured(learnAction, flow.Actions) != 0:
		returned := slices.Concat(p.older[flow.Cookie], p.lost[flow.Cookie])
		delete(p.older, flow.Cookie)
		delete(p.lost, flow.Cookie)
		p.count -= len(returned)
		// After an upgrade of OVN, a pin's table or its registers may mean something else.
		learns := func(command string) bool { return !isLearnedBy(command, flow.Actions) }
		p.due = append(p.due, slices.DeleteFunc(returned, learns)...)
		return len(returned) > 0
	}
	return false
}

// isLearnedBy reports whether a learning flow would put a pin in the same table, and load the same registers.
func isLearnedBy(command string, learn openflow.Actions) bool {
	pin, _ := openflow.Parse(command) // Note made the command from a flow that did parse.
	for _, register := range registerName.FindAllStringSubmatch(string(pin.Actions), -1) {
		if !strings.Contains(string(learn), "_"+strings.ToUpper(register[1])+"[") {
			return false
		}
	}
	return pin.Number("table") == captured(learnAction, learn)
}

// TakeDue returns the ovs-ofctl commands that restore the pins whose learning flows have returned.
func (p *Pins) TakeDue() []string {
	due := p.due
	p.due = nil
	return due
}

// Retry gives back what TakeDue returned, if it could not be written.
func (p *Pins) Retry(commands []string) { p.due = append(commands, p.due...) }

// Age forgets the pins that were lost before its last call, and those that could not be written.
func (p *Pins) Age() {
	if p.wasDue {
		p.due = nil
	}
	p.wasDue = len(p.due) > 0
	for _, commands := range p.older {
		p.count -= len(commands)
	}
	p.older, p.lost = p.lost, nil
}
