// Package owners_test shows with packets that no mistake, missing object or dead backend of one owner hurts another.
package owners_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const unchecked = `ovn.kubernetes.io/service_health_check: "false"`

var (
	l          = &Lab{}
	n1, n2, n3 *lab.Node
	// client is on n3. web has a pod on n1 and one on n2, and other has one on n1. All are in the default VPC.
	client     *lab.Host
	web, other []*lab.Pod

	// tenant is a VPC whose range lies within the default Subnet's.
	// Its pod twin has the namespace and the addresses of stranger, which is in the default VPC.
	tenant         *lab.Subnet
	tenantClient   *lab.Host
	twin, stranger *lab.Pod

	// lan is an underlay, on which shop has a pod on n1 and one on n2.
	lan  *lab.Subnet
	shop []*lab.Pod

	vips      = IPs("203.0.113.10", "2001:db8:113::10")
	vip       = vips[:1]
	secondVIP = IPs("203.0.113.11")
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestOwners(t *testing.T) { Run(t, "Owners") }

var _ = l.Register(lab.Options{}, func() {
	n1, n2, n3 = l.Nodes[0], l.Nodes[1], l.Nodes[2]
	tenant = Must(l.AddSubnet(lab.SubnetSpec{Name: "tenant", VPC: "tenant-vpc", CIDR: "10.16.0.0/24,fd00:10:16::/64"}))
	lan = Must(l.AddSubnet(lab.SubnetSpec{
		Name: "lan", CIDR: "198.51.100.0/26,2001:db8:100::/64", Provider: "lan", U2O: true, EnableExternalLBAddress: true,
	}))
	shared := IPs("10.16.0.200", "fd00:10:16::200")
	pods := Must(l.AddPods(slices.Concat(
		Replicas("client", lab.PodSpec{}, n3),
		Replicas("web", lab.PodSpec{}, n1, n2),
		Replicas("other", lab.PodSpec{}, n1),
		Replicas("tenant-client", lab.PodSpec{Subnet: tenant.Name}, n3),
		Replicas("twin", lab.PodSpec{Subnet: tenant.Name, IPs: shared}, n1),
		Replicas("stranger", lab.PodSpec{IPs: shared}, n1),
		Replicas("shop", lab.PodSpec{Subnet: lan.Name}, n1, n2),
	)...))
	client, web, other = pods[0].Host, pods[1:3], pods[3:4]
	tenantClient, twin, stranger, shop = pods[4].Host, pods[5], pods[6], pods[7:]
	Do(l.StartDaemons(lab.ProgramOptions{}))
})

var _ = BeforeEach(func() {
	startController()
	// The verdicts on the last spec's rules must not pass for this one's.
	Eventually(l.Checks).Should(BeEmpty())
})

// startController has default settings, except that health checks decide within seconds.
func startController(flags ...string) {
	GinkgoHelper()
	l.Use(append([]string{
		"--health-check-interval=1s", "--health-check-timeout=2s", "--health-check-success-count=1", "--health-check-failure-count=2",
	}, flags...)...)
}

func restartController() {
	GinkgoHelper()
	l.StopController()
	startController()
	settle()
}

// selecting is the spec of a rule for port 80 of an app's pods.
func selecting(vips lab.Addrs, app string) string {
	return fmt.Sprintf(`vip: %q, selector: ["app:%s"], %s`, vips, app, HTTPPort)
}

// listing is the spec of a rule for port 80 of the hosts' IPv4 addresses.
func listing(vip lab.Addrs, hosts ...*lab.Host) string {
	var addrs lab.Addrs
	for _, host := range hosts {
		addrs = append(addrs, host.IPs.V4())
	}
	return fmt.Sprintf("vip: %s, endpoints: [%s], %s", vip, addrs, HTTPPort)
}

// singleStack is the manifest of an IPv4 Service.
func singleStack(name, spec string) string {
	return strings.Replace(Service(name, spec), "RequireDualStack", "SingleStack", 1)
}

// items joins count items of a list in YAML's flow style.
func items(count int, item func(i int) string) string {
	all := make([]string, count)
	for i := range all {
		all[i] = item(i)
	}
	return strings.Join(all, ", ")
}

func awaitReady(rule, status, reason, text string) {
	GinkgoHelper()
	Eventually(l.ReadyCondition).WithArguments(rule).
		Should(And(HavePrefix("%s %s ", status, reason), ContainSubstring(text)), "the Ready condition of %s", rule)
}

// awaitTold is AwaitEvent for the object that now has the owner's name. Earlier specs leave Events under the same names.
func awaitTold(owner, reason, text string) {
	GinkgoHelper()
	parts := strings.Split(owner, "/")
	kind, name := parts[0], parts[len(parts)-1]
	resource := map[string]string{"Service": "service", "SwitchLBRule": "slr"}[kind]
	uid := Must(l.Kubectl("get", resource, name, "-o=jsonpath={.metadata.uid}"))
	Eventually(func() (told []string) {
		for _, event := range Must(l.Events(kind, "default", name)) {
			if string(event.InvolvedObject.UID) == uid {
				told = append(told, event.Reason+": "+event.Message)
			}
		}
		return told
	}).Should(ContainElement(And(HavePrefix(reason+": "), ContainSubstring(text))), "about %s", owner)
}
