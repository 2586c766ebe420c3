package matrix_test

import (
	"fmt"
	"net/netip"
	"strings"

	. "github.com/onsi/ginkgo/v2"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/e2e/matrix/pairs"
	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	// freshPorts follow the port of an owner with affinity. A pin is for one port, so on each of them every client is new once.
	freshPorts = 2
	// tooManyRanges is past the limit on source ranges.
	tooManyRanges = 1001
)

func (t *trial) name() string { return fmt.Sprint("case-", t.number) }

func (t *trial) port() uint16 {
	if t.Address == pairs.NodePort {
		return uint16(30000 + (1+freshPorts)*t.number)
	}
	return uint16(1000 + 10*t.number)
}

func (t *trial) targetPort() uint16 {
	if t.Address == pairs.RouterRule {
		return routerTargetPort
	}
	return targetPort
}

func (t *trial) kind() string {
	if t.Address.IsRule() {
		return string(t.Address)
	}
	return "Service"
}

// expose makes the owner, for the length of the spec, and gives the trial its addresses.
func (t *trial) expose() {
	switch t.Address {
	case pairs.SwitchRule, pairs.ExternalIP:
		t.vips = IPs(fmt.Sprint("203.0.113.", 1+t.number%62), fmt.Sprintf("2001:db8:113::%x", t.number))
	case pairs.RouterRule:
		t.vips = t.site.tenant.eip
	case pairs.Steered:
		t.vips = t.site.nextInPool()
	case pairs.NodePort:
		t.vips = t.site.NodeIPs(n2)
		if t.Client == pairs.OverlayPod {
			t.vips = n2.IPs
		}
		if t.Client == pairs.Beyond {
			Do(t.site.RouteBeyond(n2))
		}
	}
	l.Given(t.manifest(false))
	if t.vips == nil {
		t.vips = Must(l.ClusterIPs("default", t.name()))
	}
	if t.Address == pairs.Steered {
		DeferCleanup(Must(t.site.Announce("default", t.name(), t.vips, n1)).Withdraw)
	}
	if t.Reaches(t.Client) {
		return
	}
	// Without a route, a client that must get no answer would send nothing.
	Do(t.site.RouteFromOutside(t.vips, n1))
	if !t.site.LogicalGateway {
		Do(t.site.RouteTo(t.vips, n1))
	}
}

func (s *site) nextInPool() lab.Addrs {
	s.announced++
	return s.Pool(s.announced % 16)
}

// refuse makes a bad edit, and waits until ovnlb has refused it.
func (t *trial) refuse() error {
	reason := "LimitExceeded"
	if t.Address.IsRule() {
		reason = "InvalidSpec"
	}
	if err := l.Apply(t.manifest(true)); err != nil {
		return err
	}
	return lab.Poll(lab.Stretch(*patience), func() error { return t.hasEvent(reason) })
}

func (t *trial) manifest(bad bool) string {
	spec := []string{t.ports()}
	if t.Setting == pairs.Affinity {
		spec = append(spec, "sessionAffinity: ClientIP")
	}
	if t.Address.IsRule() {
		return t.rule(spec, bad)
	}
	return t.service(spec, bad)
}

func (t *trial) ports() string {
	last := t.port()
	if t.Setting == pairs.Affinity {
		last += freshPorts
	}
	var ports []string
	for port := t.port(); port <= last; port++ {
		for _, protocol := range []string{"TCP", "UDP"} {
			fields := fmt.Sprintf("name: %s-%d, port: %[2]d, targetPort: %d, protocol: %s", strings.ToLower(protocol), port, t.targetPort(), protocol)
			if t.Address == pairs.NodePort {
				fields += fmt.Sprint(", nodePort: ", port)
			}
			ports = append(ports, "{"+fields+"}")
		}
	}
	return "ports: [" + strings.Join(ports, ", ") + "]"
}

func (t *trial) rule(spec []string, bad bool) string {
	selector := "team:" + t.team.name
	if bad {
		selector = "team " + t.team.name
	}
	spec = append(spec, fmt.Sprintf("selector: [%q]", selector))
	if t.Address == pairs.SwitchRule {
		spec = append(spec, fmt.Sprintf("vip: %q", t.vips))
	} else {
		spec = append(spec, fmt.Sprintf("vpc: %s, ovnEip: %[1]s", t.site.tenant.home.VPC))
	}
	return fmt.Sprintf("{apiVersion: kubeovn.io/v1, kind: %s, metadata: {name: %s}, spec: {%s}}", t.kind(), t.name(), strings.Join(spec, ", "))
}

func (t *trial) service(spec []string, bad bool) string {
	spec = append(spec, fmt.Sprintf("selector: {team: %s}", t.team.name))
	switch t.Address {
	case pairs.Local:
		spec = append(spec, "internalTrafficPolicy: Local")
	case pairs.Hinted:
		spec = append(spec, "trafficDistribution: PreferSameZone")
	case pairs.Steered:
		spec = append(spec, "externalTrafficPolicy: Local")
	case pairs.ExternalIP:
		spec = append(spec, fmt.Sprintf("externalIPs: [%q, %q]", t.vips.V4(), t.vips.V6()))
	}
	var sources []netip.Addr
	if t.Setting == pairs.Ranges {
		sources = listed(t)
	}
	for addr := netip.MustParseAddr("10.200.0.0"); bad && len(sources) < tooManyRanges; addr = addr.Next() {
		sources = append(sources, addr)
	}
	if t.Address == pairs.Steered || len(sources) > 0 {
		spec = append(spec, "type: LoadBalancer, allocateLoadBalancerNodePorts: false")
	} else if t.Address == pairs.NodePort {
		spec = append(spec, "type: NodePort")
	}
	if len(sources) > 0 {
		spec = append(spec, `loadBalancerSourceRanges: ["`+strings.Join(hostPrefixes(sources), `", "`)+`"]`)
	}
	return Service(t.name(), strings.Join(spec, ", "))
}

func hostPrefixes(addrs []netip.Addr) []string {
	var prefixes []string
	for _, addr := range addrs {
		prefixes = append(prefixes, netip.PrefixFrom(addr, addr.BitLen()).String())
	}
	return prefixes
}
