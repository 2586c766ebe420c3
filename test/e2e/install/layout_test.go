package install_test

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
)

// kubeOVNLayout is the objects of a Kube-OVN installation that say where things are.
type kubeOVNLayout struct {
	namespace, version string
	// env and args are kube-ovn-controller's, in YAML's flow style.
	env, args string
	more      []string
}

func usualLayout() kubeOVNLayout {
	return kubeOVNLayout{
		env:  fmt.Sprintf(`{name: ENABLE_SSL, value: "%t"}, {name: OVN_DB_IPS, value: 127.0.0.1}`, l.TLSDir != ""),
		args: "--enable-lb=false",
	}
}

func (k kubeOVNLayout) manifests() string {
	deployment := fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: kube-ovn-controller, namespace: %s, labels: {app.kubernetes.io/managed-by: Helm}},
		spec: {selector: {matchLabels: {app: kube-ovn-controller}}, template: {metadata: {labels: {app: kube-ovn-controller}}, spec: {containers: [
		{name: kube-ovn-controller, image: "kube-ovn:%s", args: [/kube-ovn/start-controller.sh, %s], env: [%s]}]}}}}`,
		cmp.Or(k.namespace, namespace), cmp.Or(k.version, "v1.16.3"), k.args, k.env)
	return strings.Join(append(k.more, deployment), "\n---\n")
}

const elsewhere = "kube-ovn"

func switchDaemonSet(name string, user int, nodeSelector string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: %s, namespace: %s}, spec: {selector: {matchLabels: {app: %[1]s}},
		template: {metadata: {labels: {app: %[1]s}}, spec: {nodeSelector: {%[4]s}, containers: [{name: openvswitch, image: none, securityContext: {runAsUser: %[3]d}}]}}}}`,
		name, elsewhere, user, nodeSelector)
}

func databaseService(name, ip string, port int) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s, namespace: %s}, spec: {clusterIP: %s, ports: [{port: %d}]}}", name, elsewhere, ip, port)
}

