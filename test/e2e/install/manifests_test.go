package install_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
)

func manifestSpecs() {
	BeforeAll(func() {
		follow("plain-install")
		DeferCleanup(func() { follow("kubectl-uninstall") })
		follow("rollout")
	})

	// First, since what the other specs leave is logged as it goes away.
	logSpecs()

	It("gets Services and rules served, with no request refused", func() {
		ips, vips := l.GivenService("served", "selector: {app: web}, "+HTTPPort), IPs("203.0.113.1", "203.0.113.2")
		l.Given(
			Rule("selecting", "vip: 203.0.113.1, selector: ['app:web'], "+HTTPPort),
			Rule("listing", fmt.Sprintf("vip: 203.0.113.2, endpoints: [%s, %s], %s", web[0].IPs.V4(), web[1].IPs.V4(), HTTPPort)))
		l.Await(From(client.Host, Port80(append(ips, vips...))).Reaches(web...))
		l.AwaitEvent(RuleOwner("listing"), "Programmed", "")
		for _, p := range kubelet.all() {
			Expect(p.Log()).NotTo(ContainSubstring("forbidden"), "in the log of %s", p.Name)
		}
	})

	It("gets programs that work with no privilege", func() {
		for _, w := range kubelet.running {
			security := w.pod.Containers[0].SecurityContext
			Expect(security.ReadOnlyRootFilesystem).To(HaveValue(BeTrue()))
			Expect(security.AllowPrivilegeEscalation).To(HaveValue(BeFalse()))
			Expect(security.Privileged).To(BeNil())
			Expect(security.Capabilities).To(Equal(&corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}))
			Expect(w.pod.DNSPolicy).To(Equal(corev1.DNSDefault))
			Expect(w.pod.PriorityClassName).To(HavePrefix("system-"))
		}
		Expect(kubelet.all()).To(HaveLen(2 + len(l.Nodes)))
		Expect(kubelet.image.User).To(Equal("65534:65534"))
		for _, p := range kubelet.all() {
			root := fmt.Sprintf("/proc/%d/root/", p.PID())
			Expect(root+"bin/sh").NotTo(BeAnExistingFile(), "the root of %s is not the image", p.Name)
			Expect(os.WriteFile(root+"tmp/written", nil, 0o600)).To(MatchError(syscall.EROFS))
			status := string(Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))))
			Expect(status).To(And(ContainSubstring("Uid:\t65534"), ContainSubstring("CapEff:\t0000000000000000")), p.Name)
		}
	})

	It("grants nothing that the programs do not use", func(ctx context.Context) {
		allowed := func(account, request string) bool {
			verb, rest, _ := strings.Cut(request, " ")
			resource, group, _ := strings.Cut(rest, ".")
			return Must(l.Kube.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               "system:serviceaccount:" + namespace + ":" + account,
				ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: verb, Group: group, Resource: resource, Name: "other"},
			}}, metav1.CreateOptions{})).Status.Allowed
		}
		for _, account := range []string{controllerName, daemonName} {
			Expect(allowed(account, "watch subnets.kubeovn.io")).To(BeTrue())
			for _, request := range []string{
				"get secrets", "get configmaps", "list pods", "patch nodes", "update leases.coordination.k8s.io",
				"update endpointslices.discovery.k8s.io", "delete subnets.kubeovn.io", "update switch-lb-rules.kubeovn.io",
			} {
				Expect(allowed(account, request)).To(BeFalse(), "%s may %s", account, request)
			}
		}
		for _, request := range []string{"update services", "create events", "patch subnets.kubeovn.io"} {
			Expect(allowed(daemonName, request)).To(BeFalse(), "the daemon may %s", request)
		}
	})

	It("gets updates that free a host port before they need it, and a budget that keeps a controller", func(ctx context.Context) {
		deployment := Must(l.Kube.AppsV1().Deployments(namespace).Get(ctx, controllerName, metav1.GetOptions{}))
		daemonSet := Must(l.Kube.AppsV1().DaemonSets(namespace).Get(ctx, daemonName, metav1.GetOptions{}))
		Expect(deployment.Spec.Strategy.Type).To(Equal(appsv1.RollingUpdateDeploymentStrategyType))
		Expect(deployment.Spec.Strategy.RollingUpdate.MaxSurge.String()).To(Equal("0"))
		Expect(daemonSet.Spec.UpdateStrategy.RollingUpdate.MaxSurge.String()).To(Equal("0"))
		Expect(deployment.Spec.Template.Spec.Containers[0].Ports[0].HostPort).NotTo(Equal(daemonSet.Spec.Template.Spec.Containers[0].Ports[0].HostPort))

		budget := Must(l.Kube.PolicyV1().PodDisruptionBudgets(namespace).Get(ctx, controllerName, metav1.GetOptions{}))
		selector := Must(metav1.LabelSelectorAsSelector(budget.Spec.Selector))
		Expect(selector.Matches(labels.Set(deployment.Spec.Template.Labels))).To(BeTrue())
		Expect(selector.Matches(labels.Set(daemonSet.Spec.Template.Labels))).To(BeFalse())
		Expect(budget.Spec.MaxUnavailable.IntValue()).To(BeNumerically("<", *deployment.Spec.Replicas))
	})

	observeSpecs()
}

func helmSpecs() {
	It("is told which value is missing or unknown", func() {
		for values, complaint := range map[string]string{
			"ovn.dbIPs={192.0.2.1}":                   "set apiServer.host",
			"apiServer.host=192.0.2.1":                "set ovn.dbIPs",
			"existingConfigMap=mine,preferLokal=true": "preferLokal",
		} {
			Expect(shell("helm template ovnlb dist/chart --set '" + values + "'")).Error().To(MatchError(ContainSubstring(complaint)))
		}
	})

	It("gets a daemon that, installed as root for IPsec, goes on when the sockets change hands and back", func() {
		Must(shell("helm install ovnlb dist/chart --namespace kube-system --set daemon.runAsUser=0,controller.replicas=1"))
		DeferCleanup(func() { follow("helm-uninstall") })
		kubelet.sync()
		daemon, dir := kubelet.programs(daemonName)[0], l.Nodes[0].RunDir
		// These are the owners and modes under Kube-OVN v1.17, and before it.
		for _, sockets := range [][2]string{{"65534:65534", "770"}, {"0:0", "750"}} {
			Must(shell(fmt.Sprintf("chown -R %s %s && find %[2]s -type s -exec chmod %s {} +", sockets[0], dir, sockets[1])))
			// A connection that is open outlasts the change, which a restart of Open vSwitch would not let it do.
			Do(daemon.Restart())
			Eventually(daemon.Ready).Should(Succeed(), "with sockets of %v", sockets)
		}
	})

	It("needs only the image, and gets a Service served, and pprof on request", func() {
		follow("helm-install")
		DeferCleanup(func() { follow("helm-uninstall") })
		ips := l.GivenService("charted", "selector: {app: web}, "+HTTPPort)
		l.Await(From(client.Host, Port80(ips)).Reaches(web...))

		Must(shell("helm upgrade ovnlb dist/chart --namespace kube-system --reuse-values --set 'controller.extraArgs={--enable-pprof}',daemon.enabled=false"))
		kubelet.sync()
		Expect(kubelet.programs(daemonName)).To(BeEmpty())
		Expect(statusOf(kubelet.leader(), "/debug/pprof/")).To(Equal(200))
		Verify(From(client.Host, Port80(ips)).Reaches(web...))
	})
}
