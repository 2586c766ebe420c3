package cli_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/ovnlb/ovnlb/pkg/cli/explain"
	h "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// claims asks about an owner, and turns each answer into a check on packets from the given clients.
func claims(owner, from string, clients ...*lab.Pod) (explain.Report, []h.Check) {
	GinkgoHelper()
	r := ovnlb("explain", owner, "--from="+from, "-o", "json")
	report := decode[explain.Report](r)
	Expect(r.Status == 1).To(Equal(report.Broken != nil))
	var checks []h.Check
	for _, f := range report.Frontends {
		vip := netip.MustParseAddrPort(strings.TrimSuffix(f.Address, "/TCP"))
		for _, client := range clients {
			at := slices.IndexFunc(f.Paths, func(p explain.Path) bool { return slices.Contains(p.Nodes, client.Node.Name) })
			Expect(at).NotTo(Equal(-1), "no path from %s", client.Node.Name)
			check := h.From(client.Host, h.Port80([]netip.Addr{vip.Addr()}))
			var reached []*lab.Pod
			for _, backend := range f.Paths[at].Backends {
				reached = append(reached, pods[backend.Addr().String()])
			}
			checks = append(checks, map[explain.Outcome]h.Check{
				explain.Forwarded: check.Reaches(reached...), explain.Refused: check.IsRefused(), explain.Dropped: check.IsDropped(),
				explain.Unbalanced: check.Misses(slices.Concat(web, shop)...),
			}[f.Paths[at].Outcome])
		}
	}
	Expect(checks).NotTo(BeEmpty())
	return report, checks
}

func expectTrueOfPackets(owners ...string) {
	GinkgoHelper()
	var checks []h.Check
	for _, owner := range owners {
		_, more := claims(owner, "", clients...)
		checks = append(checks, more...)
	}
	h.Verify(checks...)
}

func broken(what string) OmegaMatcher {
	return HaveField("Broken", HaveValue(And(HaveField("What", MatchRegexp(what)), HaveField("Fix", Not(BeEmpty())))))
}

