package live

import (
	"context"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
	"github.com/ovnlb/ovnlb/pkg/node/underlay"
	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

// Uplink is where a node takes in the outside traffic for one steered address.
type Uplink struct {
	node, bridge, port string
	vlan               uint16
	mac                lb.MAC
	address            lb.Address
}

// UplinkFor reads the Uplink from a flow of the daemon's. vlan is the name of the Subnet's Vlan.
func (f *Finder) UplinkFor(ctx context.Context, node, vlan string, address lb.Address) (*Uplink, error) {
	provider, err := f.ProviderOf(ctx, vlan)
	if err != nil {
		return nil, err
	}
	bridge, err := f.ProviderBridge(ctx, node, provider)
	if err != nil {
		return nil, err
	}
	if bridge == "" {
		return nil, fmt.Errorf("%s has no bridge for the provider network %s", node, provider)
	}
	dump, err := f.FlowsTo(ctx, node, bridge, address.Addr())
	if err != nil {
		return nil, err
	}
	table, err := openflow.ParseDump(dump)
	if err != nil {
		return nil, err
	}
	for match, actions := range table {
		if underlay.LetsIn(openflow.Table{match: actions}, address) {
			// A flow for untagged frames has no dl_vlan, and the daemon wrote the rest.
			tag, _ := strconv.ParseUint(fieldOf(match, "dl_vlan"), 10, 12)
			mac, _ := lb.ParseMAC(fieldOf(match, "dl_dst"))
			return &Uplink{node: node, bridge: bridge, port: fieldOf(match, "in_port"), vlan: uint16(tag), mac: mac, address: address}, nil
		}
	}
	return nil, fmt.Errorf("no flow on the bridge %s of %s lets %s in", bridge, node, address)
}

func fieldOf(match openflow.Match, name string) string {
	for field := range strings.SplitSeq(string(match), ",") {
		if value, found := strings.CutPrefix(field, name+"="); found {
			return value
		}
	}
	return ""
}

// Inject has the bridge take a connection's first packet as if it had come in by the Uplink.
func (f *Finder) Inject(ctx context.Context, u *Uplink, from netip.AddrPort) error {
	packet := fmt.Sprintf("in_port=%s packet=%x actions=table", u.port, probe.Frame(probe.ExternalMAC, u.mac, u.vlan, from, u.address))
	_, err := f.RunOnNode(ctx, u.node, "ovs-ofctl", "--protocols=OpenFlow15", "--", "packet-out", u.bridge, packet)
	return err
}
