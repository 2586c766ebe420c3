// Package breakage_test breaks a working Service in one way at a time, and holds what kubectl ovnlb explain says against packets.
// It does the same for kubectl ovnlb check.
package breakage_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/e2e/kubelet"
	"github.com/ovnlb/ovnlb/test/lab"
)

var (
	l    Lab
	wire *lab.Subnet
	// web is in the overlay, and shop in the underlay. Both are on the first node, and the clients on the second.
	web, shop, client, stranger *lab.Pod
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestBreakage(t *testing.T) { Run(t, "Breakage") }

var _ = l.Register(lab.Options{}, func() {
	n1, n2 := l.Nodes[0], l.Nodes[1]
	Do(l.StartDaemons(lab.ProgramOptions{}))
	wire = Must(l.AddSubnet(lab.SubnetSpec{Name: "wire", CIDR: lab.UnderlayCIDR, Provider: "provider", VLAN: 100, U2O: true, EnableExternalLBAddress: true}))
	Must(l.AddSubnet(lab.SubnetSpec{Name: "clients", CIDR: "10.31.0.0/24,fd00:10:31::/64"}))
	Must(l.AddSubnet(lab.SubnetSpec{Name: "tenant-net", CIDR: "10.30.0.0/24,fd00:10:30::/64", VPC: "tenant"}))
	pods := Must(l.AddPods(
		lab.PodSpec{Name: "web", Node: n1, Labels: map[string]string{"app": "web"}},
		lab.PodSpec{Name: "shop", Node: n1, Subnet: wire.Name, Labels: map[string]string{"app": "shop"}},
		lab.PodSpec{Name: "client", Node: n2, Subnet: "clients"},
		lab.PodSpec{Name: "stranger", Node: n2, Subnet: "tenant-net"}))
	web, shop, client, stranger = pods[0], pods[1], pods[2], pods[3]
	kubelet.Start(l.Lab).RunAgents()
	Do(l.Apply("{apiVersion: v1, kind: Namespace, metadata: {name: " + strict + ", labels: {pod-security.kubernetes.io/enforce: restricted}}}"))
	relayAPI()
	for _, node := range l.Nodes {
		kubelet.AddDaemonPod(l.Lab, node)
	}
	Do(l.AddNamespace(lab.MetalLBNamespace))
	Do(l.Apply(fmt.Sprintf(`{apiVersion: metallb.io/v1beta1, kind: IPAddressPool, metadata: {name: wire, namespace: %s}, spec: {addresses: [%s-%s, "%s-%s"]}}`,
		lab.MetalLBNamespace, wire.Pool(0).V4(), wire.Pool(15).V4(), wire.Pool(0).V6(), wire.Pool(15).V6())))
	// The tool reads the settings of the controller that the manifests describe.
	Must(l.Kubectl("--namespace=kube-system", "create", "configmap", "ovnlb", "--from-literal=OVN_NB_ADDR="+l.NBAddr, "--from-literal=OVN_SB_ADDR="+l.SBAddr))
	flags := []string{PreferLocal, "--strict-internal-traffic-policy"}
	for _, flag := range flags {
		Must(l.Kubectl("--namespace=kube-system", "patch", "deployment", "ovnlb-controller", "--type=json",
			fmt.Sprintf(`--patch=[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": %q}]`, flag)))
	}
	l.Controller = Must(l.StartController(lab.ProgramOptions{Args: flags}))
	Do(l.Controller.WaitReady())
})

// trial is one working Service, and the client that asks about it.
type trial struct {
	name    string
	backend *lab.Pod
	// from is nil for the outside host.
	from         *lab.Pod
	request      lab.Request
	announcement *lab.Announcement
	// probing has the tool make connections.
	probing bool
}

var trials int

// newTrial has Ginkgo's seed choose the family and the protocol, as it does the order of the specs.
func newTrial(w way, index int) *trial {
	GinkgoHelper()
	trials++
	chance := rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), uint64(index)))
	t := &trial{name: fmt.Sprint("trial-", trials), backend: web, from: client, probing: w.probe || w.cause == ""}
	protocol := lab.TCP
	if chance.IntN(2) == 0 && !w.probe {
		protocol = lab.UDP
	}
	spec := fmt.Sprintf("ports: [{name: main, port: 8000, targetPort: 80, protocol: %s}], ", protocol)
	var vips lab.Addrs
	if w.outside {
		t.backend, t.from, vips = shop, nil, wire.Pool(trials%16)
		l.GivenService(t.name, spec+"selector: {app: shop}, type: LoadBalancer, externalTrafficPolicy: Local")
		t.announcement = Must(wire.Announce("default", t.name, vips, shop.Node))
		DeferCleanup(t.announcement.Withdraw)
	} else {
		vips = l.GivenService(t.name, spec+"selector: {app: web}")
	}
	t.request = lab.To(protocol, vips[chance.IntN(2)], 8000)
	By(fmt.Sprintf("sending to %s/%s", t.request.To, protocol))
	return t
}

