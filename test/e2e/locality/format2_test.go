package locality_test

import (
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/ovnlb/ovnlb/pkg/lb"
	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// spareNodes is enough Nodes for a list on each to take more keys than a frontend may have.
const spareNodes = 130

// probeVip is the Vip from which that release had OVN probe, as it left it.
const (
	probeSource = "10.16.0.250"
	probeVip    = `{apiVersion: kubeovn.io/v1, kind: Vip, metadata: {name: ovn-default, labels: {ovnlb.io/generated: "true"}},
		spec: {subnet: ovn-default, v4ip: ` + probeSource + `}}`
)

// secondFormat is the cluster in which format-2.json was recorded. Beside everyOwner it has a Service
// in several parts, one with lists, a rule with health checks, and a steered Service with source ranges.
type secondFormat struct {
	lan  *lab.Subnet
	shop []*lab.Pod
}

var (
	largeIP   = IPs("192.0.2.21")
	wideIP    = IPs("192.0.2.22")
	checkedIP = IPs("203.0.113.23")
)

func givenSecondFormat() secondFormat {
	GinkgoHelper()
	c := secondFormat{lan: Must(l.AddSubnet(lab.SubnetSpec{
		Name: "lan", CIDR: "198.51.100.0/26,2001:db8:100::/64", Provider: "lan", U2O: true, EnableExternalLBAddress: true,
	}))}
	DeferCleanup(c.lan.Delete)
	c.shop = l.GivenPods(Replicas("shop", lab.PodSpec{Subnet: c.lan.Name}, n1, n2)...)
	everyOwner.given("web")

	endpoints := []string{Endpoint(web[0].IPs.V4(), "nodeName: "+n1.Name)}
	var nodes []string
	for i := range spareNodes {
		name := fmt.Sprint("spare-", i)
		nodes = append(nodes, fmt.Sprintf("{apiVersion: v1, kind: Node, metadata: {name: %s, annotations: {ovn.kubernetes.io/chassis: %[1]s}}}", name))
		endpoints = append(endpoints, Endpoint(IPs(fmt.Sprint("198.18.0.", i+1))[0], "nodeName: "+name))
	}
	l.Given(nodes...)
	l.Given(
		ipv4Service("large", largeIP, "selector: {app: web}, "+manyPorts(lab.TCP, 1, largePorts)),
		ipv4Service("wide", wideIP, localPolicy+", "+HTTPPort), Slice("wide", "wide", 80, endpoints...),
		checkedRule("app:web"), c.shopManifest(),
	)
	announcement := Must(c.lan.Announce("default", "shop", c.lan.Pool(0), n1))
	DeferCleanup(announcement.Withdraw)
	return c
}

func ipv4Service(name string, clusterIP lab.Addrs, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {clusterIP: %s, %s}}", name, clusterIP, spec)
}

func checkedRule(selector string) string {
	return Rule("checked", fmt.Sprintf("vip: %s, selector: [%q], %s", checkedIP, selector, HTTPPort))
}

// shopManifest admits the outside host, and any further ranges.
func (c secondFormat) shopManifest(ranges ...string) string {
	ranges = append(ranges, c.lan.Outside.V4().String()+"/32", c.lan.Outside.V6().String()+"/128")
	return Service("shop", fmt.Sprintf(`clusterIP: 192.0.2.24, clusterIPs: [192.0.2.24, "2001:db8:96::18"], selector: {app: shop}, %s,
		type: LoadBalancer, externalTrafficPolicy: Local, allocateLoadBalancerNodePorts: false, loadBalancerSourceRanges: ["%s"]`,
		HTTPPort, strings.Join(ranges, `", "`)))
}

func tooManyRanges() (ranges []string) {
	for i := range lb.MaxSourceRanges {
		ranges = append(ranges, fmt.Sprintf("2001:db8:5:%x::/64", i))
	}
	return ranges
}

// values returns what the fixture names in place of what differs from run to run.
func (c secondFormat) values() map[string]string {
	GinkgoHelper()
	values := map[string]string{}
	const namesAndUIDs = `-o=jsonpath={range .items[*]}{.kind}/{.metadata.name} {.metadata.uid}{"\n"}{end}`
	for line := range strings.Lines(Must(l.Kubectl("get", "services,slr", namesAndUIDs))) {
		name, uid, _ := strings.Cut(strings.TrimSpace(line), " ")
		values["UID of "+name] = uid
	}
	hash := fnv.New64a()
	Must(hash.Write([]byte(values["UID of Service/shop"])))
	values["signature"] = fmt.Sprintf("%#x", hash.Sum64()>>1|1)
	values["router MAC"] = c.lan.RouterMAC.String()
	for _, node := range l.Nodes {
		values["bridge MAC of "+node.Name] = node.BridgeMAC(l.Provider(c.lan.Provider)).String()
	}
	values["probe source"] = probeSource
	return values
}

func (c secondFormat) bridge() string { return l.Provider(c.lan.Provider).Bridge }

