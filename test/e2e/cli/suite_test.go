// Package cli_test uses kubectl ovnlb as an operator would, and holds what it says against packets and rows.
package cli_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	h "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/e2e/kubelet"
	"github.com/ovnlb/ovnlb/test/lab"
)

var (
	l        h.Lab
	kubelets *kubelet.Kubelet
	// clients has one pod on each node, and web two on node-1, one on node-2 and an unready one on node-3.
	clients, web []*lab.Pod
	// stranger is in another VPC, and outcast in a Subnet that has opted out.
	stranger, outcast *lab.Pod
	// shop has a pod on node-1 and on node-2, in the underlay.
	shop         []*lab.Pod
	underlay     *lab.Subnet
	announcement *lab.Announcement
	// pods finds a pod by any of its addresses.
	pods = map[string]*lab.Pod{}
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestCLI(t *testing.T) { h.Run(t, "kubectl ovnlb") }

var _ = l.Register(lab.Options{TLS: true}, func() {
	h.Do(l.StartDaemons(lab.ProgramOptions{}))
	underlay = h.Must(l.AddSubnet(lab.SubnetSpec{Name: "wire", CIDR: lab.UnderlayCIDR, Provider: "provider", LogicalGateway: true, EnableExternalLBAddress: true}))
	h.Must(l.AddSubnet(lab.SubnetSpec{Name: "tenant-net", CIDR: "10.30.0.0/24,fd00:10:30::/64", VPC: "tenant"}))
	h.Must(l.AddSubnet(lab.SubnetSpec{Name: "plain", CIDR: "10.31.0.0/24,fd00:10:31::/64", Annotations: map[string]string{"ovnlb.io/enabled": "false"}}))
	n := l.Nodes
	specs := append(h.Replicas("client", lab.PodSpec{}, n...), h.Replicas("web", lab.PodSpec{}, n[0], n[0], n[1], n[2])...)
	specs[6].Unready = true
	specs = append(specs, lab.PodSpec{Name: "stranger", Node: n[0], Subnet: "tenant-net"}, lab.PodSpec{Name: "outcast", Node: n[0], Subnet: "plain"})
	all := h.Must(l.AddPods(append(specs, h.Replicas("shop", lab.PodSpec{Subnet: "wire"}, n[0], n[1])...)...))
	clients, web, stranger, outcast, shop = all[:3], all[3:7], all[7], all[8], all[9:]
	for _, pod := range all {
		for _, ip := range pod.IPs {
			pods[ip.String()] = pod
		}
	}
	h.Do(l.Apply(strings.Join([]string{
		h.Service("web", "selector: {app: web}, "+h.HTTPPort),
		h.Service("local", "selector: {app: web}, internalTrafficPolicy: Local, "+h.HTTPPort),
		h.Service("empty", "selector: {app: none}, "+h.HTTPPort),
		h.Service("shop", "selector: {app: shop}, type: LoadBalancer, externalTrafficPolicy: Local, "+h.HTTPPort),
		h.Rule("near", "vip: 203.0.113.10, selector: ['app:web'], "+h.HTTPPort),
		h.Rule("listed", fmt.Sprintf("vip: 203.0.113.11, endpoints: [%s], %s", web[2].IPs.V4(), h.HTTPPort)),
	}, "\n---\n")))
	announcement = h.Must(underlay.Announce("default", "shop", underlay.Pool(0), n[0]))
	kubelets = kubelet.Start(l.Lab)
	for _, node := range n {
		kubelet.AddDaemonPod(l.Lab, node)
	}
})

// install runs a controller, and writes the same settings where a real installation
// has them: a file from a ConfigMap, a flag that overrides it, and the environment.
func install(mode string) {
	GinkgoHelper()
	if l.Controller != nil && l.Controller.Running() && mode == installed {
		return
	}
	stop()
	h.Do(l.Apply(fmt.Sprintf(`
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: kube-system}, data: {nb: %q, file: %q}}`, l.NBAddr,
		"{apiVersion: ovnlb.io/v1, kind: ControllerConfiguration, preferLocal: true, strictInternalTrafficPolicy: false,"+
			" healthCheck: {interval: 1s, successCount: 1, failureCount: 1}, ovn: {southboundAddress: '"+l.SBAddr+"'}}")))
	h.Must(l.Kubectl("-n", "kube-system", "patch", "deployment", "ovnlb-controller", "--type=merge", "-p", fmt.Sprintf(`
spec: {template: {spec: {
  volumes: [{name: settings, configMap: {name: settings, items: [{key: file, path: config.yaml}]}}],
  containers: [{
    name: controller, image: none, command: [ovnlb-controller],
    args: [--config=/etc/ovnlb/config.yaml, --strict-internal-traffic-policy, "--locality=$(MODE)"],
    env: [{name: MODE, value: %s}, {name: OVN_NB_ADDR, valueFrom: {configMapKeyRef: {name: settings, key: nb}}}],
    volumeMounts: [{name: settings, mountPath: /etc/ovnlb}]}]}}}`, mode)))
	l.Controller = h.Must(l.StartController(lab.ProgramOptions{Args: []string{
		h.PreferLocal, "--strict-internal-traffic-policy", "--locality=" + mode,
		"--health-check-interval=1s", "--health-check-success-count=1", "--health-check-failure-count=1",
	}}))
	installed = mode
	h.Do(l.Controller.WaitReady())
	// The verdicts come last: they take the rule's Service, its slices and the daemons.
	l.AwaitVerdict("passing", web[:3]...)
	converge()
}

var installed string

func converge() {
	GinkgoHelper()
	Eventually(ovnlb).WithArguments("plan").Should(exit(0, "No changes."))
	h.Do(l.Sync())
}

func stop() {
	GinkgoHelper()
	if l.Controller != nil {
		h.Do(l.Controller.Stop())
	}
}

// result is how a command ended.
type result struct {
	Status      int
	Out, ErrOut string
}

// ovnlb runs the plugin through kubectl, which has only the lab's kubeconfig.
func ovnlb(args ...string) result {
	return run("", l.Program("kubectl"), append([]string{"ovnlb"}, args...)...)
}

func run(input, program string, args ...string) result {
	GinkgoHelper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*h.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = l.Env()
	for _, variable := range l.Env() {
		if path, ok := strings.CutPrefix(variable, "PATH="); ok {
			cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(h.Must(lab.Binary("kubectl-ovnlb")))+":"+path)
		}
	}
	// The race detector otherwise idles for a second at each exit.
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0")
	var out, errOut bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &errOut
	if err := cmd.Run(); err != nil {
		_, exited := errors.AsType[*exec.ExitError](err)
		Expect(exited).To(BeTrue(), "%v", err)
	}
	GinkgoWriter.Printf("$ %s %s\n%s%s", filepath.Base(program), strings.Join(args, " "), &errOut, &out)
	Expect(errOut.String()).NotTo(ContainSubstring("DATA RACE"))
	Expect(out.String()).NotTo(ContainSubstring("\x1b"), "colour is for terminals")
	return result{cmd.ProcessState.ExitCode(), out.String(), errOut.String()}
}

// exit matches a status, and patterns on the two outputs together.
func exit(status int, patterns ...string) OmegaMatcher {
	all := []OmegaMatcher{HaveField("Status", status)}
	for _, pattern := range patterns {
		all = append(all, WithTransform(func(r result) string { return r.ErrOut + r.Out }, MatchRegexp(pattern)))
	}
	return And(all...)
}

func decode[T any](r result) T {
	GinkgoHelper()
	var value T
	Expect(json.Unmarshal([]byte(r.Out), &value)).To(Succeed(), "%+v", r)
	return value
}
