// Package install_test follows docs/install.md and docs/migrate.md, and looks at what an operator then sees.
package install_test

import (
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	execs "github.com/ovnlb/ovnlb/test/e2e/kubelet"
	"github.com/ovnlb/ovnlb/test/lab"
)

var (
	l       Lab
	kubelet = playedKubelet{running: map[string]*workload{}}
	// execServer runs the commands that the tool gives to pods.
	execServer *execs.Kubelet
	// shellEnv holds the variables that the manual's commands use.
	shellEnv []string

	client *lab.Pod
	// web has the label app=web.
	web []*lab.Pod
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestInstall(t *testing.T) { Run(t, "Install and migrate") }

// The lab starts a real kube-ovn-controller without certificates.
var _ = l.Register(lab.Options{TLS: !lab.HasKubeOVN(), NoFlowCache: true}, func() {
	// The steps start many programs, and under the race detector each would linger for a second.
	Do(os.Setenv("GORACE", os.Getenv("GORACE")+" atexit_sleep_ms=0"))
	web = Must(l.AddPods(append(Replicas("web", lab.PodSpec{}, l.Nodes[0], l.Nodes[1]), lab.PodSpec{Name: "client", Node: l.Nodes[2]})...))
	web, client = web[:2], web[2]
	if l.TLSDir != "" {
		Must(l.Kubectl("--namespace=kube-system", "create", "secret", "generic", "kube-ovn-tls", "--from-file="+l.TLSDir))
	}
	kubelet.image = unpackImage()
	execServer = execs.Start(l.Lab)
	for _, node := range l.Nodes {
		execs.AddDaemonPod(l.Lab, node)
	}
	api := Must(url.Parse(l.Config.Host))
	shellEnv = []string{
		"REPOSITORY=example.invalid/ovnlb", "API_HOST=" + api.Hostname(), "API_PORT=" + api.Port(),
		"OVN_DB_IPS=127.0.0.1", "ENABLE_SSL=" + strconv.FormatBool(l.TLSDir != ""),
	}
	// kubeadm writes this.
	Do(l.Apply(kubeconfigMap("kube-public", "cluster-info", "kubeconfig", l.Config.Host)))
	addCommand("kubectl-ovnlb", `exec "`+Must(lab.Binary("kubectl-ovnlb"))+`" "$@"`)
	needHelm()
	Do(l.Apply(usualLayout().manifests()))
})

// A real kube-ovn-controller leaves its mark on the lab, so the moves come last.
var _ = Describe("An operator", Ordered, ContinueOnFailure, func() {
	JustAfterEach(func() {
		if CurrentSpecReport().Failed() {
			GinkgoWriter.Println(l.NBCtl("lb-list"))
			for _, p := range kubelet.all() {
				GinkgoWriter.Printf("--- %s\n%s\n", p.Name, p.Tail(15))
			}
		}
	})
	Context("who installs with kubectl", manifestSpecs)
	Context("who installs with Helm", helmSpecs)
	Context("who has no kube-proxy", proxySpecs)
	Context("whose Kube-OVN is laid out otherwise", layoutSpecs)
	Context("who applies the admission policy", policySpecs)
	Context("who has Kube-OVN's balancer", migrationSpecs)
})

func addCommand(name, script string) {
	GinkgoHelper()
	Do(os.WriteFile(l.Program(name), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
}

func readRepoFile(elem ...string) string {
	GinkgoHelper()
	return string(Must(os.ReadFile(lab.RepoPath(elem...))))
}

// follow runs a step of the manual, and lets the kubelet act after each command.
func follow(name string) {
	GinkgoHelper()
	By("following the step " + name)
	for _, command := range commandsOf(name) {
		Must(shell(command))
		kubelet.sync()
	}
}

// commandsOf reads the manual's block that is marked <!-- test: name -->. An indented line continues a command.
func commandsOf(name string) (commands []string) {
	GinkgoHelper()
	_, block, found := strings.Cut(readRepoFile("docs", "install.md")+readRepoFile("docs", "migrate.md")+readRepoFile("docs", "kube-proxy.md"), "<!-- test: "+name+" -->\n")
	Expect(found).To(BeTrue(), "the manual has no step %s", name)
	indent, block, _ := strings.Cut(block, "```sh\n")
	block, _, _ = strings.Cut(block, indent+"```")
	for line := range strings.Lines(block) {
		if line = strings.TrimPrefix(line, indent); strings.HasPrefix(line, " ") {
			commands[len(commands)-1] += line
		} else {
			commands = append(commands, line)
		}
	}
	Expect(commands).NotTo(BeEmpty())
	return commands
}

func shell(command string) (string, error) {
	args := append([]string{"--chdir=" + lab.RepoPath()}, shellEnv...)
	return l.Run("/usr/bin/env", append(args, "bash", "-euo", "pipefail", "-c", command)...)
}

// needHelm puts helm on the lab's PATH.
func needHelm() {
	helm := filepath.Join(lab.ToolsDir(), "helm")
	if _, err := os.Stat(helm); err != nil {
		Fail("needs helm: run `make setup-tools`")
	}
	addCommand("helm", `exec "`+helm+`" "$@"`)
}
