package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// ReplaceKubeProxy is the controller's flag for a cluster whose hosts ovnlb serves.
const ReplaceKubeProxy = "--kube-proxy-replacement"

// WithNetAdmin returns the start of a command that has the proxy's one capability.
func WithNetAdmin() []string {
	return []string{"/usr/bin/setpriv", "--no-new-privs", "--inh-caps=-all", "--bounding-set=-all,+net_admin"}
}

// StartProxy starts the node's proxy under the shipped ServiceAccount, in place of any earlier one. It does not wait.
// From then on an Announcement has no stand-in for kube-proxy.
func (n *Node) StartProxy(options ProgramOptions) (proxy *Program, err error) {
	if n.Switch == nil {
		return nil, errors.New("a lab that is only a control plane cannot run proxies")
	}
	if n.Proxy != nil {
		err = n.Proxy.Kill()
	}
	if err := errors.Join(err, n.lab.proxyManifests(), n.AddDefaultRoutes()); err != nil {
		return nil, err
	}
	as := role{account: "ovnlb-proxy", binary: "ovnlb-daemon", wrapper: WithNetAdmin(), subcommand: []string{"proxy"}}
	n.Proxy, err = n.lab.startProgram(as, n, []string{"--node-name=" + n.Name, "--service-cluster-ip-range=" + n.lab.options.ServiceCIDR}, options)
	return n.Proxy, err
}

// StartProxies starts every node's proxy, and waits until they are ready.
func (l *Lab) StartProxies(options ProgramOptions) error {
	for _, n := range l.Nodes {
		if _, err := n.StartProxy(options); err != nil {
			return err
		}
	}
	return l.onEveryNode(func(n *Node) error { return n.Proxy.WaitReady() })
}

// RunProxy runs a subcommand of the proxy on the node, to its end.
func (n *Node) RunProxy(args ...string) (string, error) {
	binary, err := Binary("ovnlb-daemon")
	if err != nil {
		return "", err
	}
	argv := slices.Concat(WithNetAdmin(), []string{binary, "proxy"}, args)
	return n.Run(argv[0], argv[1:]...)
}

// Get makes an HTTP request from the host.
func (h *Host) Get(url string) (Page, error) { return h.ns.machine().get(url) }

// NodePorts returns a Service's node port for each of its protocols, and its healthCheckNodePort.
func (l *Lab) NodePorts(namespace, name string) (ports map[corev1.Protocol]uint16, health uint16, err error) {
	service, err := l.service(namespace, name)
	if err != nil {
		return nil, 0, err
	}
	ports = map[corev1.Protocol]uint16{}
	for _, port := range service.Spec.Ports {
		ports[port.Protocol] = uint16(port.NodePort)
	}
	return ports, uint16(service.Spec.HealthCheckNodePort), nil
}

// PublishAPIServer gives the Service "kubernetes" its endpoint, which the lab's API server does not do itself.
func (l *Lab) PublishAPIServer() error {
	return l.Apply(fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
		metadata: {name: kubernetes, labels: {kubernetes.io/service-name: kubernetes}}, ports: [{name: https, port: 6443}], endpoints: [{addresses: [%s]}]}`, apiServerAddr))
}

// AddLocalRange makes every address of an IPv4 range the host's own.
func (h *Host) AddLocalRange(prefix netip.Prefix) error {
	return h.Do(func() error { return addAddress("lo", prefix) })
}
