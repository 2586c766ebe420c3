package lab

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// Migrate moves a VM to another node under a new launcher pod. Its ports, addresses and sockets stay as they are.
func (p *Pod) Migrate(to *Node) error {
	if !p.spec.VM {
		return fmt.Errorf("%s is not a VM", p.Name)
	}
	from, oldObject := p.Node, p.ObjectName
	p.Node, p.ObjectName = to, p.newObjectName()
	steps := []func() error{p.createObject}
	if p.lab.hasDataplane() {
		for _, i := range p.Interfaces {
			steps = append(steps, func() error { return p.lab.moveInterface(i, from, to) })
		}
	}
	return inOrder(append(steps,
		p.publishIPs,
		func() error { return p.lab.awaitPorts(p) },
		func() error { return p.SetReady(true) },
		func() error { return p.deleteObject(oldObject, 0) },
	)...)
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
