package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"

	"github.com/vishvananda/netlink"
)

// Gateway is a VPC router's port on an underlay, which one node at a time serves.
type Gateway struct {
	subnet    *Subnet
	vpc, port string
	ips       Addrs
	priority  int
}

// AddGateway does what Kube-OVN does for a Subnet in a Vpc's extraExternalSubnets.
func (s *Subnet) AddGateway(vpc string, node *Node) (g *Gateway, err error) {
	g = &Gateway{subnet: s, vpc: vpc, port: vpc + "-" + s.Name}
	if g.ips, err = s.allocate(); err != nil {
		return nil, err
	}
	return g, inOrder(g.plug, func() error { return g.MoveTo(node) }, func() error { return s.publishEIP(g.port, "lrp", g.ips) })
}

func (g *Gateway) plug() error {
	s, peer := g.subnet, g.subnet.Name+"-"+g.vpc
	var c commands
	c.add(append([]string{"lrp-add", g.vpc, g.port, s.lab.newMAC().String()}, texts(s.ranges.withLength(g.ips))...)...)
	c.add("lsp-add", s.Name, peer)
	c.add("set", "Logical_Switch_Port", peer, "type=router", "addresses=router", "options:router-port="+g.port, "external_ids:vendor=kube-ovn")
	return errOnly(s.lab.NBCtl(c...))
}

// MoveTo makes a node the gateway's preferred chassis.
func (g *Gateway) MoveTo(node *Node) error {
	l := g.subnet.lab
	g.priority++
	_, err := l.NBCtl("lrp-set-gateway-chassis", g.port, node.Chassis, fmt.Sprint(g.priority))
	if err != nil || !l.hasDataplane() {
		return err
	}
	return inOrder(
		func() error { return Poll(patience, func() error { return g.checkBinding(node) }) },
		l.Sync,
	)
}

func (g *Gateway) checkBinding(node *Node) error {
	l := g.subnet.lab
	want, wantErr := l.Run("ovn-sbctl", "get", "Chassis", node.Chassis, "_uuid")
	got, gotErr := l.Run("ovn-sbctl", "get", "Port_Binding", "cr-"+g.port, "chassis")
	if err := errors.Join(wantErr, gotErr); err != nil || got == want {
		return err
	}
	return fmt.Errorf("the gateway %s is not on %s yet", g.port, node.Name)
}

// RecreateRouter replaces a VPC's logical router by a new row with the same ports and no load balancers.
func (l *Lab) RecreateRouter(vpc string) error {
	ports, portsErr := l.NBCtl("get", "Logical_Router", vpc, "ports")
	policies, policiesErr := l.NBCtl("get", "Logical_Router", vpc, "policies")
	if err := errors.Join(portsErr, policiesErr); err != nil {
		return err
	}
	return errOnly(l.NBCtl("destroy", "Logical_Router", vpc,
		"--", "create", "Logical_Router", "name="+vpc, "external_ids:vendor=kube-ovn", "ports="+ports, "policies="+policies))
}

// SetEIP makes an OvnEip of the type nat, or gives one other addresses.
func (s *Subnet) SetEIP(name string, ips Addrs) error { return s.publishEIP(name, "nat", ips) }

// AllocateEIP makes an OvnEip of the type nat, and returns the addresses that a real kube-ovn-controller gives it.
func (s *Subnet) AllocateEIP(name string) (ips Addrs, err error) {
	if err := s.lab.publish("OvnEip", fields{"name": name}, fields{"externalSubnet": s.Name, "type": "nat"}, nil); err != nil {
		return nil, err
	}
	err = Poll(patience, func() error {
		status, err := s.lab.Kubectl("get", OvnEips.GroupResource().String(), name, "--output=jsonpath={.status.v4Ip} {.status.v6Ip}")
		ips = nil
		for text := range strings.FieldsSeq(status) {
			ip, parseErr := netip.ParseAddr(text)
			ips, err = append(ips, ip), errors.Join(err, parseErr)
		}
		if err == nil && len(ips) == 0 {
			err = fmt.Errorf("the OvnEip %s has no address yet", name)
		}
		return err
	})
	return ips, err
}

// DeleteEIP deletes an OvnEip, if it exists, and waits for any finalizer.
func (l *Lab) DeleteEIP(name string) error {
	return errOnly(l.Kubectl("delete", "--ignore-not-found", OvnEips.GroupResource().String(), name))
}

func (s *Subnet) publishEIP(name, kind string, ips Addrs) error {
	v4, v6 := textOrEmpty(ips.V4()), textOrEmpty(ips.V6())
	spec := fields{"externalSubnet": s.Name, "type": kind, "v4Ip": v4, "v6Ip": v6}
	return s.lab.publish("OvnEip", fields{"name": name}, spec, fields{"v4Ip": v4, "v6Ip": v6, "ready": true})
}

// RouteTo has the underlay's physical router spread the connections to some addresses over nodes, as it would for BGP speakers there.
func (s *Subnet) RouteTo(ips Addrs, nodes ...*Node) error {
	return s.lab.lan.router.Do(func() error {
		errs := []error{sysctl("ipv4/fib_multipath_hash_policy", "1"), sysctl("ipv6/fib_multipath_hash_policy", "1")}
		for _, ip := range ips {
			route := &netlink.Route{Dst: ipNet(hostPrefix(ip))}
			errs = append(errs, onLink(s.link, func(link netlink.Link) error {
				for _, n := range nodes {
					route.MultiPath = append(route.MultiPath, &netlink.NexthopInfo{LinkIndex: link.Attrs().Index, Gw: s.NodeIPs(n).like(ip).AsSlice()})
				}
				return netlink.RouteReplace(route)
			}))
		}
		return errors.Join(errs...)
	})
}

// Forward makes a pod a NAT gateway: what comes to one of its addresses goes on to another address, masqueraded.
func (p *Pod) Forward(from, to netip.AddrPort) error {
	rules := fmt.Sprintf(`table ip gateway {
		chain before { type nat hook prerouting priority dstnat; ip daddr %s meta l4proto { tcp, udp } th dport %d dnat to %s; }
		chain after { type nat hook postrouting priority srcnat; oifname eth0 masquerade; }
	}`, from.Addr(), from.Port(), to)
	return inOrder(
		func() error { return p.Do(enableForwarding) },
		func() error { return p.NFT(rules) },
	)
}

// NFT runs commands of nft in the host.
func (h *Host) NFT(commands string) error {
	cache, err := cacheDir()
	if err != nil {
		return err
	}
	return errOnly(h.Run(filepath.Join(cache, "nftables", "bin", "nft"), commands))
}
