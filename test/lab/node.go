package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
)

// tunnelLink holds the node's address. The userspace datapath sends tunnels only through a bridge.
func tunnelLink() string {
	if InKernel() {
		return "eth0"
	}
	return "br-phy"
}

// Node is a Kubernetes node and an OVN chassis. With Options.ControlPlaneOnly it has no Switch and no processes.
type Node struct {
	*Host
	*Switch
	// Chassis differs from the node's name, as it does in Kube-OVN.
	Chassis string
	Zone    string
	// JoinIPs are the addresses of ovn0.
	JoinIPs       Addrs
	OVNController *Process
	// Daemon is set by StartDaemon, and Proxy by StartProxy.
	Daemon, Proxy *Program
	// KubeProxy is set by StartKubeProxy, and KubeOVNDaemon by StartKubeOVNDaemons.
	KubeProxy, KubeOVNDaemon *Process

	lab     *Lab
	number  int
	joinMAC net.HardwareAddr
	// announced holds the VIPs that the node answers for, with their subnets.
	announced map[netip.Addr]*Subnet
}

func nodeIPs(number int) Addrs { return nodeNetwork.at(1 + number) }

// nodeMAC is a function of its arguments, so that it outlives a bridge and is known before a node exists.
func nodeMAC(kind byte, network, number int) net.HardwareAddr {
	return net.HardwareAddr{0x0e, kind, byte(network >> 8), byte(network), byte(number >> 8), byte(number)}
}

const (
	bridgeMACKind  = 1
	chassisMACKind = 2
)

// Port is the name of the node's logical port.
func (n *Node) Port() string { return "node-" + n.Name }

// AddNode joins a node to the cluster and to every provider network.
func (l *Lab) AddNode(name, zone string) (*Node, error) {
	n, err := l.addNode(name, zone)
	if err != nil {
		return nil, err
	}
	return n, l.Sync()
}

func (l *Lab) addNode(name, zone string) (n *Node, err error) {
	l.nodeCount++
	join := l.Subnet(JoinSubnet)
	n = &Node{lab: l, Zone: zone, number: l.nodeCount, Chassis: l.newChassisName(), joinMAC: l.newMAC(), announced: map[netip.Addr]*Subnet{}}
	if n.Host, err = l.newHost(name); err != nil {
		return nil, err
	}
	n.IPs = nodeIPs(n.number)
	if n.JoinIPs, err = join.allocate(); err != nil {
		return nil, err
	}
	l.Nodes = append(l.Nodes, n)

	var c commands
	c.addPort(join, n.Port(), n.joinMAC, n.JoinIPs)
	c.rerouteToNode(n.IPs, n)
	err = together(
		func() error {
			return inOrder(n.register, func() error {
				return l.publishIP(n.Port(), join, n.joinMAC, n.JoinIPs, fields{"podName": name, "nodeName": name})
			})
		},
		func() error { return inOrder(func() error { return errOnly(l.NBCtl(c...)) }, n.boot) },
	)
	if err != nil {
		return nil, fmt.Errorf("adding node %s: %w", name, err)
	}
	return n, nil
}

func (l *Lab) newChassisName() string {
	return fmt.Sprintf("%08x-0000-4000-8000-000000000000", 0x1ab00000+l.nextID())
}

