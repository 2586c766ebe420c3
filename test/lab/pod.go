package lab

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PodSpec describes a pod. Only Name and Node are needed.
type PodSpec struct {
	Name string
	// Namespace is made if it does not exist. The default is "default".
	Namespace string
	Node      *Node
	Labels    map[string]string
	// Ports are declared and served. The default is DefaultPorts, or none on the host network.
	Ports []Port
	// Subnet holds the primary interface. The default is DefaultSubnet.
	Subnet string
	// IPs fixes the primary addresses.
	IPs Addrs
	// ForeignIPs are what the pod's status has in place of those, as if another CNI were the primary one. Nothing answers on them.
	ForeignIPs Addrs
	// Attachments names more subnets, each with a CNIProvider, to attach as Multus does.
	Attachments []string
	HostNetwork bool
	Unready     bool
	// VM makes it a KubeVirt machine called Name, run by a launcher pod of another name.
	VM bool
	// Exists means that someone else has made the Pod object.
	Exists bool
}

// Pod is a Pod object and what runs in it. Its Host.Name is what its servers answer with.
type Pod struct {
	*Host
	Namespace string
	// ObjectName is the name of the Pod object, which differs from Name for a VM.
	ObjectName string
	Node       *Node
	// Interfaces has the primary interface first, and is empty on the host network.
	Interfaces []*Interface

	lab     *Lab
	spec    PodSpec
	server  *Server
	deleted bool
}

// Interface is a pod's place on a subnet.
type Interface struct {
	Subnet *Subnet
	// Port names the logical port and the IP object.
	Port string
	MAC  net.HardwareAddr
	IPs  Addrs

	// hostLink is the end of the veth pair that is in br-int.
	hostLink string
	// netns is the path of the pod's network namespace, which Kube-OVN notes on that interface.
	netns string
}

// podLink is the name that a pod's nth Interface has inside the pod.
func podLink(n int) string {
	if n == 0 {
		return "eth0"
	}
	return fmt.Sprintf("net%d", n)
}

// AddPod is AddPods for one.
func (l *Lab) AddPod(spec PodSpec) (*Pod, error) {
	pods, err := l.AddPods(spec)
	if err != nil {
		return nil, err
	}
	return pods[0], nil
}

// AddPods starts pods. As on a real node, each has a working network before its status says so.
func (l *Lab) AddPods(specs ...PodSpec) ([]*Pod, error) {
	var (
		pods        []*Pod
		ports       commands
		boot, start []func() error
	)
	for _, spec := range specs {
		p, err := l.newPod(spec)
		if err != nil {
			return nil, fmt.Errorf("adding pod %s: %w", spec.Name, err)
		}
		for _, i := range p.Interfaces {
			ports.addPort(i.Subnet, i.Port, i.MAC, i.IPs, fmt.Sprintf("external_ids:pod=%q", p.Namespace+"/"+p.Name))
		}
		pods = append(pods, p)
		boot = append(boot, func() error { return inOrder(p.createObject, p.publishIPs, p.boot) })
		start = append(start, func() error { return p.SetReady(!spec.Unready) })
	}
	if len(ports) > 0 {
		if _, err := l.NBCtl(ports...); err != nil {
			return nil, err
		}
	}
	err := inOrder(
		func() error { return together(boot...) },
		func() error { return l.awaitPorts(pods...) },
		func() error { return l.floodTo(pods) },
		func() error { return together(start...) },
	)
	if err != nil {
		return nil, fmt.Errorf("adding pods: %w", err)
	}
	return pods, nil
}

// floodTo makes sure that the LAN's ARP requests reach new pods on an underlay. A northd from before July 2026 leaves a
// port out of the flood groups if it comes together with a change of any ACL, until it next recomputes everything.
func (l *Lab) floodTo(pods []*Pod) error {
	for _, p := range pods {
		if slices.ContainsFunc(p.Interfaces, func(i *Interface) bool { return i.Subnet.Provider != "" }) {
			return errOnly(l.AppCtl(l.Northd, "inc-engine/recompute"))
		}
	}
	return nil
}

