package locality_test

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// clusterOwner owns the row by which ovnlb tries out northd.
const (
	clusterOwner = "Service/_ovnlb/cluster"
	trialRow     = "ovnlb/" + clusterOwner + "/tcp/local"
)

// expectLogged expects a log line for each sample of the metric, with the same four values.
func expectLogged() {
	GinkgoHelper()
	lines := strings.Split(l.Controller.Log(), "\n")
	for _, sample := range samples("ovnlb_rendering") {
		line := []OmegaMatcher{ContainSubstring("Rendering chosen")}
		for _, value := range renderingSample.FindStringSubmatch(sample)[1:] {
			line = append(line, ContainSubstring(value))
		}
		Expect(lines).To(ContainElement(And(line...)))
	}
}

var _ = Describe("With no locality flag", func() {
	It("and no other, local only and hints are exact, and the metric and the log say how and why", func() {
		l.Use()
		services := owners{onlyService, nodeService, zoneService}
		services.serve()
		Verify(services.checks(web...)...)
		expectLogged()
	})

	It("prefer-local makes Services and rules local first", func() {
		l.Use(PreferLocal)
		first := owners{firstService, firstRule}
		first.serve()
		Verify(first.checks(web...)...)
		Verify(From(web[2].Host, Port80(slices.Concat(firstService.vips, firstRule.vips))).Reaches(web[2]))
		expectLogged()
	})

	It("outside clients get the announcing node's backends", func() {
		l.Use(PreferLocal)
		subnet := givenUnderlay()
		pods := l.GivenPods(Replicas("edge", lab.PodSpec{Subnet: subnet.Name}, n1, n1, n2)...)
		announcement := expose(subnet, "edge")
		l.Await(From(l.Outside, Port80(announcement.IPs)).Reaches(pods[:2]...).SeenAs(subnet.Outside))
		Do(announcement.MoveTo(n2))
		l.Await(From(l.Outside, Port80(announcement.IPs)).Reaches(pods[2]).SeenAs(subnet.Outside))
	})

	It("no connection reaches a wrong node at the first start, nor at a restart, which rewrites nothing", func() {
		wipe()
		everyOwner.given("web")
		l.GivenKubeProxy(slices.Concat(firstRule.vips, nodeService.vips, zoneService.vips)...)
		// Until there are rows, the stand-in for kube-proxy answers.
		paths := everyOwner.paths(web...)
		for i := range paths {
			paths[i].tolerated = n1.Name
		}
		Eventually(l.Kubectl).WithArguments("get", "endpointslices", "-o=jsonpath={..hints.forZones[*].name}").Should(ContainSubstring(n3.Zone))
		Do(l.Sync())
		first := send(Glance, paths)
		use()
		everyOwner.awaitRendered(fitting(abilities))
		everyOwner.awaitBackends(web...)
		// A rule is refused until Kubernetes has listed its endpoints, and a connection that is caught by the first rows can hang.
		Expect(first.flowing().finish()).NotTo(ContainElement(HaveField("Server", Not(BeEmpty()))))

		before := Must(l.Rows(""))
		second := send(lossless, everyOwner.paths(web...)).flowing()
		restart()
		everyOwner.awaitRendered(fitting(abilities))
		Expect(second.flowing().finish()).To(BeEmpty())
		Expect(l.Rows("")).To(Equal(before))
	})

	It("rows that work everywhere are written while northd has yet to show what it can do", func() {
		wipe()
		resume := paused(l.Northd)
		use()
		first := owners{firstRule}
		first.given("web")
		Eventually(stored).WithArguments(firstRule).Should(Equal(both(keyed)))
		resume()
		first.awaitRendered(fitting(abilities))
		l.Await(first.checks(web...)...)
	})

	It("and no southbound address, the rows are keyed on any OVN", func() {
		l.UseProgram(lab.ProgramOptions{Args: everyBehaviour, NoSouthbound: true})
		everyOwner.given("web")
		everyOwner.awaitRendered(anyOVN)
		everyOwner.awaitBackends(web...)
		Verify(everyOwner.checks(web...)...)
		expectLogged()
		Expect(l.Rows(clusterOwner)).To(BeEmpty())
	})

	It("a northd that garbles local IPv6 backends is trusted with IPv4 alone", func() {
		use()
		first := owners{firstRule}
		first.serve()
		Eventually(l.Rows).WithArguments(clusterOwner).Should(ContainElement(HaveField("Name", trialRow)))
		Do(l.Sync())
		resume := paused(l.Northd)
		sound := fitting(lab.Abilities{PreferLocal: true, Distributed: abilities.Distributed})
		playPatchedNorthd(netip.AddrPort.String)
		first.awaitRendered(sound)

		// Kube-OVN v1.14.0 to v1.14.25 and v1.15.0 leave out the brackets.
		playPatchedNorthd(func(backend netip.AddrPort) string { return fmt.Sprintf("%s:%d", backend.Addr(), backend.Port()) })
		garbled := maps.Clone(sound)
		garbled[localFirst] = map[family]rendering{ipv4: native, ipv6: keyed}
		first.awaitRendered(garbled)
		expectLogged()

		resume()
		// northd removes flows that it did not write only when it recomputes.
		Must(l.AppCtl(l.Northd, "inc-engine/recompute"))
		first.awaitRendered(fitting(abilities))
		l.Await(first.checks(web...)...)
	})
})

