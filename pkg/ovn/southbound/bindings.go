package southbound

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// optionVirtualIP holds the floating address of a virtual port.
const optionVirtualIP = "virtual-ip"

type bindingColumns struct {
	Port       *string               `json:"logical_port"`
	Chassis    ovsdb.Set[ovsdb.UUID] `json:"chassis"`
	Additional ovsdb.Set[ovsdb.UUID] `json:"additional_chassis"`
	Parent     ovsdb.Set[string]     `json:"virtual_parent"`
	Options    ovsdb.Map             `json:"options"`
}

// bindings is the table Port_Binding.
type bindings struct {
	portNames map[ovsdb.UUID]string
	// ports holds the chassis of each port, which is zero while it is bound nowhere.
	ports map[string]ovsdb.UUID
	// additional holds the further chassis of the ports that have any.
	additional map[string][]ovsdb.UUID
	virtual    map[ovsdb.UUID]virtualPort
}

// virtualPort is a floating address, and the port that holds it now.
type virtualPort struct {
	address, parent string
	// ip is invalid if the address does not parse.
	ip netip.Addr
}

func newBindings() bindings {
	return bindings{
		portNames: map[ovsdb.UUID]string{}, ports: map[string]ovsdb.UUID{},
		additional: map[string][]ovsdb.UUID{}, virtual: map[ovsdb.UUID]virtualPort{},
	}
}

func (b *bindings) applyBindings(table ovsdb.Table[bindingColumns]) Changed {
	var changed Changed
	for id, row := range deletionsFirst(table) {
		name := b.portNames[id]
		bound, additional := b.ports[name], b.additional[name]
		delete(b.portNames, id)
		delete(b.ports, name)
		delete(b.additional, name)
		if row != nil {
			ovsdb.Assign(&name, row.Port)
			row.Chassis.Assign(&bound)
			b.portNames[id], b.ports[name] = name, bound
			if additional = row.Additional.Toggled(additional); len(additional) > 0 {
				b.additional[name] = additional
			}
		}
		if row == nil || row.Port != nil || row.Chassis != nil || row.Additional != nil {
			changed.Ports = append(changed.Ports, name)
		}
		changed.Floating = append(changed.Floating, b.applyVirtual(id, row)...)
	}
	return changed
}

// applyVirtual returns the floating addresses whose holder may have changed.
func (b *bindings) applyVirtual(id ovsdb.UUID, row *bindingColumns) []netip.Addr {
	before := b.virtual[id]
	var after virtualPort
	if row != nil {
		after = before
		row.Parent.Assign(&after.parent)
		if _, changes := row.Options[optionVirtualIP]; changes {
			after.address = row.Options.Patched(map[string]string{optionVirtualIP: before.address})[optionVirtualIP]
			after.ip, _ = lb.ParseIP(after.address)
		}
	}
	if after == before {
		return nil
	}
	b.virtual[id] = after
	if after == (virtualPort{}) {
		delete(b.virtual, id)
	}
	return []netip.Addr{before.ip, after.ip}
}

func (b *bindings) holders(ip netip.Addr) []string {
	var ports []string
	for _, port := range b.virtual {
		if port.ip == ip && port.parent != "" {
			ports = append(ports, port.parent)
		}
	}
	slices.Sort(ports)
	return ports
}

func (t *tables) binding(port string) lb.Binding {
	id, known := t.ports[port]
	return lb.Binding{Known: known, ChassisID: t.chassis[id].name, Migrating: len(t.additional[port]) > 0}
}

// unlike returns the ports and the floating addresses about which two connections' tables may disagree.
func (t *tables) unlike(other *tables) Changed {
	var changed Changed
	sameHolders := maps.Equal(t.virtual, other.virtual)
	for _, side := range []*tables{t, other} {
		for port := range side.ports {
			if t.binding(port) != other.binding(port) {
				changed.Ports = append(changed.Ports, port)
			}
		}
		for _, port := range side.virtual {
			if !sameHolders {
				changed.Floating = append(changed.Floating, port.ip)
			}
		}
	}
	return changed
}