func (l *Lab) newPod(spec PodSpec) (p *Pod, err error) {
	if spec.Node == nil {
		return nil, errors.New("it has no node")
	}
	spec.Namespace = cmp.Or(spec.Namespace, metav1.NamespaceDefault)
	if spec.Namespace != metav1.NamespaceDefault {
		if err := l.AddNamespace(spec.Namespace); err != nil {
			return nil, err
		}
	}
	p = &Pod{lab: l, spec: spec, Namespace: spec.Namespace, Node: spec.Node, Host: &Host{Name: spec.Name, lab: l}}
	p.ObjectName = p.newObjectName()
	if spec.HostNetwork {
		p.ns, p.IPs = spec.Node.ns, spec.Node.IPs
		return p, nil
	}
	if spec.Ports == nil {
		p.spec.Ports = DefaultPorts
	}
	for n, name := range append([]string{cmp.Or(spec.Subnet, DefaultSubnet)}, spec.Attachments...) {
		i := &Interface{Subnet: l.Subnet(name), Port: spec.Name + "." + spec.Namespace, MAC: l.newMAC(), hostLink: fmt.Sprintf("pod%d_h", l.nextID())}
		if i.Subnet == nil {
			return nil, fmt.Errorf("there is no subnet %s", name)
		}
		if i.Subnet.CNIProvider != "ovn" {
			i.Port += "." + i.Subnet.CNIProvider
		}
		if n == 0 && spec.IPs != nil {
			i.IPs = spec.IPs
			i.Subnet.reserve(i.IPs)
		} else if i.IPs, err = i.Subnet.allocate(); err != nil {
			return nil, err
		}
		p.Interfaces = append(p.Interfaces, i)
	}
	p.IPs = p.Interfaces[0].IPs
	if l.hasDataplane() {
		p.ns, err = l.newNamespace(spec.Name + "." + spec.Namespace)
	}
	return p, err
}

func (p *Pod) boot() (err error) {
	if !p.lab.hasDataplane() {
		return nil
	}
	addrs := p.IPs
	for n, i := range p.Interfaces {
		if err := p.wire(n, i); err != nil {
			return err
		}
		if n > 0 {
			addrs = append(addrs[:len(addrs):len(addrs)], i.IPs...)
		}
	}
	p.server, err = p.Serve(addrs, p.spec.Ports...)
	return err
}

func (p *Pod) wire(n int, i *Interface) error {
	link, table := podLink(n), 0
	if n > 0 {
		table = 100 + n
	}
	mtu := podMTU
	if i.Subnet.underlay() {
		mtu = lanMTU
	}
	if err := cable(cableEnd{ns: p.Node.ns, name: i.hostLink}, cableEnd{p.ns, link, i.MAC}, mtu); err != nil {
		return err
	}
	err := p.ns.do(func() error {
		errs := []error{addAddress(link, i.Subnet.ranges.withLength(i.IPs)...)}
		for _, addr := range i.IPs {
			errs = append(errs, addDefaultRoutes(link, Addrs{i.Subnet.podGateway().like(addr)}, table))
			if table != 0 {
				// What is sent from an attachment's address leaves by that attachment.
				rule := netlink.NewRule()
				rule.Src, rule.Table = ipNet(hostPrefix(addr)), table
				errs = append(errs, netlink.RuleAdd(rule))
			}
		}
		if table != 0 {
			errs = append(errs, addLinkRoutes(link, i.Subnet.ranges, table))
		}
		return errors.Join(errs...)
	})
	if err != nil {
		return err
	}
	i.netns = "/run/netns/" + p.ns.name
	return p.Node.bind(i)
}

func (n *Node) bind(i *Interface) error {
	return errOnly(n.VSCtl("add-port", "br-int", i.hostLink, "--", "set", "Interface", i.hostLink, "external_ids:iface-id="+i.Port, "external_ids:pod_netns="+i.netns,
		fmt.Sprintf("external_ids:ip=%q", i.IPs)))
}

