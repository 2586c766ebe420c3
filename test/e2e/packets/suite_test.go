// Package packets_test shows what becomes of single packets: fragments, ICMP errors, floods, and UDP flows
// that outlive their backends. It runs on the userspace datapath, and under `make test-kernel` on the kernel's.
package packets_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/examples"
	"github.com/ovnlb/ovnlb/test/lab"
)

// network is an underlay. Its pods are two on n1 and one on n2, and are backends only where a spec's slices say so.
type network struct {
	*lab.Subnet
	first, second, remote *lab.Pod
	// stranger is a second pair of addresses of the outside host.
	stranger lab.Addrs
	used     int
}

var (
	l      = &Lab{}
	n1, n2 *lab.Node
	// networks are untagged and tagged, with a router port and without.
	networks []*network
	// client, web and spare are overlay pods on n1, and far is one on n2.
	client, web, spare, far *lab.Pod
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestPackets(t *testing.T) { Run(t, "Packets") }

var _ = l.Register(lab.Options{ServiceCIDR: "192.0.2.0/26,2001:db8:96::/112"}, func() {
	n1, n2 = l.Nodes[0], l.Nodes[1]
	Do(l.StartDaemons(lab.ProgramOptions{}))
	specs := []lab.SubnetSpec{
		{Name: "untagged", Provider: "first", CIDR: "192.0.2.64/26", U2O: true},
		{Name: "tagged", Provider: "first", CIDR: "192.0.2.128/26", VLAN: 100, U2O: true},
		{Name: "plain", Provider: "first", CIDR: "192.0.2.192/26", VLAN: 200},
	}
	if lab.Emulated() {
		// Each network costs minutes there, and the other two have a router port and a tag between them.
		specs = slices.Delete(specs, 1, 2)
	}
	podSpecs := Replicas("overlay", lab.PodSpec{}, n1, n1, n1, n2)
	for i, spec := range specs {
		spec.CIDR += fmt.Sprintf(",2001:db8:10%d::/64", i+1)
		spec.EnableExternalLBAddress = true
		subnet := Must(l.AddSubnet(spec))
		networks = append(networks, &network{Subnet: subnet, stranger: Must(subnet.AddOutsideAddress())})
		podSpecs = append(podSpecs, Replicas(spec.Name, lab.PodSpec{Subnet: spec.Name}, n1, n1, n2)...)
	}
	pods := Must(l.AddPods(podSpecs...))
	client, web, spare, far = pods[0], pods[1], pods[2], pods[3]
	for i, n := range networks {
		n.first, n.second, n.remote = pods[4+3*i], pods[5+3*i], pods[6+3*i]
	}
})

var _ = BeforeEach(func() { l.Use() })

var _ = Describe("The lab", func() {
	It("carries the examples", func() {
		l.Use(PreferLocal)
		Do(examples.Play(l.Lab))
	})
})

const ports = "ports: [{name: http, port: 80}, {name: udp, port: 80, protocol: UDP}, {name: sctp, port: 80, protocol: SCTP}]"

// balancer is the manifest of a Local LoadBalancer Service with no selector.
func balancer(name, more string) string {
	return Service(name, "type: LoadBalancer, externalTrafficPolicy: Local, allocateLoadBalancerNodePorts: false, "+more)
}

// backends is the manifest of a Service's slices in both families. Writing them by hand makes a change one step.
func backends(service string, pods ...*lab.Pod) string {
	var manifests []string
	for i, family := range []string{"IPv4", "IPv6"} {
		var endpoints []string
		for _, pod := range pods {
			endpoints = append(endpoints, Endpoint(pod.IPs[i], "nodeName: "+pod.Node.Name, "targetRef: {kind: Pod, name: "+pod.Name+"}"))
		}
		manifests = append(manifests, fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: %s,
			metadata: {name: %s-%d, labels: {kubernetes.io/service-name: %[2]s}}, %[4]s, endpoints: [%s]}`,
			family, service, i, ports, strings.Join(endpoints, ", ")))
	}
	return strings.Join(manifests, "\n---\n")
}

// nextIPs returns addresses of the pool that no recent spec has used.
func (n *network) nextIPs() lab.Addrs {
	n.used++
	return n.Pool(n.used % 16)
}

// announce gives the Service of the network's name new addresses, for the length of the spec.
func (n *network) announce(from *lab.Node) *lab.Announcement {
	GinkgoHelper()
	a := Must(n.Announce("default", n.Name, n.nextIPs(), from))
	DeferCleanup(a.Withdraw)
	return a
}

// exposed is a network's Service.
type exposed struct {
	*network
	*lab.Announcement
}

// exposeAll gives each network a Service for its first pod, announced from n1, and waits until they answer.
func exposeAll(spec func(*network) string) []exposed {
	GinkgoHelper()
	var all []exposed
	for _, n := range networks {
		l.Given(balancer(n.Name, spec(n)), backends(n.Name, n.first))
		all = append(all, exposed{n, n.announce(n1)})
	}
	l.Await(each(all, func(e exposed) Check { return e.fromOutside(Port80(e.IPs)).Reaches(e.first) })...)
	return all
}

func open(*network) string { return ports }

func (e exposed) fromOutside(requests Requests) Check {
	return From(l.Outside, requests.As(e.Outside)).Briefly()
}

func each(all []exposed, check func(exposed) Check) []Check {
	var checks []Check
	for _, e := range all {
		checks = append(checks, check(e))
	}
	return checks
}

func (n *network) provider() *lab.Provider { return l.Provider(n.Provider) }

// sendToMAC has the outside host address its frames for ips to a MAC, until the spec ends.
func (n *network) sendToMAC(ips lab.Addrs, mac []byte) {
	GinkgoHelper()
	for _, ip := range ips {
		Do(n.SendToMAC(ip, slices.Clone(mac)))
		// The entry is gone already if the spec has set it twice.
		DeferCleanup(func() { _ = n.SendToMAC(ip, nil) })
	}
}
