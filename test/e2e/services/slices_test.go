package services_test

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var _ = Describe("A Service's backends", func() {
	BeforeEach(func() { l.Use() })

	It("come from all slices, each once, in its best state and with its slice's port", func() {
		const unready = "conditions: {ready: false}"
		vips := l.GivenService("merged", HTTPPort)
		vip := vips[:1]
		a, b, c := web[0].IPs.V4(), web[1].IPs.V4(), web[2].IPs.V4()
		last := Slice("merged-c", "merged", 8080, Endpoint(c))
		l.Given(Slice("merged-a", "merged", 80, Endpoint(a), Endpoint(b, unready)), Slice("merged-b", "merged", 80, Endpoint(a), Endpoint(b)), last)
		Eventually(l.Rows).WithArguments(ServiceOwner("merged")).Should(ConsistOf(
			HaveField("VIPs", HaveKeyWithValue(vip.String()+":80", fmt.Sprintf("%s:80,%s:80,%s:8080", a, b, c)))))
		l.Await(From(c3, Port80(vip)).Reaches(web...), From(c3, Port80(vips[1:])).IsRefused())
		ports := map[string]uint16{}
		for _, result := range c3.Sample(Port80(vip)[0], 60) {
			ports[result.Server] = result.ServerPort
		}
		Expect(ports).To(Equal(map[string]uint16{web[0].Name: 80, web[1].Name: 80, web[2].Name: 8080}))

		Do(l.Delete(last))
		l.Await(From(c3, Port80(vip)).Reaches(web[:2]...))
	})

	It("get the number of a named target port, also through a port with no name", func() {
		vips := l.GivenService("named", "type: LoadBalancer, externalTrafficPolicy: Local, allocateLoadBalancerNodePorts: false, "+selectWeb+"ports: [{port: 80, targetPort: alt}]")
		ingress := IPs("203.0.113.7")
		Do(l.SetIngress("default", "named", ingress...))
		for _, request := range Port80(append(vips, ingress...)) {
			l.Await(From(c3, Requests{request}).Reaches(web...))
			Expect(c3.Connect(request).ServerPort).To(BeEquivalentTo(8080))
		}
	})

	It("can be on a host's network or outside the cluster, with no targetRef or node", func() {
		agent := l.GivenPods(lab.PodSpec{Name: "agent", Node: n2, HostNetwork: true, Ports: lab.DefaultPorts[:1], Labels: map[string]string{"app": "agent"}})[0]
		DeferCleanup(Must(l.Remote.Serve(l.Remote.IPs, lab.DefaultPorts[0])).Close)
		listed := l.GivenService("listed", HTTPPort)[:1]
		l.Given(Slice("listed", "listed", 80, Endpoint(agent.IPs.V4()), Endpoint(l.Remote.IPs.V4()), Endpoint(web[0].IPs.V4())))
		local := Port80(l.GivenService("agent", "selector: {app: agent}, "+localPolicy+HTTPPort))
		l.Await(From(c3, Port80(listed)).AnsweredBy(agent.Name, l.Remote.Name, web[0].Name), From(c2, local).Reaches(agent), From(c1, local).IsDropped())
	})

	It("reach themselves, and then see the VIP as the source", func() {
		pod := l.GivenPods(Replicas("alone", lab.PodSpec{}, n3)...)[0]
		vips := l.GivenService("alone", "selector: {app: alone}, "+AllPorts)
		l.Await(From(pod.Host, Port80(vips, lab.TCP, lab.UDP)).Reaches(pod).SeenAs(vips))
	})
})