func (t *trial) vip() netip.Addr { return t.request.To.Addr() }

// like returns the address that has the family of the trial.
func (t *trial) like(addrs lab.Addrs) netip.Addr {
	if t.vip().Is4() {
		return addrs.V4()
	}
	return addrs.V6()
}

func (t *trial) host() *lab.Host {
	if t.from == nil {
		return l.Outside
	}
	return t.from.Host
}

// packets is a Check on the trial's connections.
func (t *trial) packets() Check { return From(t.host(), Requests{t.request}).Briefly() }

func (t *trial) answerers() []string { return t.host().Sample(t.request.Within(Glance), 3).Servers() }

// explain returns the tool's text, which ends with its exit status.
func (t *trial) explain(subject string) string {
	from := "outside/" + t.like(wire.Outside).String()
	if t.from != nil {
		from = "pod/" + t.from.Name
	}
	return tool("explain", subject, "--from="+from, "--protocol="+string(t.request.Protocol), fmt.Sprint("--probe=", t.probing))
}

// proof is what the tool says of connections that work. Conntrack does not show the answer to a frame of UDP.
func (t *trial) proof() string {
	if t.from == nil && t.request.Protocol == lab.UDP {
		return `(?m)^Not checked: probe .* reaches the backend .* on node-1`
	}
	return `(?m)^Connections are answered`
}

func tool(args ...string) string {
	GinkgoHelper()
	argv := append([]string{"-c", `"$@" 2>&1; echo "exit $?"`, "sh", Must(lab.Binary("kubectl-ovnlb"))}, args...)
	out := Must(l.Run("/bin/sh", argv...))
	GinkgoWriter.Printf("$ kubectl ovnlb %s\n%s\n", strings.Join(args, " "), out)
	return out
}

var _ = Describe("explain", func() {
	for index, w := range ways() {
		It("agrees with the packets when "+w.name, func() {
			t := newTrial(w, index)
			l.Await(t.packets().Reaches(t.backend))
			w.apply(t)
			subject := t.request.To.String()
			if w.byName {
				subject = "svc/" + t.name
			}
			if w.cause == "" {
				Do(l.Sync())
				Verify(t.packets().Reaches(t.backend))
				Eventually(t.explain).WithArguments(subject).Should(And(HaveSuffix("exit 0"), MatchRegexp(t.proof())))
				return
			}
			Eventually(t.answerers).ShouldNot(ContainElement(t.backend.Name))
			Eventually(t.explain).WithArguments(subject).Should(And(HaveSuffix("exit 1"), MatchRegexp(`(?m)^Broken: .*`+w.cause+`.*\n +Fix: \S`)))
			if w.probe {
				t.probing = false
				Expect(t.explain(subject)).To(And(HavePrefix("The configuration is sound. No connection was tried"), HaveSuffix("exit 0")))
			}
			if w.doctor != "" {
				Expect(tool("doctor")).To(MatchRegexp(w.doctor))
			}
		})
	}
})
