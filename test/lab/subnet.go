package lab

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Places in an underlay subnet, counted from its first address. All below firstUnderlayPod are in excludeIps.
const (
	gatewayPlace     = 1
	u2oPlace         = 2
	outsidePlace     = 3
	firstNodePlace   = 4
	firstSparePlace  = 12
	firstPoolPlace   = 16
	firstUnderlayPod = 32
)

// SubnetSpec describes a subnet. Only Name and CIDR are needed.
type SubnetSpec struct {
	Name string
	// CIDR is one range, or "v4,v6". An underlay needs at least a /26.
	CIDR string
	// VPC is made if it does not exist. The default is DefaultVPC.
	VPC string
	// CNIProvider is spec.provider: "<attachment>.<namespace>.ovn" for a Multus network.
	CNIProvider string
	Annotations map[string]string

	// Provider makes the subnet an underlay on that provider network, which is made if it does not exist.
	Provider string
	// VLAN is the underlay's tag; 0 is untagged.
	VLAN                    int
	U2O, LogicalGateway     bool
	EnableExternalLBAddress bool
	// LeftToKubeOVN is how many addresses at the end of the range the lab never uses. All others are then in excludeIps,
	// since a real kube-ovn-controller does not learn of the pods that the lab adds while it runs.
	LeftToKubeOVN int
}

// Subnet is a Subnet object and its logical switch.
type Subnet struct {
	SubnetSpec
	Gateway Addrs
	// RouterMAC is the MAC of the router port, and nil where there is none.
	RouterMAC net.HardwareAddr
	// Outside holds the addresses of Lab.Outside on an underlay.
	Outside Addrs

	lab    *Lab
	ranges ranges
	// link names the interface that Lab.Outside and the physical router each have on an underlay.
	link   string
	spares int

	mu   sync.Mutex
	next int
	used map[netip.Addr]bool
}

// AddVPC makes a Vpc and its logical router, unless they exist.
func (l *Lab) AddVPC(name string) error {
	if _, err := l.NBCtl("--may-exist", "lr-add", name, "--", "set", "Logical_Router", name, "external_ids:vendor=kube-ovn"); err != nil {
		return err
	}
	return l.publish("Vpc", fields{"name": name}, fields{}, fields{"router": name, "default": name == DefaultVPC, "standby": true})
}

// Subnet returns a subnet by name, or nil.
func (l *Lab) Subnet(name string) *Subnet {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.subnets[name]
}

func (l *Lab) allSubnets() []*Subnet {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.subnets))
}

// AddSubnet makes a subnet. Ranges may overlap between VPCs, except on underlays.
func (l *Lab) AddSubnet(spec SubnetSpec) (s *Subnet, err error) {
	spec.VPC, spec.CNIProvider = cmp.Or(spec.VPC, DefaultVPC), cmp.Or(spec.CNIProvider, "ovn")
	if spec.Name == spec.VPC {
		return nil, fmt.Errorf("subnet %s has its VPC's name, so its two router ports would have one name", spec.Name)
	}
	s = &Subnet{SubnetSpec: spec, lab: l, used: map[netip.Addr]bool{}}
	if s.ranges, err = parseRanges(spec.CIDR); err != nil {
		return nil, fmt.Errorf("subnet %s: %w", spec.Name, err)
	}
	s.Gateway = s.ranges.at(gatewayPlace)
	if !s.underlay() || s.U2O || s.LogicalGateway {
		s.RouterMAC = l.newMAC()
	}
	l.mu.Lock()
	l.subnets[s.Name] = s
	l.mu.Unlock()

	err = inOrder(
		func() error { return l.AddVPC(s.VPC) },
		s.wireUnderlay,
		func() error {
			var c commands
			c.addSwitch(s)
			c.addRouterPort(s)
			return errOnly(l.NBCtl(c...))
		},
		s.publish,
		func() error { return l.onEveryNode(func(n *Node) error { return n.joinSubnet(s) }) },
	)
	if err != nil {
		return nil, fmt.Errorf("adding subnet %s: %w", spec.Name, err)
	}
	return s, nil
}

func (s *Subnet) underlay() bool { return s.Provider != "" }

// podGateway is where pods send what is not on their subnet, and the address of any router port.
func (s *Subnet) podGateway() Addrs {
	if s.U2O {
		return s.ranges.at(u2oPlace)
	}
	return s.Gateway
}

