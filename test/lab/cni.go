package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Plug plays the CNI plugin for a pod to which a real kube-ovn-controller gives its port. It returns nil, and
// no error, while that has yet to annotate the object.
func (n *Node) Plug(object *corev1.Pod) (p *Pod, err error) {
	l := n.lab
	p = &Pod{lab: l, Node: n, Namespace: object.Namespace, ObjectName: object.Name, Host: &Host{Name: object.Name, lab: l}}
	if object.Spec.HostNetwork {
		p.ns, p.IPs = n.ns, n.IPs
		return p, nil
	}
	annotation := func(key string) string { return object.Annotations["ovn.kubernetes.io/"+key] }
	if annotation("routed") != "true" {
		return nil, nil
	}
	id := l.nextID()
	i := &Interface{Subnet: l.Subnet(annotation("logical_switch")), Port: object.Name + "." + object.Namespace, hostLink: fmt.Sprintf("pod%d_h", id)}
	if i.MAC, err = net.ParseMAC(annotation("mac_address")); err != nil {
		return nil, err
	}
	for text := range strings.SplitSeq(annotation("ip_address"), ",") {
		ip, err := netip.ParseAddr(text)
		if err != nil {
			return nil, err
		}
		i.IPs = append(i.IPs, ip)
	}
	p.Interfaces, p.IPs = []*Interface{i}, i.IPs
	if p.ns, err = l.newNamespace(fmt.Sprint("sandbox-", id)); err != nil {
		return nil, err
	}
	return p, inOrder(
		func() error { return p.wire(0, i) },
		func() error {
			return errOnly(n.VSCtl("wait-until", "Interface", i.hostLink, "external_ids:ovn-installed=true"))
		},
	)
}

// Unplug undoes Plug.
func (p *Pod) Unplug() error {
	if len(p.Interfaces) == 0 {
		return nil
	}
	return errors.Join(errOnly(p.Node.VSCtl("--no-wait", "--if-exists", "del-port", p.Interfaces[0].hostLink)), p.ns.remove())
}

// AddressForControlPlane is where the API server reaches what this process serves.
func AddressForControlPlane() netip.Addr {
	if InKernel() {
		return guestAddr.Addr()
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}
