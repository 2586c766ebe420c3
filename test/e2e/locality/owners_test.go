package locality_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// behaviour is a way to choose backends by the client's node, as the metric names it.
type behaviour string

const (
	localFirst behaviour = "local-first"
	localOnly  behaviour = "local-only"
	hints      behaviour = "hints"
)

// owner is a dual-stack Service or rule, with what Kubernetes says that its clients reach.
type owner struct {
	// key is how rows name it.
	key       string
	behaviour behaviour
	vips      lab.Addrs
	manifest  func(app string) string
	// prefers lists the sets of backends that a client may get. It gets the first that is not empty.
	prefers []nearness
}

// nearness says whether a backend's node is near enough to a client's.
type nearness func(client, backend *lab.Node) bool

func sameNode(client, backend *lab.Node) bool { return client == backend }
func sameZone(client, backend *lab.Node) bool { return client.Zone == backend.Zone }
func anywhere(_, _ *lab.Node) bool            { return true }

const (
	ports       = "ports: [{name: http, port: 80}, {name: udp, port: 80, protocol: UDP}]"
	localPolicy = "internalTrafficPolicy: Local"
)

// The addresses are fixed, because the rows in testdata hold them.
var (
	firstRule   = rule("first", IPs("203.0.113.10", "2001:db8:113::10"))
	onlyService = service("only", 11, localPolicy, localOnly, sameNode)
	nodeService = service("node", 12, "trafficDistribution: PreferSameNode", hints, sameNode, sameZone, anywhere)
	zoneService = service("zone", 13, "trafficDistribution: PreferSameZone", hints, sameZone, anywhere)
	// firstService is local first under --enable-ovn-lb-prefer-local alone.
	firstService = service("lenient", 14, localPolicy, localFirst, sameNode, anywhere)

	everyOwner = owners{firstRule, onlyService, nodeService, zoneService}
)

func service(name string, number int, setting string, b behaviour, prefers ...nearness) owner {
	vips := IPs(fmt.Sprint("192.0.2.", number), fmt.Sprintf("2001:db8:96::%x", number))
	return owner{key: ServiceOwner(name), behaviour: b, vips: vips, prefers: prefers, manifest: func(app string) string {
		return Service(name, fmt.Sprintf("clusterIP: %q, clusterIPs: [%[1]q, %q], selector: {app: %s}, %s, %s", vips.V4(), vips.V6(), app, setting, ports))
	}}
}

func rule(name string, vips lab.Addrs) owner {
	return owner{key: RuleOwner(name), behaviour: localFirst, vips: vips, prefers: []nearness{sameNode, anywhere}, manifest: func(app string) string {
		return Rule(name, fmt.Sprintf(`vip: %q, selector: ["app:%s"], %s`, vips, app, ports), `ovn.kubernetes.io/service_health_check: "false"`)
	}}
}

// reach returns those of the ready backends that a client on the node gets. With none, it is dropped.
func (o owner) reach(node *lab.Node, backends []*lab.Pod) []*lab.Pod {
	for _, near := range o.prefers {
		chosen := slices.DeleteFunc(slices.Clone(backends), func(p *lab.Pod) bool { return !near(node, p.Node) })
		if len(chosen) > 0 {
			return chosen
		}
	}
	return nil
}

type owners []owner

// given makes the owners over an app's pods. They and their rows are gone before the next spec.
func (all owners) given(app string) {
	GinkgoHelper()
	DeferCleanup(func() {
		if l.Controller == nil || !l.Controller.Running() {
			use()
		}
		for _, o := range all {
			l.AwaitNoRows(o.key)
		}
	})
	for _, o := range all {
		l.Given(o.manifest(app))
		if o.behaviour == localOnly {
			// Otherwise a packet that OVN failed to drop would look dropped too.
			l.GivenKubeProxy(o.vips...)
		}
	}
}

// checks expects each client to reach, over TCP, all that it should and nothing else.
func (all owners) checks(backends ...*lab.Pod) []Check {
	var checks []Check
	for _, o := range all {
		for _, client := range clients {
			from := From(client.Host, Port80(o.vips))
			if reached := o.reach(client.Node, backends); len(reached) > 0 {
				checks = append(checks, from.Reaches(reached...))
			} else {
				checks = append(checks, from.IsDropped())
			}
		}
	}
	return checks
}

// paths is checks for steady traffic. Each datagram is sent once, so that a single lost one shows.
func (all owners) paths(backends ...*lab.Pod) []path {
	var paths []path
	for _, o := range all {
		requests := Port80(o.vips, lab.TCP, lab.UDP)
		for _, client := range clients {
			paths = append(paths, path{from: client.Host, requests: requests, allowed: lab.Names(o.reach(client.Node, backends)...)})
		}
	}
	return paths
}

// awaitBackends waits, without sending a packet, until the nodes forward by rows that name exactly these pods.
func (all owners) awaitBackends(backends ...*lab.Pod) {
	GinkgoHelper()
	var want []string
	for _, pod := range backends {
		want = append(want, netip.AddrPortFrom(pod.IPs.V4(), 80).String(), netip.AddrPortFrom(pod.IPs.V6(), 80).String())
	}
	for _, o := range all {
		Eventually(func() []string { return backendsIn(Must(l.Rows(o.key))) }).Should(ConsistOf(want), "in the rows of %s", o.key)
	}
	Do(l.Sync())
}

// backendsIn returns the distinct backends that rows list.
func backendsIn(rows []lab.Row) []string {
	var backends []string
	for _, row := range rows {
		for _, list := range row.VIPs {
			backends = append(backends, strings.FieldsFunc(list, func(r rune) bool { return r == ',' })...)
		}
	}
	slices.Sort(backends)
	return slices.Compact(backends)
}

// rows returns all the rows of the owners.
func (all owners) rows() []lab.Row {
	GinkgoHelper()
	return slices.DeleteFunc(Must(l.Rows("")), func(row lab.Row) bool {
		return !slices.ContainsFunc(all, func(o owner) bool { return o.key == row.Owner() })
	})
}
