package lab

import (
	"fmt"
	"os"
	"path/filepath"
)

// HideIPs deletes the pod's IP objects. The pod and its ports keep working.
func (p *Pod) HideIPs() error {
	for _, i := range p.Interfaces {
		err := p.lab.withdraw(IPs, "", i.Port)
		if err != nil {
			return err
		}
	}
	return nil
}

// ShowIPs undoes HideIPs.
func (p *Pod) ShowIPs() error { return p.publishIPs() }

// Hide deletes the Subnet object. The switch and its pods keep working.
func (s *Subnet) Hide() error { return s.lab.withdraw(Subnets, "", s.Name) }

// Show undoes Hide, and any edit to a field that the lab sets.
func (s *Subnet) Show() error { return s.publish() }

// PowerOff stops a VM. As in Kube-OVN, its ports and IP objects stay, and no node binds the ports.
func (p *Pod) PowerOff() error {
	if !p.spec.VM {
		return fmt.Errorf("%s is not a VM", p.Name)
	}
	steps := []func() error{func() error { return p.deleteObject(p.ObjectName, 0) }}
	for _, i := range p.Interfaces {
		steps = append(steps,
			func() error { return errOnly(p.Node.VSCtl("del-port", i.hostLink)) },
			func() error { return errOnly(p.lab.NBCtl("wait-until", "Logical_Switch_Port", i.Port, "up=false")) })
	}
	return inOrder(steps...)
}

// PowerOn undoes PowerOff, under a new launcher pod.
func (p *Pod) PowerOn() error {
	p.ObjectName = p.newObjectName()
	steps := []func() error{p.createObject}
	for _, i := range p.Interfaces {
		steps = append(steps, func() error { return p.Node.bind(i) })
	}
	return inOrder(append(steps,
		func() error { return p.lab.awaitPorts(p) },
		func() error { return p.SetReady(true) },
	)...)
}

// LoseSouthbound restarts the southbound server on an empty database, which northd and the nodes then fill again.
// The nodes wait for northd, because the ovn-controller of OVN 25.03.0 crashes if it finds the database empty.
func (l *Lab) LoseSouthbound() error {
	file := filepath.Join(l.Dir, "sb.db")
	return inOrder(
		l.SB.Kill,
		func() error { return l.onEveryNode(func(n *Node) error { return n.OVNController.Pause() }) },
		func() error { return os.Remove(file) },
		func() error { return errOnly(l.Run("ovsdb-tool", "create", file, l.Program("ovn-sb.ovsschema"))) },
		l.SB.Start,
		func() error { return errOnly(l.NBCtl("--wait=sb", "sync")) },
		func() error { return l.onEveryNode(func(n *Node) error { return n.OVNController.Resume() }) },
	)
}
