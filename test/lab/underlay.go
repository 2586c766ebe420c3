package lab

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
)

// ProviderSpec describes a provider network.
type ProviderSpec struct {
	// Name has at most 12 characters, so that "br-<Name>" can name a link.
	Name string
	// ExchangeLinkName gives the bridge the uplink's name, and the uplink the bridge's.
	ExchangeLinkName bool
}

// Provider is a provider network: a LAN of its own, with a bridge and an uplink on every node.
type Provider struct {
	ProviderSpec
	// Bridge and Uplink are the real names of the links, the same on every node.
	Bridge, Uplink string

	number int
	vlans  []int
}

// Provider returns a provider network by name, or nil.
func (l *Lab) Provider(name string) *Provider { return l.providers[name] }

// AddProvider makes a provider network.
func (l *Lab) AddProvider(spec ProviderSpec) (*Provider, error) {
	number := len(l.providers) + 1
	nic := fmt.Sprintf("eth%d", number)
	p := &Provider{ProviderSpec: spec, Bridge: "br-" + spec.Name, Uplink: nic, number: number, vlans: []int{0}}
	if p.ExchangeLinkName {
		p.Bridge, p.Uplink = p.Uplink, p.Bridge
	}
	l.providers[p.Name] = p
	var err error
	// For a ProviderNetwork, a real kube-ovn-daemon would build the bridge anew, and in userspace leave out the uplink.
	if !HasKubeOVNDaemon() {
		spec := fields{"defaultInterface": nic, "exchangeLinkName": p.ExchangeLinkName}
		err = l.publish("ProviderNetwork", fields{"name": p.Name}, spec, fields{"ready": true})
	}
	if err == nil && l.hasDataplane() {
		err = inOrder(
			func() error { return l.lan.addSegment(p.segment()) },
			func() error { return l.onEveryNode(func(n *Node) error { return n.joinProvider(p) }) },
		)
	}
	if err != nil {
		return nil, fmt.Errorf("adding provider network %s: %w", p.Name, err)
	}
	return p, nil
}

func (p *Provider) segment() string { return fmt.Sprintf("segment%d", p.number) }

func (p *Provider) trunks() string {
	var ids []string
	for _, id := range p.vlans {
		ids = append(ids, strconv.Itoa(id))
	}
	return "trunks=" + strings.Join(ids, ",")
}

// ForgetMACs empties what the node's provider bridge has learned, so that NORMAL floods.
func (n *Node) ForgetMACs(p *Provider) error {
	return inOrder(func() error { return errOnly(n.AppCtl("fdb/flush", p.Bridge)) }, func() error { return errOnly(n.AppCtl("revalidator/purge")) })
}

// BridgeMAC is the MAC of the node's provider bridge, and of its interfaces on that bridge's VLANs.
func (n *Node) BridgeMAC(p *Provider) net.HardwareAddr {
	return nodeMAC(bridgeMACKind, p.number, n.number)
}

func (n *Node) joinProvider(p *Provider) error {
	if err := n.lab.lan.plug(p.segment(), 0, cableEnd{ns: n.ns, name: p.Uplink}); err != nil {
		return err
	}
	return n.addProviderBridge(p)
}

func (n *Node) addProviderBridge(p *Provider) error {
	var bridges, macs []string
	for _, each := range n.lab.providers {
		bridges = append(bridges, each.Name+":"+each.Bridge)
		macs = append(macs, each.Name+":"+nodeMAC(chassisMACKind, each.number, n.number).String())
	}
	slices.Sort(bridges)
	slices.Sort(macs)
	var c commands
	c.addBridge(p.Bridge, "other_config:hwaddr="+quoted(n.BridgeMAC(p)),
		"external_ids:vendor=kube-ovn", fmt.Sprintf("external_ids:exchange-link-name=%t", p.ExchangeLinkName))
	c.add("add-port", p.Bridge, p.Uplink, "external_ids:vendor=kube-ovn", p.trunks())
	c.add("set", "Open_vSwitch", ".",
		fmt.Sprintf("external_ids:ovn-bridge-mappings=%q", strings.Join(bridges, ",")),
		fmt.Sprintf("external_ids:ovn-chassis-mac-mappings=%q", strings.Join(macs, ",")))
	if _, err := n.VSCtl(c...); err != nil {
		return err
	}
	return n.ns.do(func() error { return linkUp(p.Bridge) })
}

// RecreateBridge deletes the node's provider bridge and makes it again, which loses its flows.
func (n *Node) RecreateBridge(p *Provider) error {
	if err := inOrder(func() error { return errOnly(n.VSCtl("del-br", p.Bridge)) }, func() error { return n.addProviderBridge(p) }); err != nil {
		return err
	}
	for _, s := range n.lab.allSubnets() {
		if s.Provider != p.Name {
			continue
		}
		if err := n.joinSubnet(s); err != nil {
			return err
		}
	}
	return nil
}

// VlanName is the name of an underlay's Vlan object.
func (s *Subnet) VlanName() string { return fmt.Sprintf("%s-vlan%d", s.Provider, s.VLAN) }

