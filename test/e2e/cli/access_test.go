package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	"github.com/ovnlb/ovnlb/pkg/doctor"
	h "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const nearLine = `slr/near +203.0.113.10:80/TCP +ovn-cluster +local-first +3/4 +in-sync`

func accessSpecs() {
	It("lists the VIPs through the API server, by the controller's own settings", func() {
		before := kubelets.Served.Load()
		r := ovnlb("list")
		Expect(r).To(exit(0, nearLine,
			`svc/local +192.0.2.\d+:80/TCP +ovn-cluster +local-only +3/4 +in-sync`,
			`svc/web +\[2001:db8:96::\w+\]:80/TCP +ovn-cluster +any +3/4 +in-sync`,
			`svc/shop +198.51.100.16:80/TCP +ovn-cluster +steered +2/2 +in-sync +node-1\n`))
		Expect(r.ErrOut).To(BeEmpty())
		Expect(kubelets.Served.Load() - before).To(BeEquivalentTo(2))
	})

	It("takes -n, -A and -o, and lets a flag override a setting", func() {
		Expect(ovnlb("list", "-n", "kube-public")).To(And(exit(0, "no VIPs found in namespace kube-public"), HaveField("Out", "")))
		Expect(ovnlb("list", "-n", "kube-public", "-A", "-o", "wide", "--enable-ovn-lb-prefer-local=false")).
			To(exit(0, `^NAMESPACE `, fmt.Sprintf(`default +slr/near .* any .* rule VIP .*%s:80.* differs`, web[0].IPs.V4())))
		asJSON := ovnlb("list", "-o", "json")
		Expect(asJSON.Out).To(ContainSubstring(`"owner": "slr/near"`))
		Expect(yaml.YAMLToJSON([]byte(ovnlb("list", "-o", "yaml").Out))).To(MatchJSON(asJSON.Out))
	})

	It("falls back to the databases' addresses, with the certificate in Kube-OVN's Secret", func() {
		kubelets.Broken.Store(true)
		defer kubelets.Broken.Store(false)
		Expect(ovnlb("list")).To(exit(2, "give --ovn-nb-addr", "through the API server: pod:ovn-central-0: .*cannot run", `directly: .*"kube-ovn-tls" not found`))
		Expect(ovnlb("list", "--ovn-nb-addr", l.NBAddr, "--ovn-sb-addr", l.SBAddr, "--tls-dir", l.TLSDir)).To(exit(0, nearLine))
		Expect(ovnlb("list", "--ovn-nb-addr", l.NBSocket)).To(exit(0, nearLine, "OVN's features from the stored rows"))

		h.Must(l.Kubectl("-n", "kube-system", "create", "secret", "generic", "kube-ovn-tls", "--from-file="+l.TLSDir))
		Expect(ovnlb("list")).To(And(exit(0, nearLine), HaveField("ErrOut", "")))
		By("finding the addresses in ovn-central's pods when no controller is installed")
		Expect(ovnlb("list", "--ovnlb-namespace=kube-public")).To(exit(0, "no controller is installed in namespace kube-public", `svc/web .* in-sync`))
	})

	It("gives its own version and the leader's", func() {
		own := strings.Fields(run("", h.Must(lab.Binary("ovnlb-controller")), "--version").Out)
		Expect(ovnlb("version")).To(exit(0, `^Tool: +\S+\nController: `+regexp.QuoteMeta(own[len(own)-1])+`\nImage: +none\n$`))
		Expect(ovnlb("version", "--client", "--server=https://127.0.0.1:1")).To(exit(0, `^Tool: +\S+\n$`))
	})

	It("says which steps it could not check, and does not call them sound", func() {
		kubelets.Broken.Store(true)
		defer kubelets.Broken.Store(false)
		r := ovnlb("explain", "svc/web", "--from=pod/client-0", "--ovn-nb-addr", l.NBSocket, "--ovn-sb-addr", l.SBSocket)
		Expect(r).To(exit(0, "^No fault was found, but", "Not checked: node-flows .*cannot run", "Not checked: pipeline ", "Not checked: listener "))
		Expect(r.Out).NotTo(ContainSubstring("The configuration is sound"))
	})

	It("gives the cause of a failed exec, and not its URL", func() {
		kubelets.Down.Store(true)
		defer kubelets.Down.Store(false)
		r := ovnlb("explain", "svc/web", "--from=pod/client-0", "--ovn-nb-addr", l.NBSocket, "--ovn-sb-addr", l.SBSocket)
		Expect(r).To(exit(0, `Not checked: pipeline \(ovn-trace in pod ovn-central-1: .{0,80}EOF.{0,20}\)`))
		Expect(r.Out).NotTo(ContainSubstring("command="))
	})

	It("does not migrate back while it cannot read a node's flows", func() {
		l.Given(kubeOVNController("--enable-lb=true"))
		h.Must(l.Kubectl("annotate", "service/shop", doctor.AnnotationLeftover+"=wire"))
		DeferCleanup(l.Kubectl, "annotate", "service/shop", doctor.AnnotationLeftover+"-")
		back := []string{"migrate", "--back", "--force", "--ovn-nb-addr", l.NBSocket, "--ovn-sb-addr", l.SBSocket}
		Expect(ovnlb(append(back, "--dry-run")...)).To(exit(0, "steer MetalLB's addresses again\n +now: default/shop\n"))

		kubelets.Broken.Store(true)
		defer kubelets.Broken.Store(false)
		r := ovnlb(back...)
		Expect(r).To(exit(2, "cannot tell whether Kube-OVN's daemon steers Service default/shop: .*cannot run"))
		Expect(r.Out).To(BeEmpty())
	})

	It("completes names through kubectl", func() {
		dir := GinkgoT().TempDir()
		h.Do(os.Symlink(h.Must(lab.Binary("kubectl-ovnlb")), filepath.Join(dir, "kubectl_complete-ovnlb")))
		complete := func(words string) result {
			return run("", "/bin/sh", "-c", fmt.Sprintf("PATH=%s:$PATH %s __complete ovnlb %s", dir, l.Program("kubectl"), words))
		}
		Expect(complete("explain sl")).To(exit(0, `(?m)^slr/listed\nslr/near\n:`))
		Expect(complete("explain svc/web --from pod/cl")).To(exit(0, `(?m)^pod/client-0\npod/client-1\npod/client-2\n:`))
	})
}
