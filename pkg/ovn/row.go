package ovn

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Keys of external_ids, and the version of what is stored.
const (
	KeyOwner  = "ovnlb.io/owner"
	KeyFormat = "ovnlb.io/format"
	KeyVPC    = "ovnlb.io/vpc"
	// CurrentFormat is the format that ovnlb writes. It reads every earlier one.
	CurrentFormat = "3"

	keyUID       = "ovnlb.io/uid"
	keyAssumed   = "ovnlb.io/vpc-assumed"
	keyUnhealthy = "ovnlb.io/out"
	// keyNode is followed by a backend's IP, and holds its node.
	keyNode = "ovnlb.io/node/"
	// keySources is followed by a VIP, and holds its source ranges or unknownSources.
	keySources     = "ovnlb.io/sources/"
	unknownSources = "unknown"

	keyMarker = "kube-ovn.io/local-external-vip/"
)

// Plan is all that the northbound database should hold for one owner.
type Plan struct {
	// Rows are sorted by name.
	Rows      []*Row
	Variables map[Variable]string
	ACLs      ACLs
}

// Row is a Load_Balancer row and where it is attached.
type Row struct {
	Name            string
	Protocol        lb.Protocol
	VIPs            map[string]string
	Options         map[string]string
	Mappings        map[string]string
	ExternalIDs     map[string]string
	SelectionFields []string
	// HasChecks means that a stored row has OVN's own health checks. No planned row does.
	HasChecks bool
	// Group, Switch or Switches names what holds the row.
	Group, Switch string
	// Switches is sorted. It is for a row that is on several switches, and in no group.
	Switches []string
	// Router names the logical router that holds the row too, if one does.
	Router string
}

// Attached reports whether anything holds the row, so that it can carry traffic.
func (r *Row) Attached() bool { return r.Group != "" || r.Switch != "" || len(r.Switches) > 0 }

// OnSwitch reports whether the row is attached to a switch directly.
func (r *Row) OnSwitch(name string) bool {
	return name != "" && r.Switch == name || slices.Contains(r.Switches, name)
}

// ChangedColumns returns the columns of Load_Balancer in which two rows differ.
func ChangedColumns(a, b *Row) []string {
	var changed []string
	note := func(column string, same bool) {
		if !same {
			changed = append(changed, column)
		}
	}
	note("protocol", a.Protocol == b.Protocol)
	note("vips", maps.Equal(a.VIPs, b.VIPs))
	note("options", maps.Equal(a.Options, b.Options))
	note("ip_port_mappings", maps.Equal(a.Mappings, b.Mappings))
	note("external_ids", maps.Equal(a.ExternalIDs, b.ExternalIDs))
	note("selection_fields", slices.Equal(a.SelectionFields, b.SelectionFields))
	note("health_check", a.HasChecks == b.HasChecks)
	return changed
}

func (r *Row) setMapping(backend netip.Addr, value string) {
	if r.Mappings == nil {
		r.Mappings = map[string]string{}
	}
	r.Mappings[bracketed(backend)] = value
}

// bracketed is the form of an address in ip_port_mappings.
func bracketed(ip netip.Addr) string {
	if ip.Is6() {
		return "[" + ip.String() + "]"
	}
	return ip.String()
}

// join is the form of a list of backends in vips.
func join(backends []netip.AddrPort) string {
	longest := len("255.255.255.255:65535,")
	if len(backends) > 0 && backends[0].Addr().Is6() {
		longest = len("[ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff]:65535,")
	}
	text := make([]byte, 0, longest*len(backends))
	for i, backend := range backends {
		if i > 0 {
			text = append(text, ',')
		}
		text = backend.AppendTo(text)
	}
	return string(text)
}

func sortRows(rows []*Row) {
	slices.SortFunc(rows, func(a, b *Row) int { return cmp.Compare(a.Name, b.Name) })
}

// Variable is one key of a chassis' Chassis_Template_Var row.
type Variable struct {
	Chassis, Name string
}

const groupPrefix = "ovnlb_"

// GroupName names a VPC's Load_Balancer_Group.
func GroupName(vpc string) string { return groupPrefix + vpc }

// IsGroup reports whether a group is ours. Groups have no external_ids to say so.
func IsGroup(name string) bool { return strings.HasPrefix(name, groupPrefix) }
