// Package ipv4only_test holds the specs of the owners suite that need a cluster with no IPv6 Service range.
package ipv4only_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var l = &Lab{}

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestIPv4Only(t *testing.T) { Run(t, "An IPv4-only Service range") }

var _ = l.Register(lab.Options{ServiceCIDR: strings.Split(lab.ServiceCIDR, ",")[0]}, func() { l.Use() })

var _ = Describe("A dual-stack rule", func() {
	It("serves IPv4 from its selector and reports IPv6, and serves both while it lists its backends", func() {
		pods := l.GivenPods(lab.PodSpec{Name: "client", Node: l.Nodes[2]}, Replicas("web", lab.PodSpec{}, l.Nodes[0])[0])
		client, web := pods[0].Host, pods[1]
		vips := IPs("203.0.113.10", "2001:db8:113::10")

		selecting := Rule("dual", fmt.Sprintf(`vip: %q, selector: ["app:web"], %s`, vips, HTTPPort))
		onlyIPv4 := []Check{From(client, Port80(vips[:1])).Reaches(web), From(client, Port80(vips[1:])).IsRefused()}
		l.Given(selecting)
		l.Await(onlyIPv4...)
		l.AwaitEvent(RuleOwner("dual"), "FamilyUnavailable", vips.V6().String())

		l.Given(Rule("dual", fmt.Sprintf("vip: %q, endpoints: [%s, %q], %s", vips, web.IPs.V4(), web.IPs.V6(), HTTPPort)))
		l.Await(From(client, Port80(vips)).Reaches(web))

		l.Given(selecting)
		l.Await(onlyIPv4...)
	})
})
