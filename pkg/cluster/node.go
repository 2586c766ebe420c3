package cluster

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Node is a Kubernetes Node, without anything that a heartbeat changes.
type Node struct {
	lb.Node
	// IPs has all its addresses. Kube-OVN routes only the InternalIPs to it through the join Subnet.
	IPs, InternalIPs []netip.Addr
	// NotReady is set if the condition Ready is false or unknown.
	NotReady bool
	// Leaving is set while the Node is being deleted, or the cluster autoscaler is about to delete it.
	Leaving bool
}

const taintToBeDeleted = "ToBeDeletedByClusterAutoscaler"

func newNode(in *corev1.Node) *Node {
	n := &Node{Node: lb.Node{
		Name:      shared(in.Name),
		Zone:      shared(in.Labels[corev1.LabelTopologyZone]),
		ChassisID: strings.TrimSpace(in.Annotations[apis.AnnotationChassis]),
	}}
	// OVSDB answers a NUL by closing the connection, which would stop the writes of every owner.
	if strings.ContainsRune(n.ChassisID, 0) {
		n.ChassisID = ""
	}
	for _, condition := range in.Status.Conditions {
		n.NotReady = n.NotReady || condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue
	}
	n.Leaving = in.DeletionTimestamp != nil || slices.ContainsFunc(in.Spec.Taints, func(t corev1.Taint) bool { return t.Key == taintToBeDeleted })
	for _, address := range in.Status.Addresses {
		ip, err := lb.ParseIP(address.Address)
		if err != nil {
			continue
		}
		n.IPs = append(n.IPs, ip)
		if address.Type == corev1.NodeInternalIP {
			n.InternalIPs = append(n.InternalIPs, ip)
		}
	}
	slices.SortFunc(n.IPs, netip.Addr.Compare)
	return n
}

// Kind implements Object.
func (*Node) Kind() Kind { return KindNode }

// Key implements Object.
func (n *Node) Key() Name { return Name{Name: n.Name} }
