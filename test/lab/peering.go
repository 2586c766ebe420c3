package lab

import "net/netip"

// peeringLink holds the addresses of the two router ports of a peering.
var peeringLink = ranges{netip.MustParsePrefix("169.254.100.0/30"), netip.MustParsePrefix("fd00:169:254::/126")}

// Peer does what Kube-OVN does for two Vpcs that name each other in vpcPeerings, and have static routes to
// each other's Subnet. A VPC can be in one peering at a time. The function that it returns ends the peering.
func (l *Lab) Peer(a, b *Subnet) (end func() error, err error) {
	var add, remove commands
	for i, side := range [][2]*Subnet{{a, b}, {b, a}} {
		vpc, remote := side[0].VPC, side[1]
		port, own, other := vpc+"-"+remote.VPC, peeringLink.at(1+i), peeringLink.at(2-i)
		add.add(append([]string{"lrp-add", vpc, port, l.newMAC().String()}, texts(peeringLink.withLength(own))...)...)
		add.add("set", "Logical_Router_Port", port, "peer="+remote.VPC+"-"+vpc)
		remove.add("lrp-del", port)
		for _, prefix := range remote.ranges {
			add.add("lr-route-add", vpc, prefix.String(), other.like(prefix.Addr()).String())
			remove.add("lr-route-del", vpc, prefix.String())
		}
	}
	end = func() error { return errOnly(l.NBCtl(remove...)) }
	return end, inOrder(func() error { return errOnly(l.NBCtl(add...)) }, l.Sync)
}
