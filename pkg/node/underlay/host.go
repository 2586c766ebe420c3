package underlay

import (
	"fmt"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
)

// Host is what the flows depend on in one node's Open vSwitch.
type Host struct {
	// Providers holds the bridge of each provider network.
	Providers map[string]Bridge
}

// Bridge is a provider bridge. Ports are OpenFlow port numbers.
type Bridge struct {
	Name    string
	Uplinks []int
	// Patches holds the patch port of each Subnet that has one here.
	Patches map[string]int
	// MACs are the host's own on this bridge.
	MACs []lb.MAC
	// Internal are the ports that lead to the host, sorted by number.
	Internal []InternalPort
}

// InternalPort is a port of a bridge that is one of the host's interfaces.
type InternalPort struct {
	Number int
	// Tag is the VLAN of an access port, which gets its frames untagged. Zero means a trunk port.
	Tag uint16
	// MACs are those of the interface and of the VLAN interfaces on it.
	MACs []lb.MAC
}

// localPort is the number of the port that has the bridge's own name.
const localPort = 65534

// toHost returns the actions that deliver a frame of a VLAN to the host's interface with a MAC.
// NORMAL would not do: while the bridge has not learned that MAC, it floods the frame into OVN.
func (b *Bridge) toHost(vlan uint16, mac lb.MAC) openflow.Actions {
	for _, tag := range []uint16{vlan, 0} {
		at := slices.IndexFunc(b.Internal, func(port InternalPort) bool { return port.Tag == tag && slices.Contains(port.MACs, mac) })
		if at >= 0 {
			return b.Internal[at].output()
		}
	}
	return actionLocal
}

func (p InternalPort) output() openflow.Actions {
	output := openflow.Actions(fmt.Sprintf("output:%d", p.Number))
	if p.Number == localPort {
		output = actionLocal
	}
	if p.Tag != 0 {
		return openflow.Untag + "," + output
	}
	return output
}
