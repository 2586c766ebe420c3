package ovs

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/underlay"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// Database is the name of Open vSwitch's schema.
const Database = "Open_vSwitch"

// columns are those of every monitored table.
type columns struct {
	Name        *string               `json:"name"`
	Type        *string               `json:"type"`
	Number      ovsdb.Set[int]        `json:"ofport"`
	Datapath    *string               `json:"datapath_type"`
	Tag         ovsdb.Set[int]        `json:"tag"`
	OtherConfig ovsdb.Map             `json:"other_config"`
	ExternalIDs ovsdb.Map             `json:"external_ids"`
	Ports       ovsdb.Set[ovsdb.UUID] `json:"ports"`
	Interfaces  ovsdb.Set[ovsdb.UUID] `json:"interfaces"`
}

// record is a row of any of those tables.
type record struct {
	name, kind               string
	number, tag              int
	externalIDs, otherConfig map[string]string
	children                 []ovsdb.UUID
}

// Layout is a cache of the bridges and ports in the local OVSDB.
type Layout struct {
	mu     sync.Mutex
	tables map[string]map[ovsdb.UUID]record
}

// WatchLayout loads the Layout, and calls changed after each update until conn ends.
func WatchLayout(ctx context.Context, conn *ovsdb.Conn, changed func()) (*Layout, error) {
	l := &Layout{tables: map[string]map[ovsdb.UUID]record{}}
	err := conn.Monitor(ctx, ovsdb.Columns{
		"Open_vSwitch": {"external_ids", "other_config"},
		"Bridge":       {"name", "ports", "external_ids", "datapath_type"},
		"Port":         {"name", "interfaces", "external_ids", "tag"},
		"Interface":    {"name", "type", "ofport", "external_ids"},
	}, func(data jsontext.Value) error {
		defer changed()
		return l.apply(data)
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

func (l *Layout) apply(data jsontext.Value) error {
	tables, err := ovsdb.Decode[map[string]ovsdb.Table[columns]](data)
	if err != nil {
		return fmt.Errorf("read the switch's update: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, table := range tables {
		if l.tables[name] == nil {
			l.tables[name] = map[ovsdb.UUID]record{}
		}
		for id, update := range table {
			in := update.Row()
			if in == nil {
				delete(l.tables[name], id)
				continue
			}
			r := l.tables[name][id]
			ovsdb.Assign(&r.name, in.Name)
			ovsdb.Assign(&r.kind, in.Type)
			ovsdb.Assign(&r.kind, in.Datapath)
			in.Number.Assign(&r.number)
			in.Tag.Assign(&r.tag)
			r.externalIDs = in.ExternalIDs.Patched(r.externalIDs)
			r.otherConfig = in.OtherConfig.Patched(r.otherConfig)
			r.children = in.Interfaces.Toggled(in.Ports.Toggled(r.children))
			l.tables[name][id] = r
		}
	}
	return nil
}

// Integration is ovn-controller's own bridge.
type Integration struct {
	Name string
	// Datapath is the name that dpctl commands take, such as system@ovs-system.
	Datapath string
}

// Integration returns the zero value while there is no such bridge.
func (l *Layout) Integration() Integration {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range l.tables["Bridge"] {
		if b.name == l.integration() {
			kind := cmp.Or(b.kind, "system")
			return Integration{Name: b.name, Datapath: kind + "@ovs-" + kind}
		}
	}
	return Integration{}
}

// IntegrationPatches returns, by Subnet, the integration bridge's ports that lead to provider bridges.
func (l *Layout) IntegrationPatches() map[string]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range l.tables["Bridge"] {
		if b.name == l.integration() {
			return l.describe(b, nil).Patches
		}
	}
	return nil
}

// PortIPs returns the addresses that Kube-OVN has recorded on this node's ports.
func (l *Layout) PortIPs() []netip.Addr {
	l.mu.Lock()
	defer l.mu.Unlock()
	var ips []netip.Addr
	for _, iface := range l.tables["Interface"] {
		for text := range strings.SplitSeq(iface.externalIDs["ip"], ",") {
			if ip, err := netip.ParseAddr(text); err == nil {
				ips = append(ips, ip)
			}
		}
	}
	return ips
}

// LogicalPorts returns the number of each logical port's interface. That is not above zero if its device is gone.
func (l *Layout) LogicalPorts() map[string]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	numbers, bound := map[string]int{}, map[string]bool{}
	for _, b := range l.tables["Bridge"] {
		if b.name != l.integration() {
			continue
		}
		for _, portID := range b.children {
			for _, id := range l.tables["Port"][portID].children {
				// The interface of a pod that is made anew can stand beside its predecessor's for a while.
				iface := l.tables["Interface"][id]
				name, isBound := iface.externalIDs["iface-id"], iface.externalIDs["ovn-installed"] == "true"
				earlier, repeated := numbers[name]
				if !repeated || isBound && !bound[name] || isBound == bound[name] && iface.number > earlier {
					numbers[name], bound[name] = iface.number, isBound
				}
			}
		}
	}
	return numbers
}

// IsRestoring reports whether the switch waits for its flows after a restart. It sends no frame to a controller meanwhile.
func (l *Layout) IsRestoring() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, root := range l.tables["Open_vSwitch"] {
		return root.otherConfig["flow-restore-wait"] == "true"
	}
	return false
}

func (l *Layout) integration() string { return cmp.Or(l.setting("ovn-bridge"), "br-int") }

// Bridges returns the names of all bridges but the integration bridge.
func (l *Layout) Bridges() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var names []string
	for _, b := range l.tables["Bridge"] {
		if b.name != l.integration() {
			names = append(names, b.name)
		}
	}
	slices.Sort(names)
	return names
}

