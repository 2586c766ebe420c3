package services_test

import (
	"fmt"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const balancer = "type: LoadBalancer, " + selectWeb + HTTPPort

// Rows without locality are the same in both modes, so these specs run once.
var _ = Describe("A Service's addresses", func() {
	BeforeEach(func() { l.Use() })

	It("include ingress IPs, but for ipMode: Proxy, host names and those that kube-proxy guards", func() {
		direct, proxied := IPs("203.0.113.1", "2001:db8:113::1"), IPs("203.0.113.2")
		guarded, open := IPs("203.0.113.3"), IPs("2001:db8:113::3")
		l.GivenKubeProxy(slices.Concat(direct, proxied, guarded, open)...)
		mixedIPs := l.GivenService("mixed", balancer)
		Must(l.Kubectl("patch", "service", "mixed", "--subresource=status", "--type=merge", "-p", `{"status": {"loadBalancer": {"ingress": [
			{"hostname": "lb.example"}, {"ip": "203.0.113.2", "ipMode": "Proxy"}, {"ip": "203.0.113.1", "ipMode": "VIP"}, {"ip": "2001:db8:113::1"}]}}}`))
		rangedIPs := l.GivenService("ranged", "loadBalancerSourceRanges: [198.51.100.0/24], "+balancer)
		Do(l.SetIngress("default", "ranged", guarded[0], open[0]))

		l.AwaitAddresses(ServiceOwner("mixed"), slices.Concat(mixedIPs, direct), web...)
		l.AwaitAddresses(ServiceOwner("ranged"), slices.Concat(rangedIPs, open), web...)
		Expect(l.Rows(ServiceOwner("mixed"))).To(ConsistOf(HaveField("VIPs", HaveLen(4))))
		Verify(From(c3, Port80(slices.Concat(direct, open, rangedIPs))).Reaches(web...), From(c3, Port80(slices.Concat(proxied, guarded))).AnsweredBy(n1.Name))
	})

	It("include external IPs, unless they are turned off", func() {
		external := IPs("203.0.113.4", "2001:db8:113::4")
		l.GivenKubeProxy(external...)
		vips := l.GivenService("external", `externalIPs: [203.0.113.4, "2001:db8:113::4"], `+selectWeb+HTTPPort)
		l.Await(From(c3, Port80(external)).Reaches(web...))
		l.Use("--enable-external-ips=false")
		l.Await(From(c3, Port80(external)).AnsweredBy(n1.Name), From(c3, Port80(vips)).Reaches(web...))
	})

	It("never include a node's, a pod's or another Service's", func() {
		victim := l.GivenPods(Replicas("victim", lab.PodSpec{}, n2)...)[0]
		victimIPs := l.GivenService("victim", "selector: {app: victim}, "+HTTPPort)
		DeferCleanup(Must(n2.Serve(slices.Concat(n2.IPs, n2.JoinIPs), lab.DefaultPorts[0])).Close)
		for name, wanted := range map[string]lab.Addrs{
			"node": n2.IPs, "join": n2.JoinIPs, "pod": victim.IPs, "cluster-ip": victimIPs, "unused": IPs("10.16.200.1", "2001:db8:96::ffff"),
		} {
			vips := l.GivenService(name, fmt.Sprintf("externalIPs: [%q, %q], %s", wanted[0], wanted[1], selectWeb+HTTPPort))
			for _, addr := range wanted {
				l.AwaitEvent(ServiceOwner(name), "AddressRefused", addr.String())
			}
			l.AwaitAddresses(ServiceOwner(name), vips, web...)
		}
		// k3s reports the nodes' addresses as ingress IPs. kube-proxy serves those, so nothing is wrong.
		vips := l.GivenService("on-nodes", balancer)
		// The last address shows when the status has been read.
		beside := IPs("203.0.113.7")
		Do(l.SetIngress("default", "on-nodes", slices.Concat(n2.IPs, beside)...))
		l.AwaitAddresses(ServiceOwner("on-nodes"), slices.Concat(vips, beside), web...)
		Expect(l.Events("Service", "default", "on-nodes")).NotTo(ContainElement(HaveField("Reason", "AddressRefused")))
		l.Await(From(c3, Port80(slices.Concat(n2.IPs, n2.JoinIPs))).AnsweredBy(n2.Name), From(c3, Port80(slices.Concat(victim.IPs, victimIPs))).Reaches(victim))
	})

	It("are left alone if it is another proxy's, headless or an ExternalName", func() {
		external := IPs("203.0.113.5", "203.0.113.6")
		l.Given(Service("headless", "clusterIP: None, externalIPs: [203.0.113.5], "+selectWeb+HTTPPort),
			"{apiVersion: v1, kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: db.example, externalIPs: [203.0.113.6], "+HTTPPort+"}}")
		vips := l.GivenService("handed-over", selectWeb+HTTPPort)
		l.GivenKubeProxy(slices.Concat(external, vips)...)
		l.Await(From(c3, Port80(vips)).Reaches(web...))
		Must(l.Kubectl("label", "service", "handed-over", "service.kubernetes.io/service-proxy-name=other"))
		l.Await(From(c3, Port80(slices.Concat(external, vips))).AnsweredBy(n1.Name))
		for _, name := range []string{"headless", "alias", "handed-over"} {
			Expect(l.Rows(ServiceOwner(name))).To(BeEmpty())
		}
		Must(l.Kubectl("label", "service", "handed-over", "service.kubernetes.io/service-proxy-name-"))
		l.Await(From(c3, Port80(vips)).Reaches(web...))
	})

	It("lead to no endpoint of a slice that is labelled headless", func() {
		vips := l.GivenService("by-hand", HTTPPort)[:1]
		l.Given(Slice("kept", "by-hand", 8080, Endpoint(web[0].IPs[0])), Slice("ignored", "by-hand", 8080, Endpoint(web[1].IPs[0])))
		l.Await(From(c3, Port80(vips)).Reaches(web[:2]...))
		Must(l.Kubectl("label", "endpointslice", "ignored", "service.kubernetes.io/headless="))
		l.Await(From(c3, Port80(vips)).Reaches(web[0]))
	})

	It("go one by one, although one's text begins another's", func() {
		first := Service("first", "externalIPs: [203.0.113.1], "+selectWeb+HTTPPort)
		l.Given(first, Service("longer-ip", "externalIPs: [203.0.113.10], "+selectWeb+HTTPPort),
			Service("longer-port", "externalIPs: [203.0.113.1], "+selectWeb+"ports: [{port: 8080}]"))
		vips := IPs("203.0.113.1", "203.0.113.10")
		l.GivenKubeProxy(vips...)
		others := Requests{lab.To(lab.TCP, vips[1], 80), lab.To(lab.TCP, vips[0], 8080)}
		for range 2 {
			Do(l.Apply(first))
			l.Await(From(c3, others).Reaches(web...), From(c3, Port80(vips[:1])).Reaches(web...))
			Do(l.Delete(first))
			l.Await(From(c3, Port80(vips[:1])).AnsweredBy(n1.Name))
			Verify(From(c3, others).Reaches(web...))
		}
	})
})

var _ = Describe("Someone else's rows and variables", func() {
	It("outlast a restart, while ours come back when they are deleted", func() {
		l.Use()
		vips := l.GivenService("ours", selectWeb+localPolicy+HTTPPort)
		l.AwaitAddresses(ServiceOwner("ours"), vips, web...)
		foreign := IPs("203.0.113.99")
		Must(l.NBCtl("lb-add", "foreign", "203.0.113.99:80", web[0].IPs.V4().String()+":80", "--", "ls-lb-add", lab.DefaultSubnet, "foreign",
			"--", "set", "Chassis_Template_Var", n2.Chassis, "variables:foreign=kept"))
		DeferCleanup(func() {
			Must(l.NBCtl("lb-del", "foreign", "--", "remove", "Chassis_Template_Var", n2.Chassis, "variables", "foreign"))
		})
		before, variables := Must(l.NBList("Load_Balancer", "name=foreign")), variablesOn(n2.Chassis)
		Expect(variables).To(And(HaveKey("foreign"), HaveKey("ovnlb.n.node_2")))
		l.StopController()
		l.Use()

		wipe := []string{"set", "Chassis_Template_Var", n2.Chassis, "variables={foreign=kept}"}
		for _, row := range Must(l.Rows(ServiceOwner("ours"))) {
			wipe = append(wipe, "--", "lb-del", row.UUID)
		}
		Must(l.NBCtl(wipe...))
		l.AwaitAddresses(ServiceOwner("ours"), vips, web...)
		l.Await(From(c2, Port80(vips)).Reaches(web[2]), From(c2, Port80(foreign)).Reaches(web[0]))

		Do(l.Delete(Service("ours", HTTPPort)))
		l.AwaitNoRows(ServiceOwner("ours"))
		Expect(variablesOn(n2.Chassis)).To(Equal(variables))
		Expect(l.NBList("Load_Balancer", "name=foreign")).To(Equal(before))
	})
})
