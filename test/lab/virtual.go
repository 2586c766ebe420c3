package lab

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
)

// HoldVirtualIP has the pod serve an IPv4 address of its Subnet, as under keepalived. As in Kube-OVN, the address
// is in the Subnet's vips, and has a virtual port and no IP object. They go with the Subnet.
func (p *Pod) HoldVirtualIP(ip netip.Addr) error {
	l, i := p.lab, p.Interfaces[0]
	port := i.Subnet.Name + "-vip-" + ip.String()
	var c commands
	c.add("lsp-add", i.Subnet.Name, port)
	c.add("set", "Logical_Switch_Port", port, "type=virtual", "options:virtual-ip="+ip.String(), "options:virtual-parents="+i.Port)
	claim := func() error {
		if err := p.SendFrame(podLink(0), gratuitousARP(i.MAC, ip)); err != nil {
			return err
		}
		return errOnly(l.SBCtl("--timeout=1", "wait-until", "Port_Binding", port, "virtual_parent="+i.Port))
	}
	return inOrder(
		func() error {
			return errOnly(l.Kubectl("patch", Subnets.GroupResource().String(), i.Subnet.Name, "--type=merge", fmt.Sprintf(`--patch={"spec": {"vips": [%q]}}`, ip)))
		},
		func() error { return errOnly(l.NBCtl(c...)) },
		func() error { return p.Do(func() error { return addAddress(podLink(0), hostPrefix(ip)) }) },
		func() error {
			_, err := p.Serve([]netip.Addr{ip}, p.spec.Ports...)
			return err
		},
		l.Sync,
		func() error { return Poll(patience, claim) },
	)
}

func gratuitousARP(mac net.HardwareAddr, ip netip.Addr) []byte {
	request := []byte{0x08, 0x06, 0, 1, 0x08, 0, 6, 4, 0, 1}
	return slices.Concat(broadcastMAC, mac, request, mac, ip.AsSlice(), broadcastMAC, ip.AsSlice())
}
