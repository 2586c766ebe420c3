package cli_test

import (
	"bytes"
	"regexp"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/ovnlb/ovnlb/pkg/cli"
)

const (
	local = `{apiVersion: v1, kind: Service, metadata: {name: cache}, spec: {internalTrafficPolicy: Local, ports: [{port: 80}]}}`
	slice = `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: cache-1, labels: {kubernetes.io/service-name: cache}},
  addressType: IPv4, ports: [{port: 8080}], endpoints: [{addresses: [10.16.0.5], nodeName: n1}]}`
	rule = `{apiVersion: kubeovn.io/v1, kind: SwitchLBRule, metadata: {name: db}, spec: {vip: 203.0.113.1, endpoints: [10.16.0.9], ports: [{port: 80, targetPort: 8080}]}}`
	dns  = `{apiVersion: kubeovn.io/v1, kind: VpcDns, metadata: {name: red}, spec: {vpc: tenant, subnet: tenant-net}}`
	// This ConfigMap is another's, so its mistake does not matter.
	dnsConfig = `
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: other}, data: {a: 1}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: vpc-dns-config}, data: {coredns-vip: 203.0.113.53, nad-name: dns, nad-provider: dns.default.ovn}}`
	routerRule = `{apiVersion: kubeovn.io/v1, kind: OvnEip, metadata: {name: shop}, spec: {type: nat, externalSubnet: wire}}
---
{apiVersion: kubeovn.io/v1, kind: RouterLBRule, metadata: {name: shop}, spec: {ovnEip: shop, vpc: tenant, selector: ["app:shop"], ports: [{port: 80}]}}
---
{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: tenant-net}, spec: {vpc: tenant}}`
	wire = "\n---\n{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: wire}, spec: {vlan: wire, cidrBlock: '2001:db8::/64'}}"
)

