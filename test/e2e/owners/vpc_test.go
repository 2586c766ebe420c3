package owners_test

import (
	"fmt"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// ipObject is the manifest of an IP object that has no port behind it.
func ipObject(name, pod, subnet string, ips lab.Addrs) string {
	return fmt.Sprintf(`{apiVersion: kubeovn.io/v1, kind: IP, metadata: {name: %s}, spec: {podName: %s, namespace: default, subnet: %s,
		nodeName: %s, macAddress: "02:00:00:00:00:99", ipAddress: %q, v4IpAddress: %s, v6IpAddress: %q}}`,
		name, pod, subnet, n1.Name, ips, ips.V4(), ips.V6())
}

func targetRef(pod string) string {
	return "targetRef: {kind: Pod, namespace: default, name: " + pod + "}"
}

var _ = Describe("A tenant's owner, whose backend has the address of a pod in the default VPC,", func() {
	var (
		owners = []string{ServiceOwner("twin"), RuleOwner("twin")}
		// both is the way to a Service and a rule that select twin.
		both Requests
	)
	givenOwners := func() {
		GinkgoHelper()
		l.Given(Rule("twin", selecting(vips, "twin")))
		both = Port80(slices.Concat(vips, l.GivenService("twin", "selector: {app: twin}, "+HTTPPort)))
	}
	awaitServed := func() {
		GinkgoHelper()
		l.Await(From(tenantClient, both).Reaches(twin), From(client, both).IsDropped())
	}
	// expectAtHome fails if a row ever had the backend in another VPC.
	expectAtHome := func(writes history) {
		GinkgoHelper()
		for _, owner := range owners {
			Expect(writes.served(owner)).NotTo(ContainElement(And(hasBackend(twin), Not(ContainSubstring("ovnlb.io/vpc="+tenant.VPC)))))
		}
		Do(l.Sync())
		Verify(From(client, both).Misses(stranger, twin))
	}
	hideIP := func() {
		DeferCleanup(twin.ShowIPs)
		Do(twin.HideIPs())
	}
	hideSubnet := func() {
		DeferCleanup(tenant.Show)
		Do(tenant.Hide())
	}

	DescribeTable("waits, and says why, until a late object comes",
		func(hide func(), show func() error, cause string) {
			hide()
			writes := recordHistory()
			givenOwners()
			awaitTold(ServiceOwner("twin"), "BackendUnplaced", cause)
			awaitReady("twin", "False", "UnknownVPC", "")
			expectAtHome(writes)

			Do(show())
			awaitServed()
			expectAtHome(writes)
		},
		Entry("the IP", hideIP, func() error { return twin.ShowIPs() }, "no IP object"),
		Entry("the Subnet", hideSubnet, func() error { return tenant.Show() }, `Subnet "tenant" is missing`),
	)

	It("keeps serving in its VPC when the IP object goes, also over a restart", func() {
		givenOwners()
		awaitServed()
		writes := recordHistory()
		hideIP()
		for _, owner := range owners {
			awaitTold(owner, "BackendUnplaced", "is kept in VPC "+tenant.VPC)
		}
		restartController()
		expectAtHome(writes)
		Verify(From(tenantClient, both).Reaches(twin))
	})

	It("stays in its VPC when the Subnet goes, also over a restart, and serves once that is back", func() {
		givenOwners()
		awaitServed()
		writes := recordHistory()
		hideSubnet()
		for _, owner := range owners {
			awaitTold(owner, "BackendUnplaced", `Subnet "tenant" is missing`)
		}
		restartController()
		expectAtHome(writes)
		Do(tenant.Show())
		awaitServed()
	})

	It("stays in its VPC when a second IP object puts its pod in the default VPC too", func() {
		givenOwners()
		awaitServed()
		writes := recordHistory()
		l.Given(ipObject("a-stale-copy", twin.Name, lab.DefaultSubnet, twin.IPs))
		restartController()
		expectAtHome(writes)
		Verify(From(tenantClient, both).Reaches(twin))
	})

	It("waits, and says why, if its pod has an IP object in each VPC from the start", func() {
		stale := ipObject("a-stale-copy", twin.Name, lab.DefaultSubnet, twin.IPs)
		l.Given(stale)
		writes := recordHistory()
		givenOwners()
		for _, owner := range owners {
			awaitTold(owner, "AmbiguousVPC", tenant.VPC)
		}
		expectAtHome(writes)
		Do(l.Delete(stale))
		awaitServed()
	})

	It("stays in its VPC while its slices are doubled, missing, and without a targetRef", func() {
		l.Given(singleStack("twin", HTTPPort))
		both = Port80(Must(l.ClusterIPs("default", "twin")))
		writes := recordHistory()
		named := Endpoint(twin.IPs.V4(), targetRef(twin.Name))
		first, second := Slice("first", "twin", 80, named), Slice("second", "twin", 80, named)
		l.Given(first, second)
		awaitServed()

		Do(l.Delete(first + "\n---\n" + second))
		l.Await(From(tenantClient, both).IsRefused())
		restartController()
		l.Given(Slice("third", "twin", 80, Endpoint(twin.IPs.V4())))
		awaitServed()

		// The stranger's is now the only IP object with the address.
		hideIP()
		awaitTold(ServiceOwner("twin"), "AmbiguousVPC", tenant.VPC)
		expectAtHome(writes)
		Verify(From(tenantClient, both).Reaches(twin))
	})
})

var _ = Describe("A stale slice", func() {
	It("sends nothing to the pod that now has its endpoint's address", func() {
		l.Given(singleStack("stale", HTTPPort),
			Slice("stale", "stale", 80, Endpoint(web[0].IPs.V4(), targetRef(web[0].Name)), Endpoint(other[0].IPs.V4(), targetRef("long-gone"))))
		awaitTold(ServiceOwner("stale"), "BackendUnplaced", "the address of port "+other[0].Interfaces[0].Port)
		onlyLiving := From(client, Port80(Must(l.ClusterIPs("default", "stale")))).Reaches(web[0])
		l.Await(onlyLiving)

		l.Given(ipObject("long-gone.default", "long-gone", lab.DefaultSubnet, other[0].IPs))
		awaitTold(ServiceOwner("stale"), "BackendUnplaced", "no node runs its port long-gone.default")
		settle()
		Do(l.Sync())
		Verify(onlyLiving)
	})
})

var _ = Describe("A tenant's pod with no IP object", func() {
	It("is not taken for another node that has its address", func() {
		address := n1.IPs.V4()
		l.Given(fmt.Sprintf("{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: overlap}, spec: {vpc: %s, cidrBlock: %s/24}}", tenant.VPC, address))
		l.Given(singleStack("overlap", HTTPPort), Slice("overlap", "overlap", 80, Endpoint(address, targetRef("late"), "nodeName: "+n2.Name)))
		awaitTold(ServiceOwner("overlap"), "BackendUnplaced", "no IP object")
		l.Await(From(client, Port80(Must(l.ClusterIPs("default", "overlap")))).IsRefused())
		Expect(l.Addresses(ServiceOwner("overlap"))).NotTo(ContainElement(address))
	})
})

var _ = Describe("A Subnet with a NUL in its VPC's name", func() {
	It("stops only its own pods' owners, which say so", func() {
		l.StopController()
		DeferCleanup(tenant.Show)
		Must(l.Kubectl("patch", "subnet", tenant.Name, "--type=merge", `-p={"spec":{"vpc":"tenant\u0000vpc"}}`))
		// The next controller finds all of these in its first batch.
		l.Given(Rule("pinned", selecting(vip, "twin"), "ovn.kubernetes.io/logical_switch: "+tenant.Name))
		inside := Port80(l.GivenService("inside", "selector: {app: twin}, "+HTTPPort))
		bystander := Port80(l.GivenService("bystander", "selector: {app: web}, "+HTTPPort))
		startController()

		l.Await(From(client, bystander).Reaches(web...), From(client, inside).Misses(stranger))
		awaitTold(ServiceOwner("inside"), "BackendUnplaced", "missing or refused")
		awaitReady("pinned", "False", "UnknownVPC", "is not a VPC's name")
		Expect(controllerMetric(`ovnlb_transactions_total{result="lost"}`)).To(BeZero())

		Do(tenant.Show())
		l.Await(From(tenantClient, slices.Concat(inside, Port80(vip))).Reaches(twin))
	})
})
