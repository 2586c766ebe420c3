package lab

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Migrate moves a VM to another node under a new launcher pod. Its ports, addresses and sockets stay as they are.
func (p *Pod) Migrate(to *Node) error {
	oldObject := p.ObjectName
	return inOrder(func() error { return p.moveTo(to) }, func() error { return p.finishMigration(oldObject) })
}

// BeginMigration is Migrate up to the moment at which both launchers are unready. finish does the rest.
func (p *Pod) BeginMigration(to *Node) (finish func() error, err error) {
	oldObject := p.ObjectName
	return func() error { return p.finishMigration(oldObject) }, inOrder(
		func() error { return p.moveTo(to) },
		func() error { return p.SetReady(false) },
		// Kubernetes may otherwise publish the two changes in the other order, which no migration has.
		p.awaitListed,
		func() error { return p.setReady(oldObject, false) },
	)
}

func (p *Pod) moveTo(to *Node) error {
	if !p.spec.VM {
		return fmt.Errorf("%s is not a VM", p.Name)
	}
	from := p.Node
	p.Node, p.ObjectName = to, p.newObjectName()
	steps := []func() error{p.createObject}
	if p.lab.hasDataplane() {
		for n, i := range p.Interfaces {
			steps = append(steps, func() error { return p.moveAndAnnounce(podLink(n), i, from) })
		}
	}
	return inOrder(append(steps, p.publishIPs, func() error { return p.lab.awaitPorts(p) })...)
}

func (p *Pod) finishMigration(oldObject string) error {
	return inOrder(func() error { return p.SetReady(true) }, func() error { return p.deleteObject(oldObject, 0) })
}

// awaitListed waits until every EndpointSlice that has one of the VM's addresses has its present launcher.
func (p *Pod) awaitListed() error {
	isVMs := func(e discoveryv1.Endpoint) bool { return slices.Contains(texts(p.IPs), e.Addresses[0]) }
	isPresent := func(e discoveryv1.Endpoint) bool { return e.TargetRef != nil && e.TargetRef.Name == p.ObjectName }
	return Poll(patience, func() error {
		ctx, cancel := p.lab.bounded()
		defer cancel()
		list, err := p.lab.Kube.DiscoveryV1().EndpointSlices(p.Namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, slice := range list.Items {
			if slices.ContainsFunc(slice.Endpoints, isVMs) && !slices.ContainsFunc(slice.Endpoints, isPresent) {
				return fmt.Errorf("the EndpointSlice %s lacks %s", slice.Name, p.ObjectName)
			}
		}
		return nil
	})
}

// moveAndAnnounce moves an interface to the VM's new node. On an underlay the VM then announces itself, as QEMU makes it,
// until the LAN and its old node have seen it there. Kube-OVN's build of OVN announces none of its ports, so nothing else would tell the LAN.
func (p *Pod) moveAndAnnounce(link string, i *Interface, from *Node) error {
	if !i.Subnet.underlay() {
		return p.lab.moveInterface(i, from, p.Node)
	}
	segment := p.lab.providers[i.Subnet.Provider].segment()
	oldPort, err := p.lab.lan.portOf(segment, i.MAC)
	if err != nil {
		return err
	}
	oldPatch := from.learnedPort(i)
	if err := p.lab.moveInterface(i, from, p.Node); err != nil {
		return err
	}
	return Poll(patience, func() error {
		if err := p.SendFrame(link, rarpFrame(i.MAC)); err != nil {
			return err
		}
		if oldPatch != "" && from.learnedPort(i) == oldPatch {
			return fmt.Errorf("%s has not seen %s leave", from.Name, i.MAC)
		}
		port, err := p.lab.lan.portOf(segment, i.MAC)
		if err == nil && (port == "" || port == oldPort) {
			return fmt.Errorf("the LAN has not seen %s on %s", i.MAC, p.Node.Name)
		}
		return err
	})
}

// learnedPort returns the port on which a node's provider bridge has last seen an interface, or "".
func (n *Node) learnedPort(i *Interface) string {
	table, _ := n.AppCtl("fdb/show", n.lab.providers[i.Subnet.Provider].Bridge) // An empty table tells the same.
	for line := range strings.Lines(table) {
		if strings.Contains(line, i.MAC.String()) {
			return strings.Fields(line)[0]
		}
	}
	return ""
}

// rarpFrame is the reverse ARP request by which QEMU announces a VM.
func rarpFrame(mac net.HardwareAddr) []byte {
	reverseRequest := []byte{0x80, 0x35, 0, 1, 0x08, 0, 6, 4, 0, 3}
	unknownIP := []byte{0, 0, 0, 0}
	return slices.Concat(broadcastMAC, mac, reverseRequest, mac, unknownIP, mac, unknownIP)
}

func (l *Lab) moveInterface(i *Interface, from, to *Node) error {
	chassis, err := l.SBCtl("get", "Chassis", to.Chassis, "_uuid")
	if err != nil {
		return err
	}
	target, err := netns.GetFromName(to.ns.name)
	if err != nil {
		return err
	}
	return errors.Join(inOrder(
		func() error { return errOnly(from.VSCtl("del-port", i.hostLink)) },
		func() error {
			return from.ns.do(func() error {
				return onLink(i.hostLink, func(link netlink.Link) error { return netlink.LinkSetNsFd(link, int(target)) })
			})
		},
		cableEnd{ns: to.ns, name: i.hostLink}.bringUp,
		func() error { return to.bind(i) },
		func() error {
			return errOnly(l.SBCtl("wait-until", "Port_Binding", i.Port, "chassis="+chassis, "up=true"))
		},
	), target.Close())
}
