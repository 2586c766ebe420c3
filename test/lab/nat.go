package lab

import (
	"fmt"
	"net/netip"
)

// AddEIP makes an OvnEip of the type nat. A real kube-ovn-controller chooses its addresses, or else the lab does.
func (s *Subnet) AddEIP(name string) (Addrs, error) {
	if s.lab.realKubeOVN {
		return s.AllocateEIP(name)
	}
	ips, err := s.allocate()
	if err != nil {
		return nil, err
	}
	return ips, s.SetEIP(name, ips)
}

// RouteOut gives the gateway's VPC default routes through the underlay's physical router.
func (g *Gateway) RouteOut() error {
	var c commands
	c.add("lr-route-add", g.vpc, anyIPv4.String(), g.subnet.Gateway.V4().String())
	c.add("lr-route-add", g.vpc, anyIPv6.String(), g.subnet.Gateway.V6().String())
	return errOnly(g.subnet.lab.NBCtl(c...))
}

// AddSNAT has some of the VPC's subnets leave under a new EIP, as OvnSnatRules do, and returns its addresses.
func (g *Gateway) AddSNAT(subnets ...*Subnet) (Addrs, error) {
	l, eip := g.subnet.lab, g.vpc+"-snat"
	ips, err := g.subnet.AddEIP(eip)
	if err != nil {
		return nil, err
	}
	if !l.realKubeOVN {
		var c commands
		for _, s := range subnets {
			for _, prefix := range s.ranges {
				c.add("lr-nat-add", g.vpc, "snat", ips.like(prefix.Addr()).String(), prefix.String())
			}
		}
		return ips, errOnly(l.NBCtl(c...))
	}
	for _, s := range subnets {
		rule := fmt.Sprintf("{apiVersion: kubeovn.io/v1, kind: OvnSnatRule, metadata: {name: %s}, spec: {ovnEip: %s, vpcSubnet: %[1]s}}", s.Name, eip)
		if err := l.Apply(rule); err != nil {
			return nil, err
		}
	}
	return ips, l.awaitNAT(ips, len(subnets))
}

// AddFloatingIP makes an OvnFip for a pod of the VPC, and returns its addresses. One that names the pod's IP object is
// distributed, and so is translated on the pod's node. One that names only addresses is translated on the gateway's.
func (g *Gateway) AddFloatingIP(pod *Pod, distributed bool) (Addrs, error) {
	l, port := g.subnet.lab, pod.Interfaces[0]
	ips, err := g.subnet.AddEIP(pod.Name)
	if err != nil {
		return nil, err
	}
	v4, v6 := textOrEmpty(port.IPs.V4()), textOrEmpty(port.IPs.V6())
	spec := fields{"ovnEip": pod.Name, "vpc": g.vpc, "v4Ip": v4, "v6Ip": v6}
	var onNode []string
	if distributed {
		spec = fields{"ovnEip": pod.Name, "ipName": port.Port}
		onNode = []string{port.Port, port.MAC.String()}
	}
	if l.realKubeOVN {
		return ips, inOrder(
			func() error { return l.publish("OvnFip", fields{"name": pod.Name}, spec, nil) },
			func() error { return l.awaitNAT(ips, 1) })
	}
	var c commands
	for _, inner := range port.IPs {
		c.add(append([]string{"lr-nat-add", g.vpc, "dnat_and_snat", ips.like(inner).String(), inner.String()}, onNode...)...)
	}
	status := fields{"vpc": g.vpc, "v4Eip": textOrEmpty(ips.V4()), "v4Ip": v4, "ready": true}
	return ips, inOrder(
		func() error { return errOnly(l.NBCtl(c...)) },
		func() error { return l.publish("OvnFip", fields{"name": pod.Name}, spec, status) })
}

// awaitNAT waits until a real kube-ovn-controller has written so many NAT rows for each address.
func (l *Lab) awaitNAT(external []netip.Addr, count int) error {
	return Poll(patience, func() error {
		for _, ip := range external {
			rows, err := l.NBList("NAT", fmt.Sprintf("external_ip=%q", ip))
			if err != nil {
				return err
			}
			if len(rows) < count {
				return fmt.Errorf("%s has %d of %d NAT rows", ip, len(rows), count)
			}
		}
		return nil
	})
}
