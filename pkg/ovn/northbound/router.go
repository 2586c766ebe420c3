package northbound

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// nat is a floating IP.
type nat struct{ externalIP, port, mac string }

func (n *nat) isDistributed() bool { return n.port != "" && n.mac != "" }

func (m *Mirror) applyNAT(id uuid, in *columns, t *Touched) {
	n := entry(m.nats, id)
	m.natsOfPort[n.port] = without(m.natsOfPort[n.port], n)
	if len(m.natsOfPort[n.port]) == 0 {
		delete(m.natsOfPort, n.port)
	}
	t.routers = t.routers || n.isDistributed()
	if in == nil {
		delete(m.nats, id)
		return
	}
	ovsdb.Assign(&n.externalIP, in.ExternalIP)
	in.LogicalPort.Assign(&n.port)
	in.ExternalMAC.Assign(&n.mac)
	if n.isDistributed() {
		t.routers = true
		m.natsOfPort[n.port] = append(m.natsOfPort[n.port], n)
	}
}

// FloatingIP returns a distributed floating IP of a logical port, or "".
func (m *Mirror) FloatingIP(port string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	ip := ""
	for _, n := range m.natsOfPort[port] {
		ip = max(ip, n.externalIP)
	}
	return ip
}

// OnRouterWith returns the owners on routers whose rows map a backend to one of some logical ports.
func (m *Mirror) OnRouterWith(ports []string) []lb.Owner {
	isWanted := sets.New(ports...)
	mapsOne := func(r *row) bool {
		for _, mapping := range r.mappings {
			if port, _, _ := strings.Cut(mapping, ":"); isWanted.Has(port) {
				return true
			}
		}
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	var owners []lb.Owner
	for owner, rows := range m.owned {
		if owner.Kind.Info().OnRouter && slices.ContainsFunc(rows, mapsOne) {
			owners = append(owners, owner)
		}
	}
	return owners
}

// optionGateways, on Kube-OVN's localnet ports, is ovn.Attachments.Gateways. It is an option because ovn-controller
// does not read a port's external_ids.
const optionGateways = "ovnlb_gateways"

// localnet is a Logical_Switch_Port of that type.
type localnet struct {
	name    string
	options map[string]string
}

func (m *Mirror) applyLocalnet(id uuid, in *columns, t *Touched) {
	t.Attachments = true
	if in == nil {
		delete(m.localnets, id)
		return
	}
	port := entry(m.localnets, id)
	ovsdb.Assign(&port.name, in.Name)
	port.options = in.Options.Patched(port.options)
}

// PortChange sets our option on a localnet port, or removes it if Value is empty.
type PortChange struct {
	Port, Value string
	id          uuid
}

func (c PortChange) String() string {
	if c.Value == "" {
		return "delete the option " + optionGateways + " of port " + c.Port
	}
	return "set the option " + optionGateways + " of port " + c.Port
}

func (m *Mirror) diffLocalnets(gateways map[string]string) []PortChange {
	var changes []PortChange
	for id, port := range m.localnets {
		if want := gateways[strings.TrimPrefix(port.name, lb.LocalnetPrefix)]; gateways != nil && want != port.options[optionGateways] {
			changes = append(changes, PortChange{port.name, want, id})
		}
	}
	slices.SortFunc(changes, func(a, b PortChange) int { return strings.Compare(a.Port, b.Port) })
	return changes
}

func (t *transaction) writePort(change PortChange) {
	set := map[string]string{optionGateways: change.Value}
	maps.DeleteFunc(set, func(_, value string) bool { return value == "" })
	t.operations = append(t.operations, mutation(tableSwitchPort, change.id, "options", ovsdb.EncodeStrings([]string{optionGateways}), ovsdb.EncodeMap(set)))
}
