package features_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/net/dns/dnsmessage"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const serveDNS = "--vpc-dns-namespace=kube-system"

// theirs is a Deployment and a rule with the names, labels and settings that Kube-OVN gives them.
const theirs = `
{apiVersion: apps/v1, kind: Deployment, metadata: {name: vpc-dns-red, namespace: kube-system, labels: {ovn.kubernetes.io/vpc-dns: "true"}}, spec: {
  replicas: 2, selector: {matchLabels: {k8s-app: vpc-dns-red}}, template: {
    metadata: {labels: {k8s-app: vpc-dns-red}, annotations: {ovn.kubernetes.io/logical_switch: red-net, k8s.v1.cni.cncf.io/networks: default/ovn-nad,
      ovn-nad.default.ovn.kubernetes.io/logical_switch: ovn-default,
      ovn-nad.default.ovn.kubernetes.io/routes: '[{"dst":"192.0.2.1/32","gw":"10.16.0.1"}]'}},
    spec: {containers: [{name: coredns, image: "coredns:1"}], volumes: [{name: config-volume, configMap: {name: vpc-dns-corefile}}]}}}}
---
{apiVersion: kubeovn.io/v1, kind: SwitchLBRule, metadata: {name: vpc-dns-red, labels: {ovn.kubernetes.io/vpc-dns: "true"}}, spec: {
  vip: 203.0.113.53, namespace: kube-system, selector: ["k8s-app:vpc-dns-red"],
  ports: [{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53, protocol: TCP}, {name: metrics, port: 9153, protocol: TCP}]}}`

