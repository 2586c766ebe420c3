package source

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Node is a Kubernetes Node, without anything that a heartbeat changes.
type Node struct {
	lb.Node
	IPs []netip.Addr
}

func newNode(in *corev1.Node) *Node {
	n := &Node{Node: lb.Node{
		Name:    shared(in.Name),
		Zone:    shared(in.Labels[corev1.LabelTopologyZone]),
		Chassis: strings.TrimSpace(in.Annotations[apis.AnnotationChassis]),
	}}
	// OVSDB answers a NUL by closing the connection, which would stop the writes of every owner.
	if strings.ContainsRune(n.Chassis, 0) {
		n.Chassis = ""
	}
	for _, address := range in.Status.Addresses {
		if ip, err := lb.ParseIP(address.Address); err == nil {
			n.IPs = append(n.IPs, ip)
		}
	}
	slices.SortFunc(n.IPs, netip.Addr.Compare)
	return n
}

// Nodes returns the nodes by name. The caller must not change the result.
func (c *Cluster) Nodes() []lb.Node {
	if c.nodeList == nil {
		c.nodeList = []lb.Node{}
		for n := range All[*Node](c) {
			c.nodeList = append(c.nodeList, n.Node)
		}
		slices.SortFunc(c.nodeList, func(a, b lb.Node) int { return cmp.Compare(a.Name, b.Name) })
	}
	return c.nodeList
}

// nodeAt returns the name of the node that has an address, or "".
func (c *Cluster) nodeAt(ip netip.Addr) string {
	name := ""
	for _, n := range c.nodesAt[ip] {
		if name == "" || n.Name < name {
			name = n.Name
		}
	}
	return name
}

// Kind implements Object.
func (*Node) Kind() Kind { return KindNode }

// Key implements Object.
func (n *Node) Key() Name { return Name{Name: n.Name} }

func (n *Node) index(c *Cluster, present bool) {
	c.nodeList = nil
	for _, ip := range n.IPs {
		c.nodesAt.set(ip, n, present)
	}
}

func (n *Node) affect(c *Cluster, impact *Impact) {
	for _, ip := range n.IPs {
		c.affectAddress(ip, impact)
	}
	impact.NodesChanged = true
}

// NodeDependent returns the owners whose rows can depend on the set of nodes.
func (c *Cluster) NodeDependent() []lb.Owner {
	var owners []lb.Owner
	hinted := func(s *Slice) bool {
		return slices.ContainsFunc(s.Members, func(m Member) bool { return m.Hints != nil })
	}
	for s := range All[*Service](c) {
		if s.InternalLocal || s.ExternalLocal || slices.ContainsFunc(c.slicesOf[s.Key()], hinted) {
			owners = append(owners, s.owner())
		}
	}
	for r := range All[*Rule](c) {
		owners = append(owners, r.owner())
	}
	return owners
}
