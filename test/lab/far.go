package lab

import (
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink"
)

// NarrowMTU is that of the link on the way to the host that AddFarHost makes.
const NarrowMTU = 1280

var (
	narrowNetwork = ranges{netip.MustParsePrefix("172.20.0.0/24"), netip.MustParsePrefix("fd00:172:20::/64")}
	farNetwork    = ranges{netip.MustParsePrefix("172.20.1.0/24"), netip.MustParsePrefix("fd00:172:20:1::/64")}
)

// AddFarHost makes a host that is two routers away from the underlays. The link between the routers
// is narrow, which neither the host nor a pod can know but by path MTU discovery. Call it once.
func (l *Lab) AddFarHost() (*Host, error) {
	far, farErr := l.newHost("far")
	middle, middleErr := l.newHost("far-router")
	if err := errors.Join(farErr, middleErr); err != nil {
		return nil, err
	}
	far.IPs = farNetwork.at(2)
	return far, inOrder(
		func() error { return middle.Do(enableForwarding) },
		func() error { return l.connect(l.lan.router, middle, "narrow", narrowNetwork, NarrowMTU) },
		func() error { return l.connect(middle, far, "wide", farNetwork, lanMTU) },
		func() error {
			return l.lan.router.Do(func() error {
				return errors.Join(addRoute("narrow", farNetwork[0], narrowNetwork.at(2), 0), addRoute("narrow", farNetwork[1], narrowNetwork.at(2), 0))
			})
		},
		l.bindGateways,
	)
}

// AddFarAddress gives the far host a second address in each family, for Request.From.
func AddFarAddress(far *Host) (Addrs, error) {
	addrs := farNetwork.at(3)
	return addrs, far.Do(func() error { return addSecondary("wide", farNetwork.withLength(addrs)...) })
}

// RouteFromOutside has Lab.Outside send its packets for some addresses to a node's address on the underlay.
func (s *Subnet) RouteFromOutside(ips Addrs, n *Node) error {
	return s.lab.Outside.Do(func() error {
		var errs []error
		for _, ip := range ips {
			errs = append(errs, addRoute(s.link, hostPrefix(ip), s.NodeIPs(n), 0))
		}
		return errors.Join(errs...)
	})
}

// bindGateways tells OVN the MAC of the physical gateway of each U2O Subnet. For a next
// hop that a policy names, stock OVN sends its neighbour solicitation to the wrong group.
func (l *Lab) bindGateways() error {
	var c commands
	for _, s := range l.allSubnets() {
		if !s.U2O || !s.Gateway.V6().IsValid() {
			continue
		}
		err := l.lan.router.Do(func() error {
			return onLink(s.link, func(link netlink.Link) error {
				c.add("static-mac-binding-add", s.VPC+"-"+s.Name, s.Gateway.V6().String(), link.Attrs().HardwareAddr.String())
				return nil
			})
		})
		if err != nil {
			return err
		}
	}
	return errOnly(l.NBCtl(append(c, "--", "sync")...))
}

// connect cables a host to a router, which becomes its default gateway.
func (l *Lab) connect(router, host *Host, link string, network ranges, mtu int) error {
	return inOrder(
		func() error {
			return cable(cableEnd{router.ns, link, l.newMAC()}, cableEnd{host.ns, link, l.newMAC()}, mtu)
		},
		func() error {
			return router.Do(func() error { return addAddress(link, network.withLength(network.at(1))...) })
		},
		func() error {
			return host.Do(func() error {
				return errors.Join(addAddress(link, network.withLength(network.at(2))...), addDefaultRoutes(link, network.at(1), 0))
			})
		},
	)
}

// RouteBeyond has a node reach the far host through the underlay's gateway.
func (s *Subnet) RouteBeyond(n *Node) error {
	return n.ns.do(func() error {
		return errors.Join(addRoute(s.hostLink(), farNetwork[0], s.Gateway, 0), addRoute(s.hostLink(), farNetwork[1], s.Gateway, 0))
	})
}
