package cli_test

import (
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	h "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// database is the northbound tables that ovnlb writes to.
func database() string {
	GinkgoHelper()
	return h.Must(l.NBCtl("list", "Load_Balancer", "--", "list", "Load_Balancer_Group", "--", "list", "Load_Balancer_Health_Check",
		"--", "list", "Chassis_Template_Var", "--", "--columns=external_ids", "list", "NB_Global", "--", "--columns=name,load_balancer,load_balancer_group", "list", "Logical_Switch"))
}

// objects is the kinds that ovnlb writes to, as YAML.
func objects() string {
	GinkgoHelper()
	return h.Must(l.Kubectl("get", "services,endpoints,vips,subnets,switch-lb-rules", "-o", "yaml"))
}

func cleanupSpecs() {
	It("removes nothing while a controller leads, in a dry run, or without a yes", func() {
		Expect(ovnlb("cleanup", "--yes")).To(exit(2, "holds the Lease"))
		Expect(ovnlb("cleanup", "--dry-run")).To(exit(0, "holds the Lease", "delete row ovnlb/Service/default/web/tcp\n"))
		stop()
		before := database() + objects()
		Expect(ovnlb("cleanup", "--dry-run")).To(exit(0, "delete group ovnlb_tenant\n", "delete Service default/slr-near\n", "delete NodeCheck node-1\n", "dry run"))
		Expect(ovnlb("cleanup")).To(exit(2, `\[y/N\]`, "nothing was removed"))
		Expect(run("n\n", l.Program("kubectl"), "ovnlb", "cleanup")).To(exit(2, "nothing was removed"))
		Expect(ovnlb("cleanup", "--yes", "-n", "default")).To(exit(2, "takes no -n"))
		Expect(database() + objects()).To(Equal(before))
	})

	It("leaves the generated objects, unmarked, with --keep-generated", func() {
		uids := func() string {
			return h.Must(l.Kubectl("get", "service/slr-near", "service/slr-listed", "endpoints/slr-listed", "-o", "jsonpath={.items[*].metadata.uid}"))
		}
		before := uids()
		Expect(objects()).To(And(ContainSubstring("ovnlb.io/router-mac"), ContainSubstring("ovnlb.io/generated")))
		Expect(ovnlb("cleanup", "--yes", "--keep-generated")).To(exit(0, "keep Service default/slr-near"))
		Expect(database()).NotTo(ContainSubstring("ovnlb"))
		Eventually(objects).ShouldNot(MatchRegexp(`ovnlb.io/(generated|router-mac)|ownerReferences|type: (Ready|BackendsHealthy)`))
		Expect(uids()).To(Equal(before))
	})

	It("removes all that is ours, and nothing else", func() {
		chassis := l.Nodes[0].Chassis
		h.Must(l.NBCtl("lb-add", "theirs", "203.0.113.99:80", "10.16.0.99:80", "--", "ls-lb-add", lab.DefaultSubnet, "theirs",
			"--", "create", "Load_Balancer_Group", "name=their-group", "--", "set", "NB_Global", ".", "external_ids:theirs=1",
			"--", "create", "Chassis_Template_Var", "chassis="+chassis, "variables:theirs=1"))
		l.Given(`{apiVersion: v1, kind: Service, metadata: {name: slr-copy, labels: {ovnlb.io/generated: "true"}}, spec: {clusterIP: None}}`,
			`{apiVersion: kubeovn.io/v1, kind: Vip, metadata: {name: reserved}, spec: {subnet: ovn-default}}`)
		lines := func() []string { return slices.Sorted(strings.SplitSeq(database(), "\n")) }
		before := lines()
		install(h.Template)
		Expect(database()).To(And(ContainSubstring("ovnlb.n.node_1"), ContainSubstring("ovnlb.io/leader")))
		stop()

		Expect(run("yes\n", l.Program("kubectl"), "ovnlb", "cleanup")).To(exit(0, `Made \d+ changes`))
		Expect(lines()).To(Equal(before))
		Eventually(l.Kubectl).WithArguments("get", "services,endpoints,vips,leases,nodechecks", "-A", "-o", "name").Should(And(
			Not(MatchRegexp(`slr-near|slr-listed|nodecheck|ovnlb-controller`)), ContainSubstring("service/slr-copy"), ContainSubstring("/reserved"), ContainSubstring("service/web")))
		Expect(ovnlb("cleanup")).To(exit(0, "Nothing to remove."))
		h.Do(l.Sync())
	})

	It("removes nothing for a user who may not list Deployments, unless forced", func() {
		stop()
		l.Given(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: no-apps}, rules: [{
			apiGroups: ["", coordination.k8s.io, discovery.k8s.io, networking.k8s.io, kubeovn.io, metallb.io, ovnlb.io], resources: ["*"], verbs: ["*"]}]}`,
			`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: no-apps},
			roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: no-apps}, subjects: [{kind: User, name: operator}]}`)
		Eventually(l.Kubectl).WithArguments("auth", "can-i", "list", "services", "--as=operator").Should(Equal("yes"))
		h.Must(l.NBCtl("create", "Load_Balancer_Group", "name=ovnlb_left"))
		before := database()
		Expect(ovnlb("cleanup", "--yes", "--as=operator")).To(exit(2, "cannot tell whether a controller is running: deployments.apps is forbidden.*nothing was removed"))
		Expect(database()).To(Equal(before))
		Expect(ovnlb("cleanup", "--yes", "--as=operator", "--force")).To(exit(0, "delete group ovnlb_left\n", `Made \d+ change`))
		Expect(database()).NotTo(ContainSubstring("ovnlb_left"))
	})

	It("removes the daemon's flows and no others, with no API server", func() {
		node, bridge := l.Nodes[0], l.Provider("provider").Bridge
		cleanup := func(args ...string) result {
			return run("", h.Must(lab.Binary("ovnlb-daemon")), append([]string{"cleanup", "--ovs-run-dir", node.RunDir}, args...)...)
		}
		h.Must(node.OFCtl("add-flow", bridge, "cookie=0x1000,priority=10000,tcp,nw_dst=198.51.100.16,actions=drop"))
		Expect(cleanup("--yes")).To(exit(1, "the flows came back"))
		h.Do(node.Daemon.Stop())
		h.Do(l.APIServer.Kill())
		flows := h.Must(node.Flows(bridge))
		Expect(flows).NotTo(BeEmpty())
		Expect(cleanup("--dry-run")).To(exit(0, bridge+": .*nw_dst=198.51.100.16", "dry run"))
		Expect(cleanup()).To(exit(1, "nothing was removed"))
		Expect(node.Flows(bridge)).To(Equal(flows))
		// Since the earlier cleanups the node has steered nothing into OVN, so the daemon has not set these again.
		h.Must(node.VSCtl("set", "Open_vSwitch", ".", "external_ids:ovn-monitor-all=true", "external_ids:ovnlb-set-monitor-all=true"))
		Expect(cleanup("--yes")).To(exit(0, "Removed .* flows and external_ids:ovn-monitor-all"))
		Expect(node.VSCtl("get", "Open_vSwitch", ".", "external_ids")).NotTo(ContainSubstring("monitor-all"))
		Expect(node.Flows(bridge)).To(BeEmpty())
		Expect(node.OFCtl("dump-flows", bridge)).To(And(ContainSubstring("cookie=0x1000"), ContainSubstring("NORMAL")))
	})
}
