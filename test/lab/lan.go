package lab

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
)

const (
	lanMTU = 1500
	// podMTU leaves room for Geneve.
	podMTU = 1400

	// nodeSegment is the bridge of the LAN that carries the nodes' own addresses, and so the tunnels.
	nodeSegment = "nodes"
)

var broadcastMAC = []byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// lan is the physical network: a bridge for the nodes, and one for each provider
// network. It is Open vSwitch because a kernel may lack bridges or VLANs.
type lan struct {
	*Switch
	ns *namespace
	// router is the physical gateway of every underlay subnet.
	router *Host
}

func (l *Lab) startLAN() (err error) {
	if !l.hasDataplane() {
		return nil
	}
	if _, err := os.Stat("/dev/net/tun"); err != nil && !InKernel() {
		return fmt.Errorf("the userspace datapath needs the tun device: %w", err)
	}
	l.lan = &lan{}
	if l.lan.ns, err = l.newNamespace("lan"); err != nil {
		return err
	}
	if l.lan.Switch, err = l.startSwitch("lan", l.lan.ns); err != nil {
		return err
	}
	if l.lan.router, err = l.newHost("router"); err != nil {
		return err
	}
	if l.Outside, err = l.newHost("outside"); err != nil {
		return err
	}
	if l.Remote, err = l.newHost("remote"); err != nil {
		return err
	}
	l.Remote.IPs = nodeNetwork.at(1)
	return inOrder(
		func() error { return l.lan.router.ns.do(enableForwarding) },
		func() error { return l.lan.addSegment(nodeSegment) },
		func() error { return l.lan.plug(nodeSegment, 0, cableEnd{l.Remote.ns, "eth0", l.newMAC()}) },
		func() error {
			return l.Remote.ns.do(func() error {
				return errors.Join(addAddress("eth0", nodeNetwork.withLength(l.Remote.IPs)...), addDefaultRoutes("eth0", nodeIPs(1), 0))
			})
		},
	)
}

func (n *lan) addSegment(name string) error {
	var c commands
	c.addBridge(name)
	return errOnly(n.VSCtl(c...))
}

// portOf returns the port on which a segment has learned a MAC, or "" if it has not.
func (n *lan) portOf(segment string, mac net.HardwareAddr) (string, error) {
	table, err := n.AppCtl("fdb/show", segment)
	for line := range strings.Lines(table) {
		if strings.Contains(line, mac.String()) {
			return strings.Fields(line)[0], nil
		}
	}
	return "", err
}

// plug cables an interface to a segment: to an access port of a VLAN or, for 0, to a trunk.
func (n *lan) plug(segment string, vlan int, end cableEnd) error {
	port := fmt.Sprintf("port%d", n.lab.nextID())
	if err := cable(cableEnd{ns: n.ns, name: port}, end, lanMTU); err != nil {
		return err
	}
	args := []string{"add-port", segment, port}
	if vlan != 0 {
		args = append(args, fmt.Sprintf("tag=%d", vlan))
	}
	return errOnly(n.VSCtl(args...))
}

// routeClusterEgress gives the default VPC Kube-OVN's default routes, without which
// its router drops a packet before any policy can send it to a node.
func (l *Lab) routeClusterEgress() error {
	var c commands
	gateways := l.Subnet(JoinSubnet).Gateway
	c.add("lr-route-add", DefaultVPC, anyIPv4.String(), gateways.V4().String())
	c.add("lr-route-add", DefaultVPC, anyIPv6.String(), gateways.V6().String())
	c.rerouteToNode(nodeNetwork.at(1), l.Nodes[0])
	return errOnly(l.NBCtl(c...))
}

func (c *commands) rerouteToNode(destinations Addrs, node *Node) {
	for _, addr := range destinations {
		c.add("lr-policy-add", DefaultVPC, "30000", fmt.Sprintf("%s.dst == %s", ipField(addr), addr), "reroute", node.JoinIPs.like(addr).String())
	}
}

func quoted(mac net.HardwareAddr) string { return fmt.Sprintf("%q", mac.String()) }