func (c *commands) addSwitch(s *Subnet) {
	c.add("ls-add", s.Name)
	c.add("set", "Logical_Switch", s.Name, "external_ids:vendor=kube-ovn")
	if !s.underlay() {
		return
	}
	port := "localnet." + s.Name
	settings := []string{
		"set", "Logical_Switch_Port", port, "type=localnet", "addresses=unknown",
		"options:network_name=" + s.Provider, "external_ids:vendor=kube-ovn", "external_ids:ls=" + s.Name,
	}
	for _, prefix := range s.ranges {
		settings = append(settings, fmt.Sprintf("external_ids:ipv%s_network=%q", ipField(prefix.Addr())[2:], prefix))
	}
	if s.VLAN != 0 {
		settings = append(settings, fmt.Sprintf("tag=%d", s.VLAN))
	}
	c.add("lsp-add", s.Name, port)
	c.add(settings...)
}

func (c *commands) addRouterPort(s *Subnet) {
	if s.RouterMAC == nil {
		return
	}
	port, peer := s.VPC+"-"+s.Name, s.Name+"-"+s.VPC
	c.add(append([]string{"lrp-add", s.VPC, port, s.RouterMAC.String()}, texts(s.ranges.withLength(s.podGateway()))...)...)
	c.add("lsp-add", s.Name, peer)
	c.add("set", "Logical_Switch_Port", peer, "type=router", "addresses=router", "options:router-port="+port, "external_ids:vendor=kube-ovn")
	for _, prefix := range s.ranges {
		ip := ipField(prefix.Addr())
		c.add("lr-policy-add", s.VPC, "31000", fmt.Sprintf("%s.dst == %s", ip, prefix), "allow")
		if s.U2O {
			c.add("lr-policy-add", s.VPC, "29000", fmt.Sprintf("%s.src == %s", ip, prefix), "reroute", s.Gateway.like(prefix.Addr()).String())
		}
	}
}

func (s *Subnet) removeRouterPort() error {
	if s.RouterMAC == nil {
		return nil
	}
	var c commands
	c.add("lrp-del", s.VPC+"-"+s.Name)
	c.add("--if-exists", "lsp-del", s.Name+"-"+s.VPC)
	for _, prefix := range s.ranges {
		ip := ipField(prefix.Addr())
		c.add("lr-policy-del", s.VPC, "31000", fmt.Sprintf("%s.dst == %s", ip, prefix))
		if s.U2O {
			c.add("lr-policy-del", s.VPC, "29000", fmt.Sprintf("%s.src == %s", ip, prefix))
		}
	}
	return errOnly(s.lab.NBCtl(c...))
}

func (c *commands) addPort(s *Subnet, name string, mac net.HardwareAddr, ips Addrs, settings ...string) {
	c.add("lsp-add", s.Name, name)
	c.add("lsp-set-addresses", name, mac.String()+" "+strings.Join(texts(ips), " "))
	c.add(append([]string{"set", "Logical_Switch_Port", name, "external_ids:vendor=kube-ovn", "external_ids:ls=" + s.Name}, settings...)...)
}

func (s *Subnet) publish() error {
	protocol := "Dual"
	if len(s.ranges) == 1 {
		protocol = "IPv" + ipField(s.ranges[0].Addr())[2:]
	}
	spec := fields{
		"vpc": s.VPC, "provider": s.CNIProvider, "protocol": protocol, "default": s.Name == DefaultSubnet,
		"cidrBlock": s.CIDR, "gateway": s.Gateway.String(), "excludeIps": texts(s.Gateway),
	}
	if s.Name != JoinSubnet {
		// Kube-OVN stamps false once its own balancer is off, and leaves a value that is there.
		spec["enableLb"] = s.EnablesLB()
	}
	status := fields{"u2oInterconnectionIP": "", "u2oInterconnectionMAC": "", "u2oInterconnectionVPC": ""}
	if s.underlay() {
		spec["vlan"], spec["excludeIps"] = s.VlanName(), s.rangesUpTo(firstUnderlayPod-1)
		spec["u2oInterconnection"], spec["logicalGateway"] = s.U2O, s.LogicalGateway
		spec["enableExternalLBAddress"] = s.EnableExternalLBAddress
	}
	if s.LeftToKubeOVN > 0 {
		spec["excludeIps"] = s.rangesUpTo(s.ranges.size() - 2 - s.LeftToKubeOVN)
	}
	if s.U2O {
		status = fields{"u2oInterconnectionIP": s.podGateway().String(), "u2oInterconnectionMAC": s.RouterMAC.String(), "u2oInterconnectionVPC": s.VPC}
	}
	// A real kube-ovn-daemon removes the routes to a Subnet without it.
	status["conditions"] = []fields{{"type": "Validated", "status": "True"}}
	return s.lab.publish("Subnet", fields{"name": s.Name, "annotations": s.Annotations}, spec, status)
}

