package cli_test

import (
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/ovnlb/ovnlb/pkg/doctor"
	h "github.com/ovnlb/ovnlb/test/e2e/harness"
)

type checkup struct {
	Findings  []doctor.Finding
	Passed    []doctor.Check
	Unchecked map[doctor.Check]string
}

func kubeOVNController(args string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: kube-ovn-controller, namespace: kube-system}, spec: {
		selector: {matchLabels: {app: kube-ovn-controller}}, template: {metadata: {labels: {app: kube-ovn-controller}},
		spec: {containers: [{name: kube-ovn-controller, image: "kube-ovn:v1.15.14", args: [/kube-ovn/start-controller.sh, %s]}]}}}}`, args)
}

func finding(check doctor.Check, message string) OmegaMatcher {
	return And(HaveField("Check", check), HaveField("Message", MatchRegexp(message)), HaveField("Fix", Not(BeEmpty())))
}

func healthySpec() {
	It("finds nothing wrong with a sound installation", func() {
		Expect(ovnlb("doctor")).To(exit(0, `unknown unserved: .*"kube-ovn-controller" not found`))
		l.Given(kubeOVNController("--enable-lb=false"))
		r := ovnlb("doctor", "--strict", "-o", "json")
		Expect(r).To(exit(0))
		// This installation has no proxies.
		applicable := slices.DeleteFunc(doctor.Checks(), func(c doctor.Check) bool { return slices.Contains(doctor.ProxyChecks(), c) })
		Expect(decode[checkup](r).Passed).To(Equal(applicable))
		Expect(ovnlb("doctor")).To(exit(0, `local-first +ipv6 +(keyed +northd ignores|native +northd honours) prefer_local_backend`))
	})
}

func vipSpec() {
	It("names a Vip whose port has the router's MAC, and plans one from a file at the address that it asks for", func() {
		manifests := []string{
			`{apiVersion: kubeovn.io/v1, kind: Vip, metadata: {name: inside}, spec: {type: switch_lb_vip, subnet: tenant-net, v4ip: 10.30.0.200}}`,
			h.Rule("inside", "vip: 10.30.0.200, endpoints: ["+stranger.IPs.V4().String()+"], "+h.HTTPPort, "ovn.kubernetes.io/logical_router: tenant"),
			`{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: tenant-net}, spec: {vpc: tenant, cidrBlock: 10.30.0.0/24}}`,
		}
		offline := func(manifests []string) result {
			return run(strings.Join(manifests, "\n---\n"), l.Program("kubectl"), "ovnlb", "plan", "-f", "-")
		}
		Expect(offline(manifests[1:])).To(exit(0, "only if a Vip of type"))
		Expect(offline(manifests)).To(And(exit(0), HaveField("Out", Not(ContainSubstring("only if a Vip of type")))))

		l.Given(manifests[0])
		Eventually(ovnlb).WithArguments("doctor").Should(exit(0, "warning vip-mac: the port of Vip inside has the MAC of the router of Subnet tenant-net"))
	})
}

func nativeSpec() {
	It("judges northd by its flows, and explains native rows on either build", func() {
		expectTrueOfPackets("slr/near", "svc/shop")
		found := decode[checkup](ovnlb("doctor", "-o", "json"))
		if l.NativeLocality {
			Expect(found.Passed).To(ContainElement(doctor.NorthdLocality))
			return
		}
		Expect(found.Findings).To(ContainElement(finding(doctor.NorthdLocality, "ignores prefer_local_backend")))
		Expect(ovnlb("explain", "slr/near")).To(exit(1, "Broken: northd ignores", "Fix: .*--locality=auto"))
	})
}

func faultySpec() {
	It("gives a fix for each fault, and the controller warns once of those that it can see", func() {
		h.Must(l.NBCtl("set", "NB_Global", ".", "options:ls_ct_skip_dst_lport_ips=true", "options:ls_dnat_mod_dl_dst=false",
			"--", "lb-add", "cluster-tcp-loadbalancer", "203.0.113.99:80", "10.16.0.99:80", "--", "ls-lb-add", "ovn-default", "cluster-tcp-loadbalancer"))
		DeferCleanup(l.NBCtl, "set", "NB_Global", ".", "options:ls_ct_skip_dst_lport_ips=false", "options:ls_dnat_mod_dl_dst=true", "--", "lb-del", "cluster-tcp-loadbalancer")
		l.Given(kubeOVNController("--enable-lb-svc=true, --non-primary-cni-mode"),
			`{apiVersion: kubeovn.io/v1, kind: VpcDns, metadata: {name: tenant-dns}}`,
			`{apiVersion: v1, kind: Node, metadata: {name: node-new}}`,
			`{apiVersion: v1, kind: Node, metadata: {name: node-reborn, annotations: {ovn.kubernetes.io/chassis: former}}}`,
			`{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: bare}, spec: {vlan: bare, cidrBlock: 10.40.0.0/24}}`,
			`{apiVersion: metallb.io/v1beta1, kind: IPAddressPool, metadata: {name: wide, namespace: default}, spec: {addresses: [198.51.100.16-198.51.100.35]}}`,
			h.Service("astray", "selector: {app: web}, type: LoadBalancer, externalTrafficPolicy: Local, "+h.HTTPPort))
		h.Do(l.SetIngress("default", "astray", h.IPs("198.51.100.35")...))

		Eventually(func() []doctor.Finding { return decode[checkup](ovnlb("doctor", "-o", "json")).Findings }).Should(ContainElements(
			finding(doctor.KubeOVNBalancer, "balancer is on"),
			finding(doctor.ConntrackSkip, "198.51.100.16 of Service/default/shop"),
			finding(doctor.UnderlayDNAT, "Subnet bare$"),
			finding(doctor.PoolExcluded, `default/wide .* Subnet wire.* 198.51.100.32\.\.198.51.100.35`),
			finding(doctor.BackendSubnet, "astray.*no backend is in its Subnet wire"),
			finding(doctor.NodeChassis, "no chassis is recorded on node node-new,"),
			finding(doctor.NodeChassis, "southbound .* node-reborn$"),
			finding(doctor.NodeDaemon, "node node-new, node-reborn,"),
			finding(doctor.Unserved, "VpcDns tenant-dns stops being served"),
			finding(doctor.Unserved, "--enable-lb-svc"),
			finding(doctor.Unserved, "--non-primary-cni-mode")))
		Expect(ovnlb("doctor")).To(exit(1, `error +conntrack-skip: .*\n +Fix: Run kube-ovn-controller with --ls-ct-skip-dst-lport-ips=false`))

		for _, check := range doctor.ControllerChecks() {
			want := 1
			// Other suites have the faults that these three find.
			if slices.Contains([]doctor.Check{doctor.RowFormat, doctor.Subnets, doctor.U2ORoute}, check) || check == doctor.NorthdLocality && l.NativeLocality {
				want = 0
			}
			Eventually(func() (string, error) {
				_, body, err := l.Controller.Get("/metrics")
				return body, err
			}).WithPolling(h.Patience / 100).Should(ContainSubstring("ovnlb_findings{check=%q} %d\n", check, want))
			Expect(strings.Count(l.Controller.Log(), fmt.Sprintf(`"Installation problem" check=%q`, check))).To(Equal(want), "lines about %s", check)
		}
	})
}
