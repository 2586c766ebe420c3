// Package proxy_test shows by packets how the hosts are served with kubeProxyReplacement, and no kube-proxy.
// The specs with the label kernel also run under `make test-kernel`.
package proxy_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// hostPort is where the backends listen that are not on the pod network.
const hostPort = 8090

var (
	l          = &Lab{}
	n1, n2, n3 *lab.Node
	// lan is a plain underlay, and the outside host's way to the nodes.
	lan *lab.Subnet
	// web1 and twin are overlay pods on n1, web2 is one on n2, and client one on n3.
	web1, twin, web2, client *lab.Pod
	// onLAN, central and onHost are on n1: in lan, behind a centralized gateway, and on the host's network.
	onLAN, central, onHost *lab.Pod
	// offCluster stands for the lab's remote host as a backend.
	offCluster *lab.Pod
	// tenant is in another VPC, and has the addresses of web1.
	tenant *lab.Pod
	used   int
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestProxy(t *testing.T) { Run(t, "Proxy") }

var _ = l.Register(lab.Options{NoFlowCache: true}, func() {
	n1, n2, n3 = l.Nodes[0], l.Nodes[1], l.Nodes[2]
	lan = Must(l.AddSubnet(lab.SubnetSpec{Name: "lan", CIDR: lab.UnderlayCIDR, Provider: "provider"}))
	Must(l.AddSubnet(lab.SubnetSpec{Name: "central", CIDR: "10.20.0.0/24,fd00:10:20::/64"}))
	Must(l.Kubectl("patch", "subnet", "central", "--type=merge", `--patch={"spec": {"gatewayType": "centralized", "gatewayNode": "node-3"}}`))
	Must(l.AddSubnet(lab.SubnetSpec{Name: "tenant-net", VPC: "tenant", CIDR: l.Subnet(lab.DefaultSubnet).CIDR}))
	ports := []lab.Port{{Protocol: lab.TCP, Number: hostPort}, {Protocol: lab.UDP, Number: hostPort}, {Protocol: lab.SCTP, Number: hostPort}}
	web := map[string]string{"app": "web"}
	pods := Must(l.AddPods(
		lab.PodSpec{Name: "web1", Node: n1, Labels: web}, lab.PodSpec{Name: "twin", Node: n1}, lab.PodSpec{Name: "web2", Node: n2, Labels: web},
		lab.PodSpec{Name: "client", Node: n3}, lab.PodSpec{Name: "on-lan", Node: n1, Subnet: lan.Name}, lab.PodSpec{Name: "central", Node: n1, Subnet: "central"},
		lab.PodSpec{Name: "on-host", Node: n1, HostNetwork: true, Ports: ports}))
	web1, twin, web2, client, onLAN, central, onHost = pods[0], pods[1], pods[2], pods[3], pods[4], pods[5], pods[6]
	tenant = Must(l.AddPod(lab.PodSpec{Name: "tenant", Node: n1, Subnet: "tenant-net", IPs: web1.IPs}))
	offCluster = &lab.Pod{Host: l.Remote}
	Must(l.Remote.Serve(l.Remote.IPs, ports...))
	for _, pod := range pods[:4] {
		Do(pod.LeaveByNode())
	}
	Do(l.PublishAPIServer())
	Do(l.StartProxies(lab.ProgramOptions{}))
	if !lab.InKernel() {
		Do(l.StartDaemons(lab.ProgramOptions{}))
	}
})

var _ = BeforeEach(func() { l.Use(lab.ReplaceKubeProxy) })

var _ = JustAfterEach(func() {
	if CurrentSpecReport().Failed() {
		GinkgoWriter.Println(n1.NFT("list", "ruleset"))
	}
})

// service is a Service with the port 80 in every protocol. Its slices are written by hand, so that a change is one step.
type service struct {
	name       string
	clusterIPs lab.Addrs
}

// backend is an endpoint, with more of its fields in YAML's flow style.
type backend struct {
	*lab.Pod
	more string
}

const draining = "conditions: {ready: false, serving: true, terminating: true}"

// given makes a Service for the length of the spec.
func given(spec string, pods ...*lab.Pod) *service {
	GinkgoHelper()
	used++
	s := &service{name: fmt.Sprint("service-", used)}
	s.clusterIPs = l.GivenService(s.name, AllPorts+", "+spec)
	DeferCleanup(l.Delete, s.slices("", nil))
	s.use(pods...)
	return s
}

func (s *service) use(pods ...*lab.Pod) {
	GinkgoHelper()
	var backends []backend
	for _, pod := range pods {
		backends = append(backends, backend{Pod: pod})
	}
	s.useAs(backends...)
}

func (s *service) useAs(backends ...backend) {
	GinkgoHelper()
	Do(l.Apply(s.slices("", backends)))
}

func (s *service) slices(annotations string, backends []backend) string {
	var manifests []string
	for i, family := range []string{"IPv4", "IPv6"} {
		var endpoints []string
		port := 80
		for _, b := range backends {
			more := b.more
			if b.Node != nil {
				more = fmt.Sprintf("nodeName: %s, targetRef: {kind: Pod, name: %s}, %s", b.Node.Name, b.Name, more)
			}
			if len(b.Interfaces) == 0 {
				port = hostPort
			}
			endpoints = append(endpoints, Endpoint(b.IPs[i], more))
		}
		manifests = append(manifests, fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: %s,
			metadata: {name: %s-%d, labels: {kubernetes.io/service-name: %[2]s}, annotations: {%[4]s}}, %s, endpoints: [%s]}`,
			family, s.name, i, annotations, strings.ReplaceAll(AllPorts, "80", fmt.Sprint(port)), strings.Join(endpoints, ", ")))
	}
	return strings.Join(manifests, "\n---\n")
}

// everyWay is port 80 by each protocol. Outside a guest, SCTP is played through raw sockets, which conntrack does not translate.
func everyWay(ips lab.Addrs) Requests {
	if lab.InKernel() {
		return AllProtocols(ips)
	}
	return Port80(ips, lab.TCP, lab.UDP)
}

// at is the Service's node ports on some addresses.
func (s *service) at(ips lab.Addrs) Requests {
	GinkgoHelper()
	ports, _, err := l.NodePorts("default", s.name)
	Do(err)
	var requests Requests
	for _, request := range everyWay(ips) {
		requests = append(requests, lab.To(request.Protocol, request.To.Addr(), ports[request.Protocol]))
	}
	return requests
}

// announce gives a LoadBalancer Service addresses on the LAN, where nothing steers them.
func (s *service) announce(from *lab.Node) lab.Addrs {
	GinkgoHelper()
	used++
	a := Must(lan.Announce("default", s.name, lan.Pool(used%16), from))
	DeferCleanup(a.Withdraw)
	return a.IPs
}

func from(host *lab.Host, requests Requests) Check { return From(host, requests).Briefly() }

// restart replaces a node's proxy until the spec ends.
func restart(node *lab.Node, args ...string) {
	GinkgoHelper()
	Do(Must(node.StartProxy(lab.ProgramOptions{Args: args})).WaitReady())
	if len(args) > 0 {
		DeferCleanup(func() { restart(node) })
	}
}