func (n *Node) register() error {
	ctx, cancel := n.lab.bounded()
	defer cancel()
	labels := map[string]string{corev1.LabelHostname: n.Name, corev1.LabelOSStable: "linux"}
	if n.Zone != "" {
		labels[corev1.LabelTopologyZone] = n.Zone
	}
	status := corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}
	for _, addr := range n.IPs {
		status.Addresses = append(status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: addr.String()})
	}
	object := applycorev1.Node(n.Name).WithLabels(labels).WithAnnotations(map[string]string{
		"ovn.kubernetes.io/allocated":      "true",
		"ovn.kubernetes.io/chassis":        n.Chassis,
		"ovn.kubernetes.io/ip_address":     n.JoinIPs.String(),
		"ovn.kubernetes.io/mac_address":    n.joinMAC.String(),
		"ovn.kubernetes.io/cidr":           joinCIDR,
		"ovn.kubernetes.io/gateway":        n.lab.Subnet(JoinSubnet).Gateway.String(),
		"ovn.kubernetes.io/logical_switch": JoinSubnet,
		"ovn.kubernetes.io/port_name":      n.Port(),
	})
	nodes, options := n.lab.Kube.CoreV1().Nodes(), metav1.ApplyOptions{FieldManager: labManager, Force: true}
	if _, err := nodes.Apply(ctx, object, options); err != nil {
		return err
	}
	// Server-side apply refuses two addresses of one type.
	patch, err := json.Marshal(fields{"status": fields{"conditions": status.Conditions, "addresses": status.Addresses}})
	if err != nil {
		return err
	}
	_, err = nodes.Patch(ctx, n.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

func (n *Node) boot() (err error) {
	l := n.lab
	if !l.hasDataplane() {
		return nil
	}
	if n.Switch, err = l.startSwitch(n.Name, n.ns); err != nil {
		return err
	}
	n.VSwitchd.ready = n.learnTunnelPeers
	n.OVNController = l.newProcess(n.Name+"-ovn-controller", n.ns, ovsEnv(n.RunDir),
		append([]string{l.Program("ovn-controller"), "unix:" + n.RunDir + "/db.sock"}, ovsLogging...)...)

	var c commands
	c.add("set", "Open_vSwitch", ".", "external_ids:system-id="+n.Chassis, "external_ids:hostname="+n.Name,
		"external_ids:ovn-remote="+l.chassisRemote(), "external_ids:ovn-bridge-datapath-type="+datapathType(),
		"external_ids:ovn-encap-type=geneve", "external_ids:ovn-encap-ip="+n.IPs.V4().String())
	uplink := cableEnd{ns: n.ns, name: "eth0"}
	if mac := nodeMAC(bridgeMACKind, 0, n.number); InKernel() {
		uplink.mac = mac
	} else {
		c.addBridge(tunnelLink(), "other_config:hwaddr="+quoted(mac))
		c.add("add-port", tunnelLink(), uplink.name)
	}
	c.addBridge("br-int", "fail_mode=secure", "other_config:disable-in-band=true")
	c.add("add-port", "br-int", "ovn0")
	c.add("set", "Interface", "ovn0", "type=internal", "mac="+quoted(n.joinMAC),
		fmt.Sprintf("mtu_request=%d", podMTU), "external_ids:iface-id="+n.Port())

	return inOrder(
		n.connectToAPIServer,
		func() error { return l.lan.plug(nodeSegment, 0, uplink) },
		func() error { return errOnly(n.VSCtl(c...)) },
		func() error {
			return n.ns.do(func() error {
				return errors.Join(enableForwarding(),
					linkUp(tunnelLink()), addAddress(tunnelLink(), nodeNetwork.withLength(n.IPs)...),
					linkUp("ovn0"), addAddress("ovn0", l.Subnet(JoinSubnet).ranges.withLength(n.JoinIPs)...))
			})
		},
		n.OVNController.Start,
		func() error { return l.onEveryNode((*Node).learnTunnelPeers) },
		n.joinNetworks,
		n.awaitBinding,
	)
}

func (n *Node) connectToAPIServer() error {
	l := n.lab
	name := fmt.Sprintf("mgmt%d", l.nextID())
	link := n.managementLink()
	if err := cable(cableEnd{nil, name, l.newMAC()}, cableEnd{n.ns, "mgmt0", l.newMAC()}, lanMTU); err != nil {
		return err
	}
	// A namespace is torn down in the background, too late for the next lab to take the address.
	l.onClose(func() error { return onLink(name, netlink.LinkDel) })
	return errors.Join(addAddress(name, link.withLength(link.at(1))...), n.ns.do(func() error {
		return errors.Join(addAddress("mgmt0", link.withLength(link.at(2))...), addRoute("mgmt0", hostPrefix(apiServerAddr), link.at(1), 0))
	}))
}

// CarryAPIServerToPods lets the API server reach the default Subnet's pods through the node, which its proxy for pods needs.
func (n *Node) CarryAPIServerToPods() error {
	_, err := n.NFT(`table ip control-plane {
		chain after { type nat hook postrouting priority srcnat; iifname mgmt0 oifname ovn0 masquerade; }
	}`)
	pods := n.lab.Subnet(DefaultSubnet).ranges[0]
	route := &netlink.Route{Dst: ipNet(pods), Gw: n.managementLink().at(2).V4().AsSlice()}
	return errors.Join(err, netlink.RouteReplace(route))
}

// managementLink is the range of the node's cable to the API server.
func (n *Node) managementLink() ranges {
	return ranges{netip.PrefixFrom(ranges{managementNetwork}.at(4*n.number).V4(), 30)}
}

// learnTunnelPeers saves the first packet to each node, which the userspace datapath would drop to send ARP.
func (n *Node) learnTunnelPeers() error {
	if InKernel() {
		return n.expectKernelDatapath()
	}
	if _, err := n.AppCtl("tnl/neigh/aging", "3600"); err != nil {
		return err
	}
	for _, peer := range n.lab.Nodes {
		if peer == n {
			continue
		}
		mac := nodeMAC(bridgeMACKind, 0, peer.number)
		if _, err := n.AppCtl("tnl/neigh/set", tunnelLink(), peer.IPs.V4().String(), mac.String()); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) expectKernelDatapath() error {
	datapaths, err := n.AppCtl("dpif/show")
	if err == nil && !strings.HasPrefix(datapaths, "system@ovs-system") {
		err = fmt.Errorf("%s does not use the kernel datapath: %s", n.Name, datapaths)
	}
	return err
}

func (n *Node) joinNetworks() error {
	for _, provider := range n.lab.providers {
		if err := n.joinProvider(provider); err != nil {
			return err
		}
	}
	for _, subnet := range n.lab.allSubnets() {
		if err := n.joinSubnet(subnet); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) awaitBinding() error {
	return n.OVNController.await(patience, "to bind "+n.Port(), func() error {
		chassis, err := n.lab.SBCtl("get", "Chassis", n.Chassis, "_uuid")
		if err != nil {
			return err
		}
		return errOnly(n.lab.SBCtl("--timeout=2", "wait-until", "Port_Binding", n.Port(), "chassis="+chassis, "up=true"))
	})
}

// SetZone changes the node's zone label; "" removes it.
func (n *Node) SetZone(zone string) error {
	n.Zone = zone
	return n.register()
}

// ChangeChassis gives the node a new chassis name, as reinstalling Open vSwitch on it would.
func (n *Node) ChangeChassis() error {
	old := n.Chassis
	n.Chassis = n.lab.newChassisName()
	if !n.lab.hasDataplane() {
		return n.register()
	}
	return inOrder(
		n.OVNController.Kill,
		func() error { return errOnly(n.lab.SBCtl("--if-exists", "chassis-del", old)) },
		func() error { return errOnly(n.VSCtl("set", "Open_vSwitch", ".", "external_ids:system-id="+n.Chassis)) },
		n.OVNController.Start, n.awaitBinding, n.register, n.lab.Sync,
	)
}

// Delete takes the node out of the cluster. Delete its pods first.
func (n *Node) Delete() error {
	l := n.lab
	l.Nodes = slices.DeleteFunc(slices.Clone(l.Nodes), func(other *Node) bool { return other == n })
	var errs []error
	if n.Daemon != nil {
		errs = append(errs, n.Daemon.Kill())
	}
	if n.Proxy != nil {
		errs = append(errs, n.Proxy.Kill())
	}
	if l.hasDataplane() {
		errs = append(errs, n.OVNController.Kill(), n.VSwitchd.Kill(), n.OVSDB.Kill(), errOnly(l.SBCtl("--if-exists", "chassis-del", n.Chassis)))
	}
	var c commands
	c.add("lsp-del", n.Port())
	for _, addr := range n.IPs {
		c.add("lr-policy-del", DefaultVPC, "30000", fmt.Sprintf("%s.dst == %s", ipField(addr), addr))
	}
	l.Subnet(JoinSubnet).release(n.JoinIPs)
	return errors.Join(append(errs, errOnly(l.NBCtl(c...)),
		l.withdraw(corev1.SchemeGroupVersion.WithResource("nodes"), "", n.Name), l.withdraw(IPs, "", n.Port()))...)
}

// onEveryNode acts on the nodes concurrently, if they carry packets.
func (l *Lab) onEveryNode(action func(*Node) error) error {
	if !l.hasDataplane() {
		return nil
	}
	var steps []func() error
	for _, n := range l.Nodes {
		steps = append(steps, func() error { return action(n) })
	}
	return together(steps...)
}