func explainSpecs() {
	It("explains what packets do, from every node", func() {
		expectTrueOfPackets("svc/web", "svc/local", "svc/empty", "svc/shop", "slr/near", "slr/listed")
	})

	It("puts the verdict first, and is brief however many ports and backends there are", func() {
		var ports []string
		for i := range 30 {
			ports = append(ports, fmt.Sprintf("{name: p%d, port: %d, targetPort: 80}", i, 1000+i))
		}
		vips := l.GivenService("many", "selector: {app: web}, internalTrafficPolicy: Local, ports: ["+strings.Join(ports, ", ")+"]")
		converge()
		few := HaveField("Out", WithTransform(func(out string) int { return strings.Count(out, "\n") }, BeNumerically("<", 20)))
		Expect(ovnlb("explain", "svc/many")).To(And(few, exit(0, "^No fault was found", "Not checked: node-flows, pipeline .*--from")))
		Expect(ovnlb("explain", "svc/web", "--from=pod/client-0")).To(And(few, exit(0, "^The configuration is sound", "forwarded to 3 backends", `left out: .*\(not ready\)`)))
		Expect(ovnlb("explain", "svc/shop", "--from=outside/"+underlay.Outside.V6().String())).To(And(few, exit(0, "^The configuration is sound", "announced by node-1")))
		Expect(ovnlb("explain", "svc/shop", "--from=outside/"+underlay.Outside.V4().String(), "--probe")).
			To(And(few, exit(0, "^Connections are answered", "by frames on the bridge of node-1: 1 of 1 answered")))

		By("taking an address for a name")
		one := netip.AddrPortFrom(vips.V6(), 1007).String()
		Expect(decode[explain.Report](ovnlb("explain", one, "--from=pod/client-0", "-o=json"))).
			To(And(HaveField("Owner", "Service/default/many"), HaveField("Frontends", ConsistOf(HaveField("Address", one+"/TCP"))), HaveField("Unchecked", BeEmpty())))
		Expect(ovnlb("explain", "203.0.113.10:81")).To(exit(1, "^Broken: SwitchLBRule/near has no port 81, only 80"))
		Expect(ovnlb("explain", "203.0.113.10:80/UDP")).To(exit(1, "^Broken: SwitchLBRule/near has no UDP port 80, only 80/TCP"))
		Expect(ovnlb("explain", "203.0.113.77")).To(exit(1, "^Broken: no Service or rule has the address 203.0.113.77"))
		Expect(ovnlb("explain", "svc/web", "--from=outside")).To(exit(1, "^Broken: .* only for the pods of its VPC"))
	})

	It("says why backends are left out, and shows the rows", func() {
		Expect(ovnlb("explain", "slr/near", "--from", "pod/client-1", "-o", "wide")).To(exit(0,
			fmt.Sprintf(`%s:80 +reached`, web[2].IPs.V4()),
			fmt.Sprintf(`%s:80 +left out: on node-1, and the client's node has its own`, web[0].IPs.V4()),
			fmt.Sprintf(`%s:80 +left out: not ready`, web[3].IPs.V4()),
			`Row ovnlb/SwitchLBRule/near/tcp/(keyed-ipv4|local), in group ovnlb_ovn-cluster, on switch ovn-default, wire`,
			`rendering: (keyed, because northd ignores|native, because northd honours) prefer_local_backend`, "The configuration is sound"))
		Expect(ovnlb("explain", "svc", "shop", "--from", "node/node-1", "-o", "wide")).To(exit(0,
			fmt.Sprintf(`outside traffic is let in at: node-1, node-2\n +from node-1: forwarded\n +%s:80 +reached\n.*left out`, shop[0].IPs.V4())))
		h.Verify(h.From(l.Outside, h.Port80(underlay.Pool(0))).Reaches(shop[0]))
		Expect(ovnlb("explain", "svc/absent")).To(exit(2, "Service/default/absent not found"))
		Expect(ovnlb("explain", "svc/web", "--from=node/absent")).To(exit(2, "node absent not found"))
	})

	It("leaves out a backend that fails its health check", func() {
		h.Do(web[2].StopServing())
		DeferCleanup(func() {
			h.Do(web[2].ResumeServing())
			Eventually(ovnlb).WithArguments("list").Should(exit(0, nearLine, `slr/listed .* 1/1 +in-sync`))
		})
		Eventually(ovnlb).WithArguments("explain", "slr/near", "--from=pod/client-1", "-o=wide").Should(exit(0, web[2].IPs.V4().String()+":80 +left out: failing its health check"))
		h.Do(l.Sync())
		expectTrueOfPackets("slr/near")
		Expect(ovnlb("list")).To(exit(0, `slr/near +203.0.113.10:80/TCP +`+web[2].IPs.V4().String()+`:80 +node-\d +failing +\S+Z +connection refused`))
		Expect(ovnlb("list", "-o=wide")).To(exit(0, web[0].IPs.V4().String()+`:80 +node-\d +passing +\S+Z +connected`))
	})

	It("names the port on which the pod listens, and not the health check that fails for it", func() {
		l.Given(h.Rule("astray", "vip: 203.0.113.12, selector: ['app:web'], ports: [{port: 80, targetPort: 8099}]"))
		Eventually(ovnlb).WithArguments("list").Should(exit(0, `slr/astray .* 0/4 +in-sync`))
		Expect(ovnlb("explain", "slr/astray")).To(exit(1, `^Broken: nothing listens on \S+:8099/TCP in pod web-\d, which listens on \S+:80,.*\n +Fix: Set targetPort`))
	})

	It("names the first thing that is broken for a client", func() {
		var checks []h.Check
		for _, c := range []struct {
			owner, from, fault string
			client             *lab.Pod
		}{
			{"svc/local", "node/node-3", "no backend on node-3, and internalTrafficPolicy is Local", clients[2]},
			{"svc/empty", "pod/client-0", "has no endpoints", clients[0]},
			{"svc/web", "pod/default/stranger", "is in VPC tenant, and the VIP in VPC ovn-cluster", stranger},
			{"svc/web", "pod/outcast", "Subnet plain .* has opted out", outcast},
		} {
			report, more := claims(c.owner, c.from, c.client)
			Expect(report).To(broken(c.fault))
			checks = append(checks, more...)
		}
		h.Verify(checks...)
	})
}