// playPatchedNorthd writes the flows that Kube-OVN's patch makes of ovnlb's trial row: beside each VIP's
// ordinary flow, one for each port that has backends mapped to it. The real northd must be paused.
func playPatchedNorthd(write func(netip.AddrPort) string) {
	GinkgoHelper()
	rows := Must(l.Rows(clusterOwner))
	row := rows[slices.IndexFunc(rows, func(row lab.Row) bool { return row.Name == trialRow })]
	hint := "external_ids:stage-hint=" + strconv.Quote(row.UUID[:8])
	var args []string
	for _, flow := range Must(l.SBList("Logical_Flow", hint, "priority=140")) {
		args = append(args, "--", "destroy", "Logical_Flow", flow.Text("_uuid"))
	}
	ordinary := Must(l.SBList("Logical_Flow", hint, "priority=120", "external_ids:stage-name=ls_in_lb"))
	for vip, list := range row.VIPs {
		// The row's VIPs share an address, so the port tells their flows apart.
		address := netip.MustParseAddrPort(vip)
		isFor := regexp.MustCompile(fmt.Sprintf(`dst == %s .* == %d$`, regexp.QuoteMeta(address.Addr().String()), address.Port()))
		at := slices.IndexFunc(ordinary, func(flow lab.Record) bool { return isFor.MatchString(flow.Text("match")) })
		Expect(at).NotTo(Equal(-1), "northd made no flow for %s", vip)
		flow := ordinary[at]
		for port, backends := range backendsByPort(row, list, write) {
			args = append(args, "--", "create", "Logical_Flow", "pipeline=ingress", "priority=140", "table_id="+flow.Text("table_id"),
				hint, "external_ids:stage-name=ls_in_lb",
				"logical_datapath=["+flow.Text("logical_datapath")+"]", "logical_dp_group=["+flow.Text("logical_dp_group")+"]",
				"match="+strconv.Quote(fmt.Sprintf("%s && is_chassis_resident(%q)", flow.Text("match"), port)),
				"actions="+strconv.Quote(strings.Replace(flow.Text("actions"), "backends="+list, "backends="+strings.Join(backends, ","), 1)))
		}
	}
	Must(l.SBCtl(args...))
}

func backendsByPort(row lab.Row, list string, write func(netip.AddrPort) string) map[string][]string {
	byPort := map[string][]string{}
	for text := range strings.SplitSeq(list, ",") {
		if mapping, mapped := row.IPPortMappings[text[:strings.LastIndex(text, ":")]]; mapped {
			port, _, _ := strings.Cut(mapping, ":")
			byPort[port] = append(byPort[port], write(netip.MustParseAddrPort(text)))
		}
	}
	return byPort
}