// These commands must work without a cluster, so the kubeconfig does not exist.
func TestOffline(t *testing.T) {
	for _, c := range []struct {
		args, input string
		status      int
		want        string
	}{
		{"plan -f - -n shop", local, 0, `Service/shop/cache: 240.0.0.1:80/TCP: connections will be dropped on any node without a backend`},
		{"plan -f - -o wide --enable-ovn-lb-prefer-local", local, 0, `vip 240.0.0.1:80 (?s:.*) 0 changes of behaviour`},
		{"plan -f - -o wide --enable-ovn-lb-prefer-local --locality=native", local, 0, `option prefer_local_backend=true(?s:.*) 0 changes of behaviour`},
		{"plan -f - -o json", rule, 0, `"\+   vip 203.0.113.1:80 -> 10.16.0.9:8080"`},
		{"plan -f -", local + "\n---\n" + local, 0, `<stdin>:3: Service/default/cache replaces the one at <stdin>:1`},
		{"plan -f -", local + "\n---\n" + strings.Replace(rule, "113.1", "113.300", 1), 1, `<stdin>:3: SwitchLBRule/db: spec.vip: "203.0.113.300" is not an IP address`},
		{"plan -f -", rule + "\n---\n" + strings.Replace(rule, "db", "dc", 1), 1, `<stdin>:3: SwitchLBRule/dc: .* belongs to the rule VIP of SwitchLBRule/db`},
		{"plan -f -", strings.Replace(rule, "endpoints: [10.16.0.9]", "\n selector: [app: db]", 1), 2, `<stdin>:2: SwitchLBRule: spec.selector\[0\]: found a map, and expected a string`},
		{"plan -f -", strings.Replace(local, "Local", "local", 1), 2, `<stdin>:1: Service: spec.internalTrafficPolicy: "local" is not one of`},
		{"plan -f -", strings.Replace(local, "[{port: 80}]", "[]", 1), 2, `<stdin>:1: Service: spec.ports: at least one`},
		{"plan -f -", strings.Replace(local, "cache", "cache, namespace: Shop", 1), 2, `<stdin>:1: Service: metadata.namespace: "Shop" is not a valid name`},
		{"plan -f -", local + "\n---\n" + slice, 0, `cache\n\+ VIP 240.0.0.1:80/TCP\n\+ backend 10.16.0.5\n\n`},
		{"plan -f - -o wide", local + "\n---\n" + slice, 0, `vip 240.0.0.1:80\^ovnlb.n.n1 -> 10.16.0.5:8080`},
		{"plan -f -", "# nothing", 2, "no Kubernetes object"},
		{"plan -f ../../yamls/examples -o wide", "", 0, "row ovnlb/SwitchLBRule/nginx/tcp"},
		{"plan -f ../../yamls/examples/router-lb-rule.yaml -f - -o wide", `{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: tenant-net}, spec: {vpc: tenant}}`, 0, "vip 198.51.100.200:80"},
		{"plan -f -", routerRule, 0, `VIP 240.0.0.1:80/TCP(?s:.*) 0 problems`},
		{"plan -f -", routerRule + wire, 0, `VIP \[100::1\]:80/TCP\n(?s:.*) 0 problems`},
		{"plan -f -", dns, 0, `VIP 240.0.0.1:53/TCP(?s:.*)VpcDns/red\n\+ Deployment kube-system/vpc-dns-red\n\+ SwitchLBRule vpc-dns-red(?s:.*) 0 problems`},
		{"plan -f -", dns + dnsConfig, 0, `SwitchLBRule/vpc-dns-red\n(?s:.*)VIP 203.0.113.53:53/TCP(?s:.*) 0 problems`},
		{"plan -f -", dns + strings.Replace(dnsConfig, "113.53", "113", 1), 1, `<stdin>:1: VpcDns/red: ConfigMap kube-system/vpc-dns-config: coredns-vip`},
		{"plan -f -", dns + "\n---\n" + strings.Replace(dns, "red", "tan", 1), 1, `<stdin>:3: VpcDns/tan: .*already has the VpcDns red`},
		{"plan -f -", "{apiVersion: v1, kind: LIST, items: []}", 0, `skipped 1 object of other kinds: "LIST"`},
		{"plan -f absent.yaml", "", 2, "absent.yaml: no such file"},
		{"plan -f - --locality=near", local, 2, `"near" is not auto, native or template`},
		{"plan manifests.yaml", "", 2, "must follow -f"},
		{"list -o xml", "", 2, "the formats are json, yaml, wide"},
		{"explain deploy/web -n a", "", 2, "svc/NAME or slr/NAME"},
		{"explain svc/web --from=n1 -n a", "", 2, "node/NAME, host/NAME, pod/NAME"},
		{"explain svc/web --from=outside/nowhere -n a", "", 2, "outside or outside/ADDRESS"},
		{"explain svc/web --probe -n a", "", 2, "--probe needs a client"},
		{"explain svc/web --protocol=icmp -n a", "", 2, "is not TCP, UDP or SCTP"},
		{"explain 192.0.2.1:53/UDP --protocol=tcp -n a", "", 2, "contradicts"},
		{"check --sample=0", "", 2, "--sample must be 1 or more"},
		{"check --vpc=a --subnet=b", "", 2, "none of the others can be"},
		{"wait 192.0.2.1 -n a", "", 2, "expected svc/NAME or slr/NAME or rlr/NAME, and got"},
		{"top deploy/web -n a", "", 2, "svc/NAME or slr/NAME"},
		{"top --interval=0s", "", 2, "--interval must be above zero"},
		{"version --client", "", 0, `^Tool: +\S+\n$`},
		{"list", "", 2, "absent.kubeconfig"},
		{"doctr", "", 2, "Did you mean"},
	} {
		var out bytes.Buffer
		argv := append(strings.Fields("kubectl-ovnlb "+c.args), "--kubeconfig=absent.kubeconfig")
		status := cli.Main(t.Context(), argv, genericiooptions.IOStreams{In: strings.NewReader(c.input), Out: &out, ErrOut: &out})
		if status != c.status || !regexp.MustCompile(c.want).Match(out.Bytes()) {
			t.Errorf("%s: want status %d and %q, got %d and:\n%s", c.args, c.status, c.want, status, &out)
		}
	}
}
