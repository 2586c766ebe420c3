// Package affinity_test shows with packets that sessionAffinity: ClientIP is exact.
package affinity_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// crowdSize is how many clients there are in each family.
const crowdSize = 30

var (
	l = &Lab{}
	// n1 and n2 are in zone-a, and n3 in zone-b.
	n1, n2, n3 *lab.Node
	// crowd is a pod on n1 that sends from each of sources.
	crowd   *lab.Pod
	sources []lab.Addrs
	// web has five pods on n1, and then one on n3.
	web []*lab.Pod
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestAffinity(t *testing.T) { Run(t, "Affinity") }

var _ = l.Register(lab.Options{NoFlowCache: true}, populate)

func populate() {
	n1, n2, n3 = l.Nodes[0], l.Nodes[1], l.Nodes[2]
	Do(l.StartDaemons(lab.ProgramOptions{}))
	pods := Must(l.AddPods(append(Replicas("web", lab.PodSpec{}, n1, n1, n1, n1, n1, n3), lab.PodSpec{Name: "crowd", Node: n1})...))
	web, crowd = pods[:6:6], pods[6]
	sources = Must(crowd.AddAddresses(crowdSize))
}

const (
	ports  = "ports: [{name: http, port: 80}, {name: udp, port: 80, protocol: UDP}]"
	byHash = `ovnlb.io/affinity-by-hash: "true"`
)

func affinity(seconds int) string {
	return fmt.Sprintf("sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: %d}}, ", seconds)
}

// owner is a Service or a rule with affinity, whose backends are set in one step.
type owner struct {
	name string
	vips lab.Addrs
	// isLocal means that the crowd gets only the backends on its own node.
	isLocal bool
	// manifest lists some backends.
	manifest func([]*lab.Pod) string
}

func (o *owner) setBackends(pods ...*lab.Pod) {
	GinkgoHelper()
	l.Given(o.manifest(pods))
}

func (o *owner) await(pods ...*lab.Pod) {
	GinkgoHelper()
	l.AwaitAddresses(o.name, o.vips, pods...)
}

// givenService makes a Service whose slices hint each backend for its own zone, if hinted is set.
func givenService(name, spec, annotation string, hinted bool) *owner {
	GinkgoHelper()
	l.Given(strings.Replace(Service(name, spec+affinity(600)+ports), "name: "+name, fmt.Sprintf("name: %s, annotations: {%s}", name, annotation), 1))
	return &owner{
		name: ServiceOwner(name), vips: Must(l.ClusterIPs("default", name)), isLocal: hinted || spec != "",
		manifest: func(pods []*lab.Pod) string { return slicesOf(name, hinted, pods) },
	}
}

func slicesOf(service string, hinted bool, pods []*lab.Pod) string {
	var manifests []string
	for i, family := range []string{"IPv4", "IPv6"} {
		var endpoints []string
		for _, pod := range pods {
			more := []string{"nodeName: " + pod.Node.Name, "targetRef: {kind: Pod, name: " + pod.ObjectName + "}"}
			if hinted {
				more = append(more, "hints: {forZones: [{name: "+pod.Node.Zone+"}]}")
			}
			endpoints = append(endpoints, Endpoint(pod.IPs[i], more...))
		}
		manifests = append(manifests, fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: %s,
			metadata: {name: %s-%d, labels: {kubernetes.io/service-name: %[2]s}}, %[4]s, endpoints: [%s]}`,
			family, service, i, ports, strings.Join(endpoints, ", ")))
	}
	return strings.Join(manifests, "\n---\n")
}

// localRule is a SwitchLBRule, which prefers local backends.
func localRule(name string, number int, annotations ...string) *owner {
	vips := IPs(fmt.Sprint("203.0.113.", number), fmt.Sprint("2001:db8:113::", number))
	return &owner{name: RuleOwner(name), vips: vips, isLocal: true, manifest: func(pods []*lab.Pod) string {
		var ips []string
		for _, pod := range pods {
			ips = append(ips, fmt.Sprintf("%q, %q", pod.IPs.V4(), pod.IPs.V6()))
		}
		spec := fmt.Sprintf("vip: %q, sessionAffinity: ClientIP, endpoints: [%s], %s", vips, strings.Join(ips, ", "), ports)
		return Rule(name, spec, append(annotations, `ovn.kubernetes.io/service_health_check: "false"`)...)
	}}
}

// client is one source's way to one address.
type client struct {
	owner string
	lab.Request
}

// survey has each client make some connections at once, and returns who answered it. All must agree. No datagram is
// sent again, so an answer shows that the first one was not lost.
func survey(owners []*owner, burst int) map[client]string {
	GinkgoHelper()
	servers := map[client]string{}
	var mu sync.Mutex
	var wrong []string
	for _, o := range owners {
		for _, request := range Port80(o.vips, lab.TCP, lab.UDP) {
			var running sync.WaitGroup
			for _, source := range sources {
				c := client{o.name, Requests{request.Once().Within(Patience / 3)}.As(source)[0]}
				running.Go(func() {
					sample := connectAtOnce(c.Request, burst)
					mu.Lock()
					defer mu.Unlock()
					servers[c] = sample[0].Server
					if len(sample.Servers()) != 1 || sample[0].Outcome != lab.Answered {
						wrong = append(wrong, fmt.Sprintf("%s to %s/%s of %s: %s", c.From, c.To, c.Protocol, o.name, sample))
					}
				})
			}
			running.Wait()
			Expect(wrong).To(BeEmpty())
		}
	}
	return servers
}

func connectAtOnce(request lab.Request, count int) lab.Sample {
	sample := make(lab.Sample, count)
	var running sync.WaitGroup
	for i := range sample {
		running.Go(func() { sample[i] = crowd.Connect(request) })
	}
	running.Wait()
	return sample
}

// expectStaying expects that only the clients of the pods that have left have moved, and those all.
func expectStaying(before, after map[client]string, left ...*lab.Pod) {
	GinkgoHelper()
	var wrong []string
	for c, server := range before {
		hasLeft := slices.Contains(lab.Names(left...), server)
		if hasLeft == (after[c] == server) {
			wrong = append(wrong, fmt.Sprintf("%s to %s/%s of %s: %s, and then %s", c.From, c.To, c.Protocol, c.owner, server, after[c]))
		}
	}
	Expect(wrong).To(BeEmpty())
}

// serversOf returns who answered at an address.
func serversOf(servers map[client]string, vip netip.Addr) []string {
	var names []string
	for c, server := range servers {
		if c.To.Addr() == vip {
			names = append(names, server)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// flowsOn returns the flows of a node's br-int that are within a match.
func flowsOn(node *lab.Node, match string) []string {
	GinkgoHelper()
	return slices.Collect(strings.Lines(Must(node.OFCtl("-O", "OpenFlow15", "--no-stats", "--sort", "dump-flows", "br-int", match))))
}

// awaitOurFlows waits until the crowd's node has the daemon's flows, which follow OVN's first learning flow.
func awaitOurFlows() {
	GinkgoHelper()
	Eventually(n1.Flows).WithArguments("br-int").Should(ContainElement(ContainSubstring("clone(")))
}