// PatchPort is the port that ovn-controller adds to the provider bridge while the subnet is in use on a node.
func (s *Subnet) PatchPort() string { return "patch-localnet." + s.Name + "-to-br-int" }

// Pool returns the i-th of the 16 addresses that an underlay keeps for MetalLB, in each family.
func (s *Subnet) Pool(i int) Addrs { return s.ranges.at(firstPoolPlace + i) }

// NodeIPs returns a node's own addresses on an underlay.
func (s *Subnet) NodeIPs(n *Node) Addrs { return s.ranges.at(firstNodePlace + n.number - 1) }

// hostLink is the interface that has a node's address on an underlay. For a tagged one it
// is an internal port, which is also what Kube-OVN turns a host's VLAN interface into.
func (s *Subnet) hostLink() string {
	p := s.lab.providers[s.Provider]
	if s.VLAN == 0 {
		return p.Bridge
	}
	return fmt.Sprintf("eth%d-vlan%d", p.number, s.VLAN)
}

// AddOutsideAddress gives Lab.Outside one more address in each family, for Request.From. There is room for four.
func (s *Subnet) AddOutsideAddress() (Addrs, error) {
	if firstSparePlace+s.spares >= firstPoolPlace {
		return nil, fmt.Errorf("subnet %s has no more addresses for the outside host", s.Name)
	}
	addrs := s.ranges.at(firstSparePlace + s.spares)
	s.spares++
	return addrs, s.lab.Outside.ns.do(func() error { return addSecondary(s.link, s.ranges.withLength(addrs)...) })
}

func (s *Subnet) wireUnderlay() (err error) {
	if !s.underlay() {
		return nil
	}
	l := s.lab
	p := l.providers[s.Provider]
	if p == nil {
		if p, err = l.AddProvider(ProviderSpec{Name: s.Provider}); err != nil {
			return err
		}
	}
	if !slices.Contains(p.vlans, s.VLAN) {
		p.vlans = append(p.vlans, s.VLAN)
	}
	s.Outside, s.link = s.ranges.at(outsidePlace), fmt.Sprintf("net%d", l.nextID())
	err = l.publish("Vlan", fields{"name": s.VlanName()}, fields{"id": s.VLAN, "provider": p.Name}, nil)
	if err != nil || !l.hasDataplane() {
		return err
	}
	for host, addrs := range s.lanHosts() {
		if err := l.lan.plug(p.segment(), s.VLAN, cableEnd{host.ns, s.link, l.newMAC()}); err != nil {
			return err
		}
		if err := host.ns.do(func() error { return addAddress(s.link, s.ranges.withLength(addrs)...) }); err != nil {
			return err
		}
	}
	return nil
}

func (s *Subnet) lanHosts() map[*Host]Addrs {
	hosts := map[*Host]Addrs{s.lab.Outside: s.Outside}
	if !s.LogicalGateway {
		hosts[s.lab.lan.router] = s.Gateway
	}
	return hosts
}

func (s *Subnet) unwireUnderlay() error {
	if !s.underlay() || !s.lab.hasDataplane() {
		return nil
	}
	var errs []error
	for host := range s.lanHosts() {
		errs = append(errs, host.ns.do(func() error { return onLink(s.link, netlink.LinkDel) }))
	}
	return errors.Join(append(errs, s.lab.onEveryNode(func(n *Node) error {
		return n.ns.do(func() error { return removeAddress(s.hostLink(), s.ranges.withLength(s.NodeIPs(n))...) })
	}))...)
}

// joinSubnet gives the node a way to a subnet: an address on an underlay, or a route through ovn0.
func (n *Node) joinSubnet(s *Subnet) error {
	if s.underlay() {
		return n.joinUnderlay(s)
	}
	if s.VPC != DefaultVPC || s.Name == JoinSubnet {
		return nil
	}
	return n.ns.do(func() error {
		var errs []error
		for _, prefix := range s.ranges {
			errs = append(errs, addRoute("ovn0", prefix, n.lab.Subnet(JoinSubnet).Gateway, 0))
		}
		return errors.Join(errs...)
	})
}

func (n *Node) joinUnderlay(s *Subnet) error {
	if firstNodePlace+n.number > firstSparePlace {
		return fmt.Errorf("an underlay has addresses for only the first %d nodes", firstSparePlace-firstNodePlace)
	}
	p, link := n.lab.providers[s.Provider], s.hostLink()
	if s.VLAN != 0 {
		var c commands
		c.add("set", "Port", p.Uplink, p.trunks())
		c.add("--may-exist", "add-port", p.Bridge, link)
		c.add("set", "Port", link, fmt.Sprintf("tag=%d", s.VLAN), "external_ids:vendor=kube-ovn")
		c.add("set", "Interface", link, "type=internal", "mac="+quoted(n.BridgeMAC(p)))
		if _, err := n.VSCtl(c...); err != nil {
			return err
		}
	}
	return n.ns.do(func() error {
		errs := []error{linkUp(link), addAddress(link, s.ranges.withLength(s.NodeIPs(n))...)}
		for vip, subnet := range n.announced {
			if subnet == s {
				errs = append(errs, addSecondary(link, hostPrefix(vip)))
			}
		}
		return errors.Join(errs...)
	})
}
