package breakage_test

import (
	"fmt"
	"net/netip"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// way is one change to a working Service. It is undone when the spec ends.
type way struct {
	name string
	// outside says that the client is the outside host, and byName that the address may be gone.
	outside, byName bool
	// probe says that only packets can show the cause. They are TCP's, since a UDP server need not answer.
	probe bool
	// cause is a pattern for what is broken, or empty if packets still pass. doctor is one for what that must say.
	cause, doctor string
	apply         func(*trial)
}

// unchecked turns a rule's health checks off.
const unchecked = `ovn.kubernetes.io/service_health_check: "false"`

func ways() []way {
	var all []way
	for _, some := range [][]way{waysOfObjects(), waysOfPolicy(), waysOfOVN(), waysFromOutside(), waysOfPackets()} {
		all = append(all, some...)
	}
	return all
}

func (t *trial) patch(spec string) {
	GinkgoHelper()
	patch("service/"+t.name, "{spec: {"+spec+"}}")
}

func (t *trial) target(port string) {
	GinkgoHelper()
	t.patch(fmt.Sprintf("ports: [{name: main, port: 8000, targetPort: %s, protocol: %s}]", port, t.request.Protocol))
}

func (t *trial) changePort() {
	GinkgoHelper()
	t.patch(fmt.Sprintf("ports: [{name: main, port: 8001, targetPort: 80, protocol: %s}]", t.request.Protocol))
}

func (t *trial) dropSelector() {
	GinkgoHelper()
	t.patch("selector: null")
	Must(l.Kubectl("delete", "endpoints,endpointslices", "--selector=kubernetes.io/service-name="+t.name))
	Must(l.Kubectl("delete", "--ignore-not-found", "endpoints", t.name))
}

func patch(object, text string) {
	GinkgoHelper()
	Must(l.Kubectl("patch", object, "--type=merge", "--patch", string(Must(yaml.YAMLToJSON([]byte(text))))))
}

func patchSubnet(name, text, undo string) {
	GinkgoHelper()
	patch("subnet/"+name, text)
	DeferCleanup(patch, "subnet/"+name, undo)
}

func waysOfObjects() []way {
	return []way{
		{name: "nothing is changed", apply: func(*trial) {}},
		{name: "the selector is wrong", cause: `the selector "app=wbe" matches no pod`, apply: func(t *trial) { t.patch("selector: {app: wbe}") }},
		{name: "the target port's name is wrong", cause: `the targetPort "htp" names no`, apply: func(t *trial) { t.target("htp") }},
		{name: "the target port's number is wrong", cause: `nothing listens on \S+:8099/... in pod web, which listens on \S+:80`, apply: func(t *trial) {
			t.target("8099")
		}},
		{name: "there is no selector", cause: "has no selector, and no Endpoints", apply: (*trial).dropSelector},
		{name: "hand-written Endpoints have a port with no name", cause: `port is named "main", .* have no name`, apply: func(t *trial) {
			t.dropSelector()
			l.Given(fmt.Sprintf(`{apiVersion: v1, kind: Endpoints, metadata: {name: %s}, subsets: [{addresses: [{ip: "%s"}], ports: [{port: 80, protocol: %s}]}]}`,
				t.name, t.like(web.IPs), t.request.Protocol))
		}},
		{name: "the pods do not run", cause: "matches pending, but none of them runs", apply: func(t *trial) {
			l.Given("{apiVersion: v1, kind: Pod, metadata: {name: pending, labels: {app: pending}}, spec: {containers: [{name: c, image: none}]}}")
			t.patch("selector: {app: pending}")
		}},
		{name: "the pod is not ready", cause: "every backend .* is not ready", apply: func(*trial) {
			Do(web.SetReady(false))
			DeferCleanup(web.SetReady, true)
		}},
		{name: "the server has stopped", cause: "nothing listens on .* which listens on no port", apply: func(*trial) {
			Do(web.StopServing())
			DeferCleanup(web.ResumeServing)
		}},
		{name: "the Service's port has changed", cause: "has no ... port 8000, only 8001", apply: (*trial).changePort},
		{name: "the client has another protocol", cause: `has no (TCP port 8000, only 8000/UDP|UDP port 8000, only 8000/TCP)`, apply: func(t *trial) {
			t.request.Protocol = map[corev1.Protocol]corev1.Protocol{lab.TCP: lab.UDP, lab.UDP: lab.TCP}[t.request.Protocol]
		}},
		{name: "a rule's VIP is in the client's Subnet, and has no Vip", cause: "is inside the Subnet clients, .* only if a Vip", apply: func(t *trial) {
			t.request = lab.To(t.request.Protocol, t.like(IPs("10.31.0.200", "fd00:10:31::200")), 80)
			l.Given(Rule(t.name, fmt.Sprintf(`vip: "%s", selector: ["app:web"], ports: [{port: 80, protocol: %s}]`, t.vip(), t.request.Protocol), unchecked))
			l.AwaitAddresses(RuleOwner(t.name), []netip.Addr{t.vip()}, web)
		}},
		{name: "the Service is deleted", cause: "no Service or rule has the address", apply: func(t *trial) { Must(l.Kubectl("delete", "service", t.name)) }},
		{name: "the Service is another proxy's", byName: true, cause: "service-proxy-name", apply: func(t *trial) {
			Must(l.Kubectl("label", "service", t.name, "service.kubernetes.io/service-proxy-name=other"))
		}},
		{name: "traffic must stay on a node without a backend", cause: "no backend on node-2, and internalTrafficPolicy is Local", apply: func(t *trial) {
			t.patch("internalTrafficPolicy: Local")
		}},
		{name: "the client is in another VPC", cause: "is in VPC tenant", apply: func(t *trial) { t.from = stranger }},
		{name: "the client's Subnet has opted out", cause: "Subnet clients .* has opted out", apply: func(*trial) {
			patchSubnet("clients", `{metadata: {annotations: {ovnlb.io/enabled: "false"}}}`, "{metadata: {annotations: {ovnlb.io/enabled: null}}}")
		}},
	}
}

// givenGroup makes a port group as Kube-OVN does for a policy. Each ACL is the arguments of acl-add, with PG for the group.
func givenGroup(pod *lab.Pod, id string, acls ...[]string) {
	GinkgoHelper()
	const group = "policy.default"
	args := []string{"--wait=hv", "pg-add", group, pod.Interfaces[0].Port, "--", "set", "Port_Group", group, "external_ids:" + id}
	for _, acl := range acls {
		args = append(args, "--", "--tier=2")
		for _, arg := range acl {
			args = append(args, strings.ReplaceAll(arg, "PG", group))
		}
	}
	Must(l.NBCtl(args...))
	DeferCleanup(func() { Must(l.NBCtl("--wait=hv", "pg-del", group)) })
}

func (t *trial) ip() string {
	if t.vip().Is4() {
		return "ip4"
	}
	return "ip6"
}

func waysOfPolicy() []way {
	denyIn := []string{"acl-add", "PG", "to-lport", "2000", "outport == @PG && (tcp || udp)", "drop"}
	denyOut := []string{"--apply-after-lb", "acl-add", "PG", "from-lport", "2000", "inport == @PG && (tcp || udp)", "drop"}
	denyEarly := []string{"acl-add", "PG", "from-lport", "2000", "inport == @PG && (tcp || udp)", "drop"}
	allowFrom := func(t *trial, pod *lab.Pod) []string {
		return []string{"acl-add", "PG", "to-lport", "2001", fmt.Sprintf("outport == @PG && %s.src == %s", t.ip(), t.like(pod.IPs)), "allow-related"}
	}
	allowTo := func(t *trial, to lab.Addrs, options ...string) []string {
		return append(options, "acl-add", "PG", "from-lport", "2001", fmt.Sprintf("inport == @PG && %s.dst == %s", t.ip(), t.like(to)), "allow-related")
	}
	return []way{
		{name: "an ingress policy denies the client", cause: "NetworkPolicy default/closed drops", apply: func(*trial) {
			givenGroup(web, "np=default/closed", denyIn)
		}},
		{name: "an ingress policy admits the client", apply: func(t *trial) { givenGroup(web, "np=default/open", denyIn, allowFrom(t, client)) }},
		{name: "an egress policy allows only the VIP", cause: "NetworkPolicy default/vip-only drops .* to the backend", apply: func(t *trial) {
			givenGroup(client, "np=default/vip-only", denyOut, allowTo(t, lab.Addrs{t.vip()}, "--apply-after-lb"))
		}},
		{name: "an egress policy allows only the pod", apply: func(t *trial) {
			givenGroup(client, "np=default/pod-only", denyOut, allowTo(t, web.IPs, "--apply-after-lb"))
		}},
		{name: "a security group allows only the pod", cause: "SecurityGroup strict drops", apply: func(t *trial) {
			givenGroup(client, "sg=strict", denyEarly, allowTo(t, web.IPs))
		}},
		{name: "a pod calls itself", apply: func(t *trial) { t.from = web }},
		{name: "a pod calls itself under a policy that admits its own label", apply: func(t *trial) {
			t.from = web
			givenGroup(web, "np=default/own", denyIn, allowFrom(t, web))
		}},
		{name: "a pod calls itself under a security group that denies it", cause: "SecurityGroup own drops .* the VIP .* as their source", apply: func(t *trial) {
			t.from = web
			givenGroup(web, "sg=own", []string{"acl-add", "PG", "to-lport", "2003", "outport == @PG && (tcp || udp)", "drop"})
		}},
		{name: "a Subnet's ACL rejects the client", cause: "an ACL of Subnet ovn-default drops", apply: func(t *trial) {
			match := fmt.Sprintf("%s.src == %s", t.ip(), t.like(client.IPs))
			Must(l.NBCtl("acl-add", lab.DefaultSubnet, "to-lport", "1500", match, "reject"))
			DeferCleanup(func() { Must(l.NBCtl("--wait=hv", "acl-del", lab.DefaultSubnet, "to-lport", "1500", match)) })
		}},
		{name: "a policy denies outside clients", outside: true, cause: "NetworkPolicy default/inner drops", apply: func(*trial) {
			givenGroup(shop, "np=default/inner", denyIn)
		}},
	}
}

func pause(p *lab.Process) {
	GinkgoHelper()
	Do(p.Pause())
	DeferCleanup(p.Resume)
}

// giveNewPort moves the trial to a port that the Service did not have, so that it needs a write.
func (t *trial) giveNewPort() {
	GinkgoHelper()
	t.changePort()
	t.request = lab.To(t.request.Protocol, t.vip(), 8001)
}

func waysOfOVN() []way {
	// OVN keeps the old rows in these, so the Service moves to another backend, which the old flows do not reach.
	moveBackend := func(t *trial) {
		t.backend = shop
		t.patch("selector: {app: shop}")
	}
	return []way{
		{name: "the controller has stopped", cause: "OVN is not up to date", apply: func(t *trial) {
			pause(l.Controller.Process)
			t.giveNewPort()
		}},
		{name: "northd has stopped", cause: "the flows on node-2 do not balance", apply: func(t *trial) {
			pause(l.Northd)
			moveBackend(t)
		}},
		{name: "the client's ovn-controller has stopped", cause: "the flows on node-2 do not balance", apply: func(t *trial) {
			pause(client.Node.OVNController)
			moveBackend(t)
		}},
		{name: "a router's policy drops", cause: "OVN drops .* at the stage lr_in_policy", apply: func(t *trial) {
			match := fmt.Sprintf("%s.dst == %s", t.ip(), t.like(web.IPs))
			Must(l.NBCtl("lr-policy-add", lab.DefaultVPC, "32000", match, "drop"))
			DeferCleanup(func() { Must(l.NBCtl("--wait=hv", "lr-policy-del", lab.DefaultVPC, "32000", match)) })
		}},
		{name: "port security forbids the client's address", cause: "OVN drops .* at the stage ls_in_apply_port_sec", apply: func(*trial) {
			port := client.Interfaces[0]
			Must(l.NBCtl("lsp-set-port-security", port.Port, port.MAC.String()+" 10.31.0.250 fd00:10:31::250"))
			DeferCleanup(func() { Must(l.NBCtl("--wait=hv", "lsp-set-port-security", port.Port)) })
		}},
		{name: "the backend's port is unplugged", cause: "no node has bound its port web.default", apply: func(*trial) {
			link := Must(web.Node.VSCtl("--bare", "--columns=name", "find", "Interface", "external_ids:iface-id=web.default"))
			Must(web.Node.VSCtl("remove", "Interface", link, "external_ids", "iface-id"))
			DeferCleanup(func() { Must(web.Node.VSCtl("set", "Interface", link, "external_ids:iface-id=web.default")) })
		}},
	}
}

func waysFromOutside() []way {
	advertisement := func(pool string) string {
		return fmt.Sprintf("{apiVersion: metallb.io/v1beta1, kind: L2Advertisement, metadata: {name: l2, namespace: %s}, spec: {ipAddressPools: [%s]}}",
			lab.MetalLBNamespace, pool)
	}
	// withdraw also makes the outside host forget the node, as it would in time.
	withdraw := func(t *trial) {
		Do(t.announcement.Withdraw())
		Do(wire.SendToMAC(t.vip(), []byte{2, 0, 0, 0, 0, 9}))
		DeferCleanup(func() error { return wire.SendToMAC(t.vip(), nil) })
	}
	return []way{
		{name: "nothing is changed outside", outside: true, apply: func(*trial) {}},
		{name: "no L2Advertisement selects the pool", outside: true, cause: "no L2Advertisement .* metallb-system/wire", doctor: "error +announcer: .*no L2Advertisement",
			apply: func(t *trial) {
				l.Given(advertisement("other"))
				withdraw(t)
			}},
		{name: "no speaker takes the address", outside: true, cause: "no MetalLB speaker has taken it", apply: func(t *trial) {
			l.Given(advertisement("wire"))
			withdraw(t)
		}},
		{name: "the address is pending", outside: true, byName: true, cause: "has no address yet", doctor: "announcer: .*has no address yet", apply: func(t *trial) {
			withdraw(t)
			Do(l.SetIngress("default", t.name))
		}},
		{name: "a node without a backend announces", outside: true, cause: "node-2 announces .* but it has no backend", apply: func(t *trial) {
			Do(t.announcement.MoveTo(client.Node))
		}},
		{name: "the source is outside the ranges", outside: true, cause: "is outside the loadBalancerSourceRanges", apply: func(t *trial) {
			t.patch(`loadBalancerSourceRanges: [203.0.113.0/24, "2001:db8:ffff::/64"]`)
		}},
		{name: "the source is inside the ranges", outside: true, apply: func(t *trial) {
			t.patch(fmt.Sprintf(`loadBalancerSourceRanges: [%s/32, "%s/128"]`, wire.Outside.V4(), wire.Outside.V6()))
		}},
		{name: "enableExternalLBAddress is forgotten", outside: true, cause: "does not have enableExternalLBAddress", doctor: "Fix: .*enableExternalLBAddress: true",
			apply: func(*trial) {
				patchSubnet(wire.Name, "{spec: {enableExternalLBAddress: false}}", "{spec: {enableExternalLBAddress: true}}")
			}},
		{name: "enableExternalLBAddress is set without a vlan", outside: true, cause: "has enableExternalLBAddress but no vlan", doctor: "error +subnets: .* no vlan",
			apply: func(*trial) { patchSubnet(wire.Name, `{spec: {vlan: ""}}`, "{spec: {vlan: "+wire.VlanName()+"}}") }},
		{name: "an overlay pod calls the ingress IP", outside: true, apply: func(t *trial) { t.from = client }},
		{name: "the daemon has stopped and its flows stay", outside: true, apply: func(*trial) { pause(shop.Node.Daemon.Process) }},
		{name: "the daemon has stopped and its flows are gone", outside: true, cause: "no flow on its provider bridge", apply: func(*trial) {
			pause(shop.Node.Daemon.Process)
			bridge := l.Provider(wire.Provider).Bridge
			Must(shop.Node.OFCtl("del-flows", bridge, "cookie=0x6f766e6c62000001/-1"))
			Expect(shop.Node.Flows(bridge)).To(BeEmpty())
		}},
	}
}