// staleSpecs run with no controller.
func staleSpecs() {
	It("follows the rows, not the intent, when OVN is stale", func() {
		h.Must(l.NBCtl("--may-exist", "lb-add", "ovnlb/Service/default/web/tcp", h.Must(l.ClusterIPs("default", "web")).V4().String()+":80", web[3].IPs.V4().String()+":80"))
		h.Must(l.NBCtl("clear", "Logical_Switch", "wire", "load_balancer_group"))
		h.Do(l.Sync())
		report, checks := claims("svc/web", "pod/client-0", clients[0])
		Expect(report).To(broken("OVN is not up to date.*set vips of ovnlb/Service/default/web/tcp"))
		Expect(report.Broken.Fix).To(HavePrefix("No controller leads"))
		report, more := claims("slr/listed", "pod/shop-0", shop[0])
		Expect(report).To(broken("the group ovnlb_ovn-cluster is not on the switch wire"))
		h.Verify(append(checks, more...)...)
		Expect(ovnlb("list")).To(exit(0, `svc/web .* differs`, `slr/near .* detached`))
	})

	It("plans the repair, calls out what will start to drop, and writes nothing", func() {
		cache := l.GivenService("cache", "selector: {app: web}, internalTrafficPolicy: Local, "+h.HTTPPort).V4()
		// This is how Kube-OVN has such a Service, and a VIP that ovnlb knows nothing of.
		const theirs = "cluster-tcp-loadbalancer"
		backends := fmt.Sprintf("%s:80,%s:80,%s:80", web[0].IPs.V4(), web[1].IPs.V4(), web[2].IPs.V4())
		h.Must(l.NBCtl("lb-add", theirs, cache.String()+":80", backends, "--", "--may-exist", "lb-add", theirs, "203.0.113.99:80", backends, "--", "ls-lb-add", lab.DefaultSubnet, theirs))
		DeferCleanup(l.NBCtl, "lb-del", theirs)
		before := database()
		Eventually(ovnlb).WithArguments("plan", "-o=wide").Should(exit(1,
			fmt.Sprintf(`~ row ovnlb/Service/default/web/tcp\n-   vip \S+ -> %s:80\n\+   vip \S+ -> \S+,\S+,\S+\n`, web[3].IPs.V4()),
			`\+ attach group ovnlb_ovn-cluster to switch wire`, `\+ row ovnlb/Service/default/cache/tcp/(keyed-ipv4|distributed)`,
			fmt.Sprintf(`Service/default/cache: %s:80/TCP: connections from node-3 will start to be dropped.*\(now forwarded\)`, cache),
			`203.0.113.99:80/TCP: will no longer be balanced once Kube-OVN's row`))
		brief := ovnlb("plan")
		Expect(brief).To(exit(1, fmt.Sprintf(`Service/default/web\n- backend %s\n\+ backend \S+, \S+, \S+\n\n`, web[3].IPs.V4()),
			`Service/default/cache\n\+ VIP \S+, \S+\n\+ backend .*\n\n`))
		Expect(strings.Count(brief.Out, "will reach only some")).To(Equal(1))
		Expect(ovnlb("plan", "-n", "kube-public")).To(exit(0, "No changes."))
		Expect(database()).To(Equal(before))
	})
}