func (l *Layout) setting(key string) string {
	for _, root := range l.tables["Open_vSwitch"] {
		return root.externalIDs[key]
	}
	return ""
}

// Providers returns the bridge of each provider network. It reads ovn-bridge-mappings, which
// stays right when Kube-OVN's exchangeLinkName swaps the names of the bridge and its uplink.
func (l *Layout) Providers(links Links) map[string]underlay.Bridge {
	l.mu.Lock()
	defer l.mu.Unlock()
	providers := map[string]underlay.Bridge{}
	for mapping := range strings.SplitSeq(l.setting("ovn-bridge-mappings"), ",") {
		provider, name, _ := strings.Cut(strings.TrimSpace(mapping), ":")
		for _, b := range l.tables["Bridge"] {
			if b.name == name {
				providers[provider] = l.describe(b, links)
			}
		}
	}
	return providers
}

func (l *Layout) describe(b record, links Links) underlay.Bridge {
	out := underlay.Bridge{Name: b.name, Patches: map[string]int{}}
	var internal []string
	var marked, unmarked []int
	for _, portID := range b.children {
		port := l.tables["Port"][portID]
		for _, id := range port.children {
			switch iface := l.tables["Interface"][id]; {
			case iface.kind == "internal":
				internal = append(internal, iface.name)
				if iface.number > 0 {
					out.Internal = append(out.Internal, underlay.InternalPort{Number: iface.number, Tag: uint16(port.tag), MACs: links.macsOn([]string{iface.name})})
				}
			case iface.number <= 0:
			case iface.kind == "patch":
				if subnet, ok := strings.CutPrefix(port.externalIDs["ovn-localnet-port"], lb.LocalnetPrefix); ok {
					out.Patches[subnet] = iface.number
				}
			case port.externalIDs["vendor"] == "kube-ovn":
				marked = append(marked, iface.number)
			default:
				unmarked = append(unmarked, iface.number)
			}
		}
	}
	// Kube-OVN marks the uplink that it adds. With the userspace datapath it adds none.
	if out.Uplinks = marked; len(marked) == 0 {
		out.Uplinks = unmarked
	}
	slices.Sort(out.Uplinks)
	slices.SortFunc(out.Internal, func(a, b underlay.InternalPort) int { return cmp.Compare(a.Number, b.Number) })
	out.MACs = links.macsOn(internal)
	return out
}
