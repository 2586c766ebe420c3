package install_test

import (
	"fmt"
	"net"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
)

func proxySpecs() {
	It("gets hosts that are served with no controller and no daemon, by the only container with a capability", func() {
		node := l.Nodes[2]
		Do(node.AddDefaultRoutes())
		Do(l.PublishAPIServer())
		DeferCleanup(l.Kubectl, "delete", "endpointslice", "kubernetes")
		Must(shell(strings.TrimSpace(commandsOf("proxy-install")[0]) + " --set controller.replicas=1"))
		DeferCleanup(func() { follow("helm-uninstall") })
		kubelet.sync()
		kubelet.stop(daemonName)
		kubelet.stop(controllerName)
		apiServer := "http://" + net.JoinHostPort(Must(l.ClusterIPs("default", "kubernetes")).V4().String(), "443")
		Expect(node.Get(apiServer)).To(HaveField("Body", ContainSubstring("HTTPS server")))
		served := From(node.Host, Port80(l.GivenService("hosted", "selector: {app: web}, "+HTTPPort)))
		l.Await(served.Reaches(web...))

		kubelet.sync()
		for name, w := range kubelet.running {
			want := &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}
			if name == "ovnlb-proxy" {
				want.Add = []corev1.Capability{"NET_ADMIN"}
				Expect(w.pod.Volumes).To(BeEmpty())
				Expect(fmt.Sprintf("/proc/%d/root/usr/sbin/nft", w.programs[0].PID())).NotTo(BeAnExistingFile())
			}
			Expect(w.pod.Containers[0].SecurityContext.Capabilities).To(Equal(want), name)
		}

		follow("proxy-cleanup")
		for _, n := range l.Nodes {
			Expect(n.NFT("list", "tables")).NotTo(ContainSubstring("ovnlb"))
		}
		Verify(served.Misses(web...))
	})
}
