package lab

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// MetalLBNamespace holds the ServiceL2Status objects.
const MetalLBNamespace = "metallb-system"

// SetIngress gives a LoadBalancer Service its ingress IPs, as MetalLB's controller does.
func (l *Lab) SetIngress(namespace, name string, ips ...netip.Addr) error {
	var ingress []corev1.LoadBalancerIngress
	for _, ip := range ips {
		ingress = append(ingress, corev1.LoadBalancerIngress{IP: ip.String()})
	}
	patch, err := json.Marshal(fields{"status": fields{"loadBalancer": fields{"ingress": ingress}}})
	if err != nil {
		return err
	}
	ctx, cancel := l.bounded()
	defer cancel()
	_, err = l.Kube.CoreV1().Services(namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

// Announcement plays MetalLB's speakers for one Service. The announcing node answers ARP and
// neighbour discovery with its bridge's MAC. It also stands in for kube-proxy: a connection
// that reaches the host, because nothing steered it into OVN, is answered under HostName.
type Announcement struct {
	IPs Addrs
	// Node is the announcing node, or nil.
	Node *Node
	// NoStatus stops MoveTo and Withdraw from touching ServiceL2Status objects, which then go stale.
	NoStatus bool

	subnet          *Subnet
	namespace, name string
	ports           []Port
	standIn         *Server
	statuses        []string
}

// HostName is what a node's stand-in for kube-proxy answers with.
func HostName(n *Node) string { return "host/" + n.Name }

// Announce sets a Service's ingress IPs, usually from Pool, and announces them from a node.
// The stand-in for kube-proxy serves the ports that the Service has now.
func (s *Subnet) Announce(namespace, name string, ips Addrs, from *Node) (*Announcement, error) {
	service, err := s.lab.service(namespace, name)
	if err != nil {
		return nil, err
	}
	a := &Announcement{IPs: ips, subnet: s, namespace: namespace, name: name}
	for _, port := range service.Spec.Ports {
		a.ports = append(a.ports, Port{Protocol: port.Protocol, Number: uint16(port.Port)})
	}
	if s.lab.realMetalLB {
		err = a.requestAddresses()
	} else {
		err = errors.Join(s.lab.AddNamespace(MetalLBNamespace), s.lab.SetIngress(namespace, name, ips...))
	}
	if err != nil {
		return nil, err
	}
	return a, a.MoveTo(from)
}

// MoveTo announces from another node, and returns once Lab.Outside has heard.
func (a *Announcement) MoveTo(n *Node) error {
	if err := a.Withdraw(); err != nil {
		return err
	}
	a.Node = n
	if a.subnet.lab.hasDataplane() {
		if err := inOrder(a.answer, a.awaitOutside); err != nil {
			return fmt.Errorf("announcing %s from %s: %w", a.IPs, n.Name, err)
		}
	}
	if a.NoStatus || a.subnet.lab.realMetalLB {
		return nil
	}
	return a.SetStatuses(n)
}

// vipLink is where the announcing node has the IPs. The kernel answers ARP and ND for those on the underlay's interface.
func (a *Announcement) vipLink() string {
	if a.subnet.lab.realMetalLB {
		return "lo"
	}
	return a.subnet.hostLink()
}

func (a *Announcement) answer() (err error) {
	n := a.Node
	for _, ip := range a.IPs {
		if !n.lab.realMetalLB {
			n.announced[ip] = a.subnet
		}
		if err := n.ns.do(func() error { return addSecondary(a.vipLink(), hostPrefix(ip)) }); err != nil {
			return err
		}
	}
	ports := a.ports
	if n.KubeProxy != nil || n.Proxy != nil {
		ports = nil
	}
	a.standIn, err = n.StandIn(a.IPs, ports...)
	if err == nil && n.lab.realMetalLB {
		err = a.advertise()
	}
	return err
}

// StandIn answers under HostName on addresses that the node has.
func (n *Node) StandIn(ips Addrs, ports ...Port) (*Server, error) {
	return (&Host{Name: HostName(n), lab: n.lab, ns: n.ns}).Serve(ips, ports...)
}

// awaitOutside repeats the gratuitous packets, as MetalLB does, until the outside host has no other MAC for the VIPs.
func (a *Announcement) awaitOutside() error {
	l := a.subnet.lab
	mac := a.Node.BridgeMAC(l.providers[a.subnet.Provider])
	return Poll(patience, func() error {
		for _, ip := range a.IPs {
			if l.realMetalLB {
				break // Its speaker sends them.
			}
			if err := a.Node.SendFrame(a.subnet.hostLink(), gratuitousFrame(ip, mac)); err != nil {
				return err
			}
		}
		return l.Outside.ns.do(func() error {
			neighbours, err := netlink.NeighList(0, netlink.FAMILY_ALL)
			for _, neighbour := range neighbours {
				ip, _ := netip.AddrFromSlice(neighbour.IP)
				if slices.Contains(a.IPs, ip.Unmap()) && len(neighbour.HardwareAddr) > 0 && !slices.Equal(neighbour.HardwareAddr, mac) {
					return fmt.Errorf("the outside host still has %s at %s", ip, neighbour.HardwareAddr)
				}
			}
			return err
		})
	})
}

// Withdraw ends the announcement. The Service keeps its ingress IPs.
func (a *Announcement) Withdraw() error {
	var errs []error
	if n := a.Node; a.standIn != nil {
		errs = append(errs, a.standIn.Close())
		for _, ip := range a.IPs {
			delete(n.announced, ip)
			errs = append(errs, n.ns.do(func() error { return removeAddress(a.vipLink(), hostPrefix(ip)) }))
		}
	}
	a.Node, a.standIn = nil, nil
	if a.subnet.lab.realMetalLB {
		errs = append(errs, a.stopAdvertising())
	} else if !a.NoStatus {
		errs = append(errs, a.SetStatuses())
	}
	return errors.Join(errs...)
}

// SetStatuses replaces the Service's ServiceL2Status objects by one for each node, whoever really announces.
func (a *Announcement) SetStatuses(nodes ...*Node) error {
	l := a.subnet.lab
	for _, name := range a.statuses {
		if err := l.withdraw(ServiceL2Statuses, MetalLBNamespace, name); err != nil {
			return err
		}
	}
	a.statuses = nil
	for _, n := range nodes {
		name := fmt.Sprintf("l2-%05d", l.nextID())
		labels := fields{"metallb.io/node": n.Name, "metallb.io/service-name": a.name, "metallb.io/service-namespace": a.namespace}
		err := l.publish("ServiceL2Status", fields{"name": name, "namespace": MetalLBNamespace, "labels": labels},
			fields{}, fields{"node": n.Name, "serviceName": a.name, "serviceNamespace": a.namespace})
		if err != nil {
			return err
		}
		a.statuses = append(a.statuses, name)
	}
	return nil
}

// SendToMAC makes Lab.Outside send its frames for an address to a MAC of the test's choice,
// such as a pod's, or one that no switch knows. A nil MAC undoes that.
func (s *Subnet) SendToMAC(ip netip.Addr, mac net.HardwareAddr) error {
	return s.lab.Outside.ns.do(func() error {
		return onLink(s.link, func(link netlink.Link) error {
			neighbour := &netlink.Neigh{LinkIndex: link.Attrs().Index, IP: ip.AsSlice(), HardwareAddr: mac, State: netlink.NUD_PERMANENT}
			if mac == nil {
				return netlink.NeighDel(neighbour)
			}
			return netlink.NeighSet(neighbour)
		})
	})
}

// SendFrame sends Ethernet frames from one of the host's links.
func (h *Host) SendFrame(link string, frames ...[]byte) error {
	return h.Do(func() error {
		return onLink(link, func(link netlink.Link) error {
			fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
			if err != nil {
				return err
			}
			for i := 0; i < len(frames) && err == nil; i++ {
				err = unix.Sendto(fd, frames[i], 0, &unix.SockaddrLinklayer{Ifindex: link.Attrs().Index})
			}
			return errors.Join(err, unix.Close(fd))
		})
	})
}

// gratuitousFrame is an ARP announcement (RFC 5227) or an unsolicited neighbour advertisement (RFC 4861).
func gratuitousFrame(ip netip.Addr, mac net.HardwareAddr) []byte {
	addr := ip.AsSlice()
	if ip.Is4() {
		arpRequest := []byte{0x08, 0x06, 0, 1, 0x08, 0, 6, 4, 0, 1}
		return slices.Concat(broadcastMAC, mac, arpRequest, mac, addr, broadcastMAC, addr)
	}
	const advertisement, overrideFlag, targetMACOption = 136, 0x20, 2
	allNodes := netip.IPv6LinkLocalAllNodes().AsSlice()
	message := slices.Concat([]byte{advertisement, 0, 0, 0, overrideFlag, 0, 0, 0}, addr, []byte{targetMACOption, 1}, mac)
	length := byte(len(message))
	pseudoHeader := slices.Concat(addr, allNodes, []byte{0, 0, 0, length, 0, 0, 0, unix.IPPROTO_ICMPV6})
	binary.BigEndian.PutUint16(message[2:], internetChecksum(slices.Concat(pseudoHeader, message)))
	header := []byte{0x86, 0xdd, 0x60, 0, 0, 0, 0, length, unix.IPPROTO_ICMPV6, 255}
	return slices.Concat([]byte{0x33, 0x33, 0, 0, 0, 1}, mac, header, addr, allNodes, message)
}

// internetChecksum takes an even number of bytes.
func internetChecksum(data []byte) uint16 {
	var sum uint32
	for word := range slices.Chunk(data, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}