func (c secondFormat) paths() []path {
	everyWeb := lab.Names(web...)
	return append(everyOwner.paths(web...),
		path{from: clients[1].Host, requests: slices.Concat(Port80(largeIP).OnPort(1), Port80(largeIP).OnPort(largePorts)), allowed: everyWeb},
		path{from: clients[0].Host, requests: Port80(wideIP), allowed: lab.Names(web[0])},
		path{from: clients[1].Host, requests: Port80(wideIP)},
		path{from: clients[1].Host, requests: Port80(checkedIP), allowed: everyWeb},
		path{from: l.Outside, requests: Port80(c.lan.Pool(0)).As(c.lan.Outside), allowed: lab.Names(c.shop[0])},
	)
}

func (c secondFormat) loadFlows(f fixture) {
	GinkgoHelper()
	for _, node := range l.Nodes {
		file := filepath.Join(l.Dir, node.Name+".flows")
		Do(os.WriteFile(file, []byte(strings.Join(f.Flows[node.Name], "\n")+"\n"), 0o600))
		Must(node.OFCtl("add-flows", c.bridge(), file))
	}
}

func startDaemons() {
	GinkgoHelper()
	Do(l.StartDaemons(lab.ProgramOptions{}))
	for _, node := range l.Nodes {
		DeferCleanup(node.Daemon.Stop)
	}
}

// rowsOf returns the rows of some owners, but for the probe rows and the keyed ones of IPv6, in which format 2 has each VIP in a variable.
// It leaves out the number of their format.
func rowsOf(keys ...string) []lab.Row {
	GinkgoHelper()
	rows := slices.DeleteFunc(Must(l.Rows("")), func(row lab.Row) bool {
		return !slices.Contains(keys, row.Owner()) || strings.HasSuffix(row.Name, "/keyed-ipv6") || strings.HasSuffix(row.Name, "/probe")
	})
	for _, row := range rows {
		delete(row.ExternalIDs, formatKey)
	}
	return rows
}

var _ = Describe("What format 2 stored", func() {
	It("is taken over from a fixture, under traffic and with no connection lost", func() {
		c := givenSecondFormat()
		// That release had made the rules' Services too.
		use()
		everyOwner.awaitBackends(web...)
		l.AwaitAddresses(RuleOwner("checked"), checkedIP, web...)
		written := readFixture("format-2", c.values())
		wipe()
		written.load()
		c.loadFlows(written)
		l.Given(probeVip)
		Expect(l.NBList("ACL", "name=ovnlb-probe-replies")).NotTo(BeEmpty())
		Expect(l.NBList("Load_Balancer_Health_Check")).NotTo(BeEmpty())

		// These owners have the same rendering on every OVN, so only the number of their format should change.
		unchanged := []string{ServiceOwner("large"), RuleOwner("checked"), nodeService.key, zoneService.key}
		if abilities.PreferLocal {
			unchanged = slices.Delete(unchanged, 1, 2)
		}
		rows := rowsOf(unchanged...)
		paths := c.paths()
		send(Glance, paths).flowing().stop()
		steady, expectAlive := send(lossless, paths).flowing(), hold(paths)

		// What is stored is all that these two still have of their last accepted specs.
		listed := []string{c.shop[0].IPs.V4().String() + "/32", c.shop[0].IPs.V6().String() + "/128"}
		l.Given(checkedRule("app web"), c.shopManifest(append(listed, tooManyRanges()...)...))
		use()
		startDaemons()
		l.AwaitEvent(RuleOwner("checked"), "InvalidSpec", "spec.selector")
		l.AwaitEvent(ServiceOwner("shop"), "LimitExceeded", "loadBalancerSourceRanges")
		everyOwner.awaitRendered(fitting(abilities))
		Eventually(func() float64 { return gauge("ovnlb_queue_depth") + gauge("ovnlb_paced_owners") }).Should(BeZero())
		Do(l.Sync())
		awaitFormat("3")
		l.AwaitVerdict("passing", web...)
		Expect(l.NBList("Load_Balancer_Health_Check")).To(BeEmpty())
		Expect(l.NBList("ACL", "name=ovnlb-probe-replies")).To(BeEmpty())
		Eventually(l.Kubectl).WithArguments("get", "vips", "-o=name").Should(BeEmpty())
		for _, node := range l.Nodes {
			Expect(node.Flows(c.bridge())).To(ContainElements(written.Flows[node.Name]))
		}
		stranger := From(l.Outside, Port80(c.lan.Pool(0)).As(Must(c.lan.AddOutsideAddress())))
		toShop := Port80(c.lan.Pool(0))
		// The outside host is past the limit of the refused list, and is served as before. Pods go by that list's start.
		Verify(stranger.IsDropped(), From(c.shop[0].Host, toShop).Briefly().SticksToOneOf(c.shop...),
			From(c.shop[1].Host, toShop).IsDropped(), From(clients[0].Host, toShop).IsDropped())

		By("mending the Service, whose ranges then hold for all")
		l.Given(c.shopManifest())
		Eventually(l.NBList).WithArguments("ACL", "name=ovnlb-source-ranges").Should(HaveLen(4))
		Do(l.Sync())
		Verify(From(c.shop[0].Host, toShop).IsDropped())
		steady.flowing().expectNoConnectionLost(1)
		expectAlive()
		Expect(rowsOf(unchanged...)).To(Equal(rows))
		Expect(ours(n1.Chassis)).NotTo(ContainElement(MatchRegexp(`[0-9a-f]{32}_a$`)), "a VIP's own variable")
		Verify(stranger.IsDropped())
	})
})