func dnsConfig(vip, more string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: vpc-dns-config, namespace: kube-system},
		data: {coredns-vip: %q, coredns-image: "coredns:1", nad-name: ovn-nad, nad-provider: ovn-nad.default.ovn, %s}}`, vip, more)
}

func vpcDNS(name string, t tenant, more string) string {
	return fmt.Sprintf("{apiVersion: kubeovn.io/v1, kind: VpcDns, metadata: {name: %s}, spec: {vpc: %s, subnet: %s, %s}}", name, t.VPC, t.Name, more)
}

func field(object, path string) (string, error) {
	return l.Kubectl("get", "--namespace=kube-system", "--ignore-not-found", object, "-o=jsonpath={"+path+"}")
}

// runNameServer starts a Deployment's pod, with a server that gives one address for every name.
func runNameServer(deployment, answer string) {
	GinkgoHelper()
	Eventually(field).WithArguments("deployment/"+deployment, ".metadata.name").ShouldNot(BeEmpty())
	pod := Must(l.RunDeployment("kube-system", deployment, n1))[0]
	DeferCleanup(pod.Delete)
	Do(pod.StopServing())
	var conn net.PacketConn
	Do(pod.Do(func() (err error) {
		conn, err = net.ListenUDP("udp", &net.UDPAddr{Port: 53})
		return err
	}))
	DeferCleanup(conn.Close)
	go answerQueries(conn, netip.MustParseAddr(answer))
}

// answerQueries ends when the socket is closed.
func answerQueries(conn net.PacketConn, answer netip.Addr) {
	buffer := make([]byte, 1500)
	for n, from, err := conn.ReadFrom(buffer); err == nil; n, from, err = conn.ReadFrom(buffer) {
		var message dnsmessage.Message
		if message.Unpack(buffer[:n]) != nil || len(message.Questions) != 1 {
			continue
		}
		message.Response, message.Authoritative = true, true
		header := dnsmessage.ResourceHeader{Name: message.Questions[0].Name, Class: dnsmessage.ClassINET}
		message.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: answer.As4()}}}
		if reply, err := message.Pack(); err == nil {
			_, _ = conn.WriteTo(reply, from) // The client notices a reply that is lost.
		}
	}
}

// lookUp asks a server from a tenant's client, with Go's own resolver.
func lookUp(t tenant, server string) (string, error) {
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (conn net.Conn, err error) {
		return conn, t.client.Do(func() error {
			conn, err = new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(server, "53"))
			return err
		})
	}}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	ips, err := resolver.LookupNetIP(ctx, "ip4", "shop.example.")
	return lab.Addrs(ips).String(), err
}

// grantVpcDNS applies the roles that the chart's value adds.
func grantVpcDNS(namespace string) {
	GinkgoHelper()
	l.Given(Must(l.Run(filepath.Join(lab.ToolsDir(), "helm"), "template", "ovnlb", lab.RepoPath("dist", "chart"), "--namespace=kube-system",
		"--set=existingConfigMap=ovnlb,vpcDns.enabled=true,vpcDns.namespace="+namespace, "--show-only=templates/vpc-dns-rbac.yaml")))
}

var _ = Describe("VpcDns", func() {
	const vip, redAnswer, blueAnswer = "203.0.113.53", "192.0.2.201", "192.0.2.202"

	It("gives the default role no right to Deployments", func() {
		out, _ := l.Kubectl("auth", "can-i", "create", "deployments", "--namespace=kube-system", "--as=system:serviceaccount:kube-system:ovnlb-controller")
		Expect(out).To(HavePrefix("no"))
	})

	It("outside kube-system, and with no coredns-image, has the image of kube-system/coredns", func() {
		const namespace = "kube-ovn"
		coreDNS := func(image string) string {
			return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: coredns, namespace: kube-system}, spec: {selector: {matchLabels: {app: dns}},
				template: {metadata: {labels: {app: dns}}, spec: {containers: [{name: coredns, image: %q}]}}}}`, image)
		}
		image := func() (string, error) {
			return l.Kubectl("get", "--namespace="+namespace, "deployment/vpc-dns-apart", "-o=jsonpath={.spec.template.spec.containers[0].image}")
		}
		Do(l.AddNamespace(namespace))
		grantVpcDNS(namespace)
		// The garbage collector may not know VpcDns yet, so the controller must stay until it has removed the objects.
		DeferCleanup(func() {
			defer l.StopController()
			Eventually(l.Kubectl).WithArguments("get", "--namespace="+namespace, "deployments,slr,services", "-o=name").ShouldNot(ContainSubstring("vpc-dns-apart"))
			l.AwaitNoRows(RuleOwner("vpc-dns-apart"))
		})
		config := strings.NewReplacer("kube-system", namespace, `coredns-image: "coredns:1", `, "").Replace(dnsConfig(vip, ""))
		l.Given(coreDNS("coredns:2"), config, vpcDNS("apart", red, ""))
		l.Use("--vpc-dns-namespace=" + namespace)
		Eventually(image).Should(Equal("coredns:2"))
		l.Given(coreDNS("coredns:3"))
		Eventually(image).Should(Equal("coredns:3"))
	})

	It("is adopted with DNS answering throughout, and then made, changed and deleted", func() {
		l.Use()
		l.Given(dnsConfig(vip, ""), vpcDNS("red", red, ""), theirs)
		runNameServer("vpc-dns-red", redAnswer)
		Eventually(lookUp).WithArguments(red, vip).Should(Equal(redAnswer))

		By("adoption restarts no pod, and takes off the label for which Kube-OVN v1.17 would delete them")
		template := Must(field("deployment/vpc-dns-red", ".spec.template"))
		grantVpcDNS("kube-system")
		l.Use(serveDNS)
		Eventually(func() (string, error) {
			Expect(lookUp(red, vip)).To(Equal(redAnswer))
			return field("vpc-dnses.kubeovn.io/red", ".status.active")
		}).Should(Equal("true"))
		for _, object := range []string{"deployment/vpc-dns-red", "slr/vpc-dns-red"} {
			Expect(field(object, ".metadata.labels")).NotTo(ContainSubstring("vpc-dns"))
			Expect(field(object, ".metadata.ownerReferences[0].kind")).To(Equal("VpcDns"))
		}
		Expect(field("deployment/vpc-dns-red", ".spec.template")).To(Equal(template))
		Expect(lookUp(red, vip)).To(Equal(redAnswer))

		By("a new one has the same VIP in its own VPC, and a second there is refused")
		l.Given(vpcDNS("blue", blue, ""))
		runNameServer("vpc-dns-blue", blueAnswer)
		Eventually(lookUp).WithArguments(blue, vip).Should(Equal(blueAnswer))
		l.Given(vpcDNS("again", blue, ""))
		l.AwaitEvent("VpcDns/again", "AddressConflict", "VPC blue already has the VpcDns blue")
		Do(l.Delete(vpcDNS("again", blue, "")))

		By("changes take effect, and bad ones do not")
		l.Given(vpcDNS("blue", blue, "replicas: 3, corefile: mine"), dnsConfig("203.0.113.54", ""))
		Eventually(field).WithArguments("deployment/vpc-dns-blue", ".spec.replicas").Should(Equal("3"))
		Eventually(field).WithArguments("deployment/vpc-dns-blue", ".spec.template.spec.volumes[0].configMap.name").Should(Equal("mine"))
		Eventually(lookUp).WithArguments(red, "203.0.113.54").Should(Equal(redAnswer))
		l.Given(dnsConfig("nonsense", ""))
		l.AwaitEvent("VpcDns/red", "InvalidSpec", "coredns-vip")
		Expect(lookUp(red, "203.0.113.54")).To(Equal(redAnswer))

		By("a deleted one takes its objects along, and so does turning the feature off")
		Do(l.Delete(vpcDNS("blue", blue, "")))
		Eventually(field).WithArguments("deployment/vpc-dns-blue", ".metadata.name").Should(BeEmpty())
		l.AwaitNoRows(RuleOwner("vpc-dns-blue"))
		Expect(lookUp(red, "203.0.113.54")).To(Equal(redAnswer))
		l.Given(dnsConfig(vip, `enable-vpc-dns: "false"`))
		l.AwaitNoRows(RuleOwner("vpc-dns-red"))
		Eventually(field).WithArguments("vpc-dnses.kubeovn.io/red", ".status.active").Should(Equal("false"))
		l.StopController()
	})
})
