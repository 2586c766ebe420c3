package harness

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/test/lab"
)

// Ports for a Service's spec.
const (
	HTTPPort = "ports: [{name: http, port: 80}]"
	AllPorts = "ports: [{name: http, port: 80}, {name: udp, port: 80, protocol: UDP}, {name: sctp, port: 80, protocol: SCTP}]"
)

// Service is the manifest of a dual-stack Service, given more of its spec in YAML's flow style.
func Service(name, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {ipFamilyPolicy: RequireDualStack, %s}}", name, spec)
}

// Rule is the manifest of a SwitchLBRule. Each annotation is "key: value".
func Rule(name, spec string, annotations ...string) string {
	return fmt.Sprintf("{apiVersion: kubeovn.io/v1, kind: SwitchLBRule, metadata: {name: %s, annotations: {%s}}, spec: {%s}}",
		name, strings.Join(annotations, ", "), spec)
}

// Slice is the manifest of an IPv4 EndpointSlice whose port "http" has a number.
func Slice(name, service string, port int, endpoints ...string) string {
	return fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
		metadata: {name: %s, labels: {kubernetes.io/service-name: %s}}, ports: [{name: http, port: %d}], endpoints: [%s]}`,
		name, service, port, strings.Join(endpoints, ", "))
}

// Endpoint is an item for Slice. Each of more is "key: value".
func Endpoint(addr netip.Addr, more ...string) string {
	return fmt.Sprintf("{addresses: [%q], %s}", addr, strings.Join(more, ", "))
}

// IPs parses addresses.
func IPs(texts ...string) lab.Addrs {
	var addrs lab.Addrs
	for _, text := range texts {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	return addrs
}

// ServiceOwner is how rows name a Service of the default namespace.
func ServiceOwner(name string) string { return "Service/default/" + name }

// RuleOwner is how rows name a rule.
func RuleOwner(name string) string { return "SwitchLBRule/" + name }

// Addresses returns the VIPs and backends in an owner's serving rows and in the variables that they use.
func (l *Lab) Addresses(owner string) ([]netip.Addr, error) {
	rows, rowsErr := l.Rows(owner)
	var chassis []lab.Record
	var chassisErr error
	if slices.ContainsFunc(rows, func(row lab.Row) bool { return row.Options["template"] == "true" }) {
		chassis, chassisErr = l.NBList("Chassis_Template_Var")
	}
	var texts []string
	for _, row := range rows {
		if strings.HasSuffix(row.Name, "/draining") {
			continue
		}
		for vip, backends := range row.VIPs {
			// A keyed row's variables follow the port, and only say which nodes the key is for.
			literal, _, _ := strings.Cut(vip, "^")
			if spelled, isIPv6 := strings.CutPrefix(vip, "^ovnlb.c.ipv6"); isIPv6 {
				spelled, _, _ = strings.Cut(spelled, ":")
				literal = strings.NewReplacer("^ovnlb.c.colon", ":", " ", "").Replace(spelled)
			}
			texts = append(texts, literal, backends)
			for _, record := range chassis {
				for name, value := range record.Map("variables") {
					if backends == "^"+name || strings.HasPrefix(vip, "^"+name+":") {
						texts = append(texts, value)
					}
				}
			}
		}
	}
	var addrs []netip.Addr
	for word := range strings.SplitSeq(strings.Join(texts, ","), ",") {
		if addrPort, err := netip.ParseAddrPort(word); err == nil {
			addrs = append(addrs, addrPort.Addr())
		} else if addr, err := netip.ParseAddr(word); err == nil {
			addrs = append(addrs, addr)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs), errors.Join(rowsErr, chassisErr)
}

// AwaitAddresses waits, without sending a packet, until the nodes forward by rows that hold exactly
// these VIPs and the pods' addresses of the same families.
func (l *Lab) AwaitAddresses(owner string, vips []netip.Addr, pods ...*lab.Pod) {
	ginkgo.GinkgoHelper()
	want := slices.Clone(vips)
	for _, pod := range pods {
		for _, ip := range pod.IPs {
			if slices.ContainsFunc(vips, func(vip netip.Addr) bool { return vip.Is4() == ip.Is4() }) {
				want = append(want, ip)
			}
		}
	}
	gomega.Eventually(l.inheritedServices).WithArguments(owner).Should(gomega.BeEmpty())
	gomega.Eventually(l.Addresses).WithArguments(owner).Should(gomega.ConsistOf(want), "in the rows of %s", owner)
	Do(l.Sync())
}

// inheritedServices names the Services that were made for a deleted SwitchLBRule of an owner's name. The
// new rule can have their backends for a moment, and then none, since their deletion may be on its way.
func (l *Lab) inheritedServices(owner string) (names []string, err error) {
	name, isRule := strings.CutPrefix(owner, RuleOwner(""))
	if !isRule {
		return nil, nil
	}
	rule, err := l.Dynamic.Resource(lab.SwitchLBRules).Get(context.Background(), name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	services, err := l.Kube.CoreV1().Services("").List(context.Background(), metav1.ListOptions{FieldSelector: "metadata.name=slr-" + name})
	if err != nil {
		return nil, err
	}
	for _, service := range services.Items {
		if uid, generated := cluster.RuleOf(&service.ObjectMeta); generated && uid != rule.GetUID() {
			names = append(names, service.Namespace+"/"+service.Name)
		}
	}
	return names, nil
}

// AwaitVerdict waits until the pods' IPv4 addresses have health checks, and all of those have a verdict.
func (l *Lab) AwaitVerdict(verdict string, pods ...*lab.Pod) {
	ginkgo.GinkgoHelper()
	for _, pod := range pods {
		gomega.Eventually(func() (verdicts []string) {
			for _, check := range Must(l.Checks()) {
				if check.Port == pod.Interfaces[0].Port && check.Backend.Addr() == pod.IPs.V4() {
					verdicts = append(verdicts, check.Verdict)
				}
			}
			return verdicts
		}).Should(gomega.And(gomega.Not(gomega.BeEmpty()), gomega.HaveEach(verdict)), "the verdicts on %s", pod.Name)
	}
}

// AwaitNoRows waits until an owner has no rows.
func (l *Lab) AwaitNoRows(owner string) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(l.Rows).WithArguments(owner).Should(gomega.BeEmpty())
}

// AwaitEvent waits for an Event about an owner, with a reason and a message that contains text.
func (l *Lab) AwaitEvent(owner, reason, text string) {
	ginkgo.GinkgoHelper()
	kind, rest, _ := strings.Cut(owner, "/")
	namespace, name, namespaced := strings.Cut(rest, "/")
	if !namespaced {
		namespace, name = "default", rest
	}
	gomega.Eventually(func() (told []string, err error) {
		events, err := l.Events(kind, namespace, name)
		for _, event := range events {
			told = append(told, event.Reason+": "+event.Message)
		}
		return told, err
	}).Should(gomega.ContainElement(gomega.And(gomega.HavePrefix(reason+": "), gomega.ContainSubstring(text))), "about %s", owner)
}

// ReadyCondition returns the status, reason and message of a SwitchLBRule's Ready condition, or "" if it has none.
// It suits polling, where kubectl would keep a core busy.
func (l *Lab) ReadyCondition(rule string) (string, error) { return l.Condition(rule, "Ready") }

// Condition is ReadyCondition for any type.
func (l *Lab) Condition(rule, conditionType string) (string, error) {
	object, err := l.Dynamic.Resource(lab.SwitchLBRules).Get(context.Background(), rule, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	var typed struct {
		Status struct {
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed)
	ready := meta.FindStatusCondition(typed.Status.Conditions, conditionType)
	if ready == nil {
		return "", err
	}
	return fmt.Sprintf("%s %s %s", ready.Status, ready.Reason, ready.Message), err
}

// GivenKubeProxy has the first node answer, under its own name, the default VPC's packets to these
// addresses that OVN leaves alone. That tells an address that is not balanced from one that drops.
func (l *Lab) GivenKubeProxy(addrs ...netip.Addr) {
	ginkgo.GinkgoHelper()
	node := l.Nodes[0]
	for _, addr := range addrs {
		match, hop := "ip4.dst == "+addr.String(), node.JoinIPs.V4()
		if addr.Is6() {
			match, hop = "ip6.dst == "+addr.String(), node.JoinIPs.V6()
		}
		Must(l.NBCtl("lr-policy-add", lab.DefaultVPC, "30500", match, "reroute", hop.String()))
		Do(onLoopback(node, addr, netlink.AddrAdd))
		ginkgo.DeferCleanup(func() {
			Must(l.NBCtl("lr-policy-del", lab.DefaultVPC, "30500", match))
			Do(onLoopback(node, addr, netlink.AddrDel))
		})
	}
	ginkgo.DeferCleanup(Must(node.Serve(addrs, lab.DefaultPorts...)).Close)
}

func onLoopback(node *lab.Node, addr netip.Addr, change func(netlink.Link, *netlink.Addr) error) error {
	return node.Do(func() error {
		link, err := netlink.LinkByName("lo")
		if err != nil {
			return err
		}
		host := &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(addr.BitLen(), addr.BitLen())}
		return change(link, &netlink.Addr{IPNet: host, Flags: unix.IFA_F_NODAD})
	})
}