func (l *Lab) awaitPorts(pods ...*Pod) error {
	var c commands
	for _, p := range pods {
		for _, i := range p.Interfaces {
			c.add("wait-until", "Logical_Switch_Port", i.Port, "up=true")
		}
	}
	if len(c) == 0 || !l.hasDataplane() {
		return nil
	}
	return inOrder(func() error { return errOnly(l.NBCtl(c...)) }, l.Sync)
}

// AddAddresses gives the pod's primary port more addresses, so that it can stand for many clients.
func (p *Pod) AddAddresses(count int) ([]Addrs, error) {
	i := p.Interfaces[0]
	var added []Addrs
	all := texts(i.IPs)
	for range count {
		addrs, err := i.Subnet.allocate()
		if err == nil {
			err = p.ns.do(func() error { return addSecondary(podLink(0), i.Subnet.ranges.withLength(addrs)...) })
		}
		if err != nil {
			return nil, err
		}
		added, all = append(added, addrs), append(all, texts(addrs)...)
	}
	_, err := p.lab.NBCtl("lsp-set-addresses", i.Port, i.MAC.String()+" "+strings.Join(all, " "))
	return added, errors.Join(err, p.lab.Sync())
}

// Heard is Server.Heard.
func (p *Pod) Heard(from netip.Addr) int { return p.server.Heard(from) }

// StopServing closes the pod's sockets and leaves its status alone, like a crash that no probe has seen.
func (p *Pod) StopServing() error {
	server := p.server
	if server == nil {
		return nil
	}
	return server.Close()
}

// ResumeServing undoes StopServing.
func (p *Pod) ResumeServing() error { return p.server.open() }

// Delete removes the pod at once, with its ports and IP objects. It may be called twice.
func (p *Pod) Delete() error {
	if p.deleted {
		return nil
	}
	p.deleted = true
	l := p.lab
	errs := []error{p.deleteObject(p.ObjectName, 0), p.StopServing()}
	for _, i := range p.Interfaces {
		errs = append(errs, errOnly(l.NBCtl("--if-exists", "lsp-del", i.Port)), l.withdraw(IPs, "", i.Port))
		if l.hasDataplane() {
			errs = append(errs, errOnly(p.Node.VSCtl("--no-wait", "--if-exists", "del-port", i.hostLink)))
		}
		i.Subnet.release(i.IPs)
	}
	if l.hasDataplane() && !p.spec.HostNetwork {
		errs = append(errs, p.ns.remove())
	}
	return errors.Join(errs...)
}

// DeletePods deletes pods concurrently.
func DeletePods(pods ...*Pod) error {
	var steps []func() error
	for _, p := range pods {
		steps = append(steps, p.Delete)
	}
	return together(steps...)
}

// RunDeployment stands in for the scheduler: it starts one pod of a Deployment on each of the nodes,
// named "<deployment>-<node>". The template's logical_switch annotation chooses the subnet.
func (l *Lab) RunDeployment(namespace, name string, nodes ...*Node) ([]*Pod, error) {
	ctx, cancel := l.bounded()
	defer cancel()
	deployment, err := l.Kube.AppsV1().Deployments(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	template := deployment.Spec.Template
	var ports []Port
	for _, container := range template.Spec.Containers {
		for _, port := range container.Ports {
			ports = append(ports, Port{Name: port.Name, Protocol: cmp.Or(port.Protocol, corev1.ProtocolTCP), Number: uint16(port.ContainerPort)})
		}
	}
	var specs []PodSpec
	for _, node := range nodes {
		specs = append(specs, PodSpec{
			Name: name + "-" + node.Name, Namespace: namespace, Node: node, Labels: template.Labels, Ports: ports,
			Subnet: template.Annotations["ovn.kubernetes.io/logical_switch"], HostNetwork: template.Spec.HostNetwork,
		})
	}
	return l.AddPods(specs...)
}