func kubeconfigMap(namespace, name, key, server string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s},
		data: {%s: '{apiVersion: v1, kind: Config, clusters: [{name: default, cluster: {server: "%s"}}]}'}}`, name, namespace, key, server)
}

const (
	template = "helm template ovnlb dist/chart --namespace kube-system "
	online   = template + "--dry-run=server --set kubeOVNNamespace=" + elsewhere
)

func layoutSpecs() {
	BeforeAll(func() { Do(l.AddNamespace(elsewhere)) })

	const raft = `{name: OVN_DB_IPS, value: "192.0.2.5, 2001:db8::6"}`
	DescribeTable("gets the same settings from the chart alone as from the tool", func(layout kubeOVNLayout, wanted ...string) {
		layout.namespace, layout.args = elsewhere, cmp.Or(layout.args, "--enable-lb=false")
		l.Given(layout.manifests())
		found := Must(shell(online))
		for _, text := range wanted {
			Expect(found).To(MatchRegexp(text))
		}
		values := filepath.Join(GinkgoT().TempDir(), "values.yaml")
		Expect(shell("kubectl ovnlb values --kube-ovn-namespace=" + elsewhere + " >" + values + " && " + template + "--values " + values)).To(Equal(found))
	},
		Entry("with Raft, other names and other ports", kubeOVNLayout{
			env:  raft + `, {name: KUBE_OVN_NB_PORT, value: "7641"}, {name: KUBE_OVN_SB_PORT, value: "7642"}`,
			args: `--cluster-router=main, --node-switch, hosts, "--service-cluster-ip-range=192.0.2.0/24,2001:db8:96::/112", --non-primary-cni-mode`,
			more: []string{kubeconfigMap("kube-system", "kube-proxy", "kubeconfig.conf", "https://[2001:db8::1]")},
		}, `OVN_DB_IPS: "192.0.2.5,2001:db8::6"`, `KUBE_OVN_NAMESPACE: "kube-ovn"`, `KUBE_OVN_SB_PORT: "7642"`, "--cluster-router=main", "--node-switch=hosts",
			"--service-cluster-ip-range=192.0.2.0/24,2001:db8:96::/112", "--non-primary-cni-mode=true", `_HOST: "2001:db8::1"\n.*_PORT: "443"`),
		Entry("with a single ovn-central", kubeOVNLayout{
			env: `{name: OVN_DB_IPS, value: ""}`,
			more: []string{
				databaseService("ovn-nb", "192.0.2.11", 6641), databaseService("ovn-sb", "192.0.2.12", 6642),
				kubeconfigMap("kube-system", "kube-proxy", "kubeconfig.conf", "https://api.example:8443"),
			},
		}, `OVN_NB_ADDR: "tcp:\[192.0.2.11\]:6641"`, `OVN_SB_ADDR: "tcp:\[192.0.2.12\]:6642"`, `_HOST: "api.example"\n.*_PORT: "8443"`),
		Entry("with a hosted one", kubeOVNLayout{
			env: `{name: OVN_NB_ADDR, value: "tcp:198.51.100.9:30641"}, {name: OVN_SB_ADDR, value: "tcp:198.51.100.9:30642"}`,
		}, `OVN_NB_ADDR: "tcp:198.51.100.9:30641"`, `OVN_SB_ADDR: "tcp:198.51.100.9:30642"`, `- effect: NoSchedule\n +operator: Exists`),
		Entry("with IPsec", kubeOVNLayout{env: raft, more: []string{switchDaemonSet("ovs-ovn", 0, "")}}, `(?s)kind: DaemonSet.*runAsUser: 0\n.*kind: Deployment`),
		Entry("with DPDK on some nodes", kubeOVNLayout{
			env: raft, more: []string{switchDaemonSet("ovs-ovn", 65534, ""), switchDaemonSet("ovs-ovn-dpdk", 0, "ovn.kubernetes.io/ovs_dp_type: userspace")},
		}, `(?s)name: ovnlb-daemon\n.*ovs_dp_type", operator: NotIn.*runAsUser: 65534.*name: ovnlb-daemon-root\n.*ovs_dp_type: userspace.*runAsUser: 0\n`),
	)

	It("can override what is found", func() {
		l.Given(kubeOVNLayout{namespace: elsewhere, env: raft + `, {name: ENABLE_SSL, value: "true"}`, args: "--cluster-router=main, --non-primary-cni-mode=true"}.manifests())
		found := Must(shell(online + " --set 'ovn.dbIPs={192.0.2.9},ovn.tls=false,clusterRouter=mine,nonPrimaryCNIMode=false,apiServer.host=192.0.2.8'"))
		Expect(found).To(And(
			ContainSubstring(`OVN_DB_IPS: "192.0.2.9"`), ContainSubstring(`ENABLE_SSL: "false"`), ContainSubstring("--cluster-router=mine"),
			MatchRegexp(`_HOST: "192.0.2.8"\n.*_PORT: "6443"`), Not(ContainSubstring("--non-primary-cni-mode"))))
		Expect(shell(template + "--dry-run=server --set ovn.tls=false --namespace " + elsewhere)).To(ContainSubstring("--cluster-router=main"))
		Expect(shell(online + " --set ovn.tlsSecret=absent")).Error().To(MatchError(ContainSubstring("copy its Secret absent into namespace kube-system")))
	})

	It("falls back to the API server's own endpoint", func() {
		clusterInfo := kubeconfigMap("kube-public", "cluster-info", "kubeconfig", l.Config.Host)
		Do(l.Delete(clusterInfo))
		DeferCleanup(l.Apply, clusterInfo)
		l.Given(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: kubernetes, namespace: default}, addressType: IPv4,
			ports: [{name: https, port: 7443}], endpoints: [{addresses: [198.51.100.7]}, {addresses: [198.51.100.8]}]}`)
		Expect(shell(template + "--dry-run=server")).To(MatchRegexp(`_HOST: "198.51.100.7"\n.*_PORT: "7443"`))
		Expect(shell("kubectl ovnlb values 2>&1")).To(MatchRegexp(`(?s)one of 2 API servers.*host: 198.51.100.7\n +port: 7443`))
	})

	It("is told what cannot be found", func() {
		values := "kubectl ovnlb values >/dev/null --kube-ovn-namespace=" + elsewhere
		Expect(shell(online)).Error().To(MatchError(ContainSubstring("found no Deployment kube-ovn-controller in kube-ovn")))
		Expect(shell(values)).Error().To(MatchError(ContainSubstring("kube-ovn has no Deployment kube-ovn-controller")))
		l.Given(kubeOVNLayout{namespace: elsewhere, args: "--enable-lb=false"}.manifests())
		for _, command := range []string{online, values} {
			Expect(shell(command)).Error().To(MatchError(ContainSubstring("there is no Service ovn-nb")))
		}
	})
}