// rangesUpTo returns the addresses from the gateway to a place, in the syntax of excludeIps.
func (s *Subnet) rangesUpTo(place int) []string {
	var items []string
	for i, last := range s.ranges.at(place) {
		items = append(items, fmt.Sprintf("%s..%s", s.Gateway[i], last))
	}
	return items
}

// Contains reports whether an address is in the subnet's range.
func (s *Subnet) Contains(addr netip.Addr) bool {
	return slices.ContainsFunc(s.ranges, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
}

// EnablesLB reports whether the Subnet object exists, and has spec.enableLb: true.
func (s *Subnet) EnablesLB() bool {
	ctx, cancel := s.lab.bounded()
	defer cancel()
	object, err := s.lab.Dynamic.Resource(Subnets).Get(ctx, s.Name, metav1.GetOptions{})
	if err != nil {
		return false
	}
	enabled, _, _ := unstructured.NestedBool(object.Object, "spec", "enableLb")
	return enabled
}

// SetU2O adds or removes an underlay's router port. Each call with true gives the port a new MAC.
// As in Kube-OVN, pods that exist keep the gateway that they have.
func (s *Subnet) SetU2O(on bool) error {
	if err := s.removeRouterPort(); err != nil {
		return err
	}
	s.U2O, s.RouterMAC = on, nil
	if on {
		s.RouterMAC = s.lab.newMAC()
		var c commands
		c.addRouterPort(s)
		if _, err := s.lab.NBCtl(c...); err != nil {
			return err
		}
	}
	return inOrder(s.publish, s.lab.Sync)
}

// RecreateSwitch replaces the logical switch by a new row with the same ports and no load balancers.
func (s *Subnet) RecreateSwitch() error {
	ports, err := s.lab.NBCtl("get", "Logical_Switch", s.Name, "ports")
	if err != nil {
		return err
	}
	return errOnly(s.lab.NBCtl("destroy", "Logical_Switch", s.Name,
		"--", "create", "Logical_Switch", "name="+s.Name, "external_ids:vendor=kube-ovn", "ports="+ports))
}

// Delete removes the subnet. Delete its pods first.
func (s *Subnet) Delete() error {
	l := s.lab
	l.mu.Lock()
	delete(l.subnets, s.Name)
	l.mu.Unlock()
	return errors.Join(s.removeRouterPort(), errOnly(l.NBCtl("ls-del", s.Name)), s.unwireUnderlay(), l.withdraw(Subnets, "", s.Name))
}

// allocate goes round the subnet, so that no cache still knows an address when it is used again.
func (s *Subnet) allocate() (Addrs, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := gatewayPlace + 1
	if s.underlay() {
		first = firstUnderlayPod
	}
	count := s.ranges.size() - 1 - first - s.LeftToKubeOVN
	for range count {
		addrs := s.ranges.at(first + s.next%count)
		s.next++
		if !slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return s.used[addr] }) {
			s.markLocked(addrs, true)
			return addrs, nil
		}
	}
	return nil, fmt.Errorf("subnet %s is full", s.Name)
}

func (s *Subnet) reserve(addrs Addrs) { s.mark(addrs, true) }
func (s *Subnet) release(addrs Addrs) { s.mark(addrs, false) }

func (s *Subnet) mark(addrs Addrs, used bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.markLocked(addrs, used)
}

func (s *Subnet) markLocked(addrs Addrs, used bool) {
	for _, addr := range addrs {
		s.used[addr] = used
	}
}

// publishIP writes the IP object of a logical port. owner holds the fields that say whose it is.
func (l *Lab) publishIP(port string, s *Subnet, mac net.HardwareAddr, ips Addrs, owner fields) error {
	spec := fields{
		"subnet": s.Name, "macAddress": mac.String(),
		"ipAddress": ips.String(), "v4IpAddress": textOrEmpty(ips.V4()), "v6IpAddress": textOrEmpty(ips.V6()),
	}
	maps.Copy(spec, owner)
	labels := fields{"ovn.kubernetes.io/subnet": s.Name, "ovn.kubernetes.io/node-name": owner["nodeName"]}
	return l.publish("IP", fields{"name": port, "labels": labels}, spec, nil)
}
