package ovn

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

func TestVariableNamesLeadBackToTheirOwners(t *testing.T) {
	address := lb.Address{AddrPort: netip.MustParseAddrPort("[2001:db8::1]:80")}
	seen := map[string]lb.Owner{}
	for _, owner := range []lb.Owner{lb.ServiceOwner("a-b", "c"), lb.ServiceOwner("a", "b-c"), lb.ServiceOwner("0", "r"), {Kind: lb.Rule, Name: "a-b-c"}} {
		name := frontendVariable(owner, address, roleBackends)
		if got, ok := VariableOwner(name); !ok || got != owner {
			t.Errorf("%s leads to %v, not %v", name, got, owner)
		}
		if other, taken := seen[name]; taken {
			t.Errorf("%v and %v share the variable %s", owner, other, name)
		}
		seen[name] = owner
	}
	for _, foreign := range []string{"NODEIP_IPv4_0", "kube_ovn_svc_a", "ovnlb", "ovnlb.x.a.b", "ovnlbs.r.a.b"} {
		if owner, ok := VariableOwner(foreign); ok {
			t.Errorf("%s was taken for a variable of %v", foreign, owner)
		}
	}
}

func TestIPv6ClientsHashByMACOnAnOldSchema(t *testing.T) {
	b, nodes := balancerOf(lb.LocalFirst, 2, 2)
	b.Affinity, b.Frontends[0].Address.AddrPort = lb.MaxAffinity, netip.MustParseAddrPort("[2001:db8::1]:80")
	env := Environment{RenderOptions: lb.RenderOptions{Mode: lb.ModeNative}, Topology: lb.NewTopology(nodes), Observations: lb.Observed{}}
	if got := fmt.Sprint(env.Render(b, &Plan{}).Plan.Rows[1].SelectionFields); got != "[eth_src ip_src]" {
		t.Errorf("selection_fields are %s", got)
	}
}

func TestPreferLocalBackendIsUsedOnlyWithinItsBudgets(t *testing.T) {
	for _, c := range []struct {
		ports, nodes, endpoints int
		native                  bool
	}{
		{500, 20, 20, true}, {501, 20, 20, false},
		{4, 500, 500, true}, {5, 500, 500, false},
		{1, 2, 1000, true}, {1, 2, 1001, false},
	} {
		b, nodes := balancerOf(lb.LocalFirst, c.endpoints, c.nodes)
		f := b.Frontends[0]
		for port := range uint16(c.ports - 1) {
			f.Address.AddrPort = netip.AddrPortFrom(f.Address.Addr(), 1000+port)
			b.Frontends = append(b.Frontends, f)
		}
		got := Environment{RenderOptions: lb.RenderOptions{Mode: lb.ModeNative}, Topology: lb.NewTopology(nodes), Observations: lb.Observed{}}.Render(b, &Plan{})
		if len(Addresses(got.Plan.Rows)) != c.ports || got.Plan.Rows[0].PrefersLocal() != c.native {
			t.Errorf("%+v gets %+v in %s", c, got.Uses[0], got.Plan.Rows[0].Name)
		}
	}
}

func TestTheMarkerIsUsedOnlyWithinTheSameBudget(t *testing.T) {
	for endpoints, marked := range map[int]bool{1000: true, 1001: false} {
		b, nodes := balancerOf(lb.Steered, endpoints, 1)
		b.Frontends[0].Steering = &lb.Steering{Subnet: "lan", Announcer: nodes[0].Name}
		got := Environment{RenderOptions: lb.RenderOptions{Mode: lb.ModeNative}, Topology: lb.NewTopology(nodes), Observations: lb.Observed{}}.Render(b, &Plan{}).Plan
		if len(Addresses(got.Rows)) != 1 || slices.ContainsFunc(got.Rows, (*Row).PrefersLocal) != marked {
			t.Errorf("with %d endpoints, the first of %d rows is %s", endpoints, len(got.Rows), got.Rows[0].Name)
		}
	}
}

// balancerOf spreads one Frontend's endpoints over nodes.
func balancerOf(locality lb.Locality, endpoints, nodeCount int) (*lb.Balancer, []lb.Node) {
	var nodes []lb.Node
	for i := range nodeCount {
		nodes = append(nodes, lb.Node{Name: fmt.Sprintf("node-%03d", i), ChassisID: fmt.Sprintf("chassis-%03d", i)})
	}
	f := lb.Frontend{Address: lb.Address{AddrPort: netip.MustParseAddrPort("192.0.2.1:80")}, Locality: locality}
	for i, ip := 0, netip.MustParseAddr("10.16.0.1"); i < endpoints; i, ip = i+1, ip.Next() {
		f.Endpoints = append(f.Endpoints, lb.Endpoint{Backend: netip.AddrPortFrom(ip, 8080), Node: nodes[i%nodeCount].Name, Port: fmt.Sprintf("web-%d.default", i)})
	}
	return &lb.Balancer{Owner: lb.ServiceOwner("default", "web"), VPC: "ovn-cluster", Frontends: []lb.Frontend{f}}, nodes
}

func BenchmarkRender(b *testing.B) {
	for _, c := range []struct {
		mode      lb.Mode
		locality  lb.Locality
		endpoints int
	}{
		{lb.ModeNative, lb.Anywhere, 5}, {lb.ModeNative, lb.Anywhere, 5000}, {lb.ModeNative, lb.LocalFirst, 5}, {lb.ModeNative, lb.LocalFirst, 5000},
		{lb.ModeTemplate, lb.LocalFirst, 5}, {lb.ModeTemplate, lb.LocalFirst, 5000}, {lb.ModeTemplate, lb.LocalOnly, 5},
	} {
		b.Run(fmt.Sprintf("%s/%s/%d-endpoints", c.mode, c.locality, c.endpoints), func(b *testing.B) {
			balancer, nodes := balancerOf(c.locality, c.endpoints, 500)
			b.ReportAllocs()
			env := Environment{RenderOptions: lb.RenderOptions{Mode: c.mode}, Topology: lb.NewTopology(nodes), Observations: lb.Observed{}}
			stored := env.Render(balancer, &Plan{}).Plan
			for b.Loop() {
				if len(env.Render(balancer, &stored).Plan.Rows) == 0 {
					b.Fatal("no rows")
				}
			}
		})
	}
}

func TestNoRowUsesMoreThanAFewOfItsOwnersVariables(t *testing.T) {
	for _, nodeCount := range []int{3, MaxKeysPerFrontend + 1} {
		b, nodes := balancerOf(lb.LocalOnly, nodeCount, nodeCount)
		f, ip := b.Frontends[0], netip.MustParseAddr("2001:db8::1")
		for range 20 {
			ip = ip.Next()
			f.Address.AddrPort = netip.AddrPortFrom(ip, 80)
			b.Frontends = append(b.Frontends, f)
		}
		got := Environment{Topology: lb.NewTopology(nodes), Observations: lb.Observed{}}.Render(b, &Plan{}).Plan
		for _, row := range got.Rows {
			used := 0
			for variable := range got.Variables {
				if variable.Chassis == nodes[0].ChassisID && row.Uses(variable.Name) {
					used++
				}
			}
			if _, known := row.Shape(); used > maxVariablesPerPart || !known {
				t.Errorf("%s uses %d variables, and its shape is known: %t", row.Name, used, known)
			}
		}
		if served := Addresses(got.Rows); len(served) != len(b.Frontends) {
			t.Errorf("%d of %d addresses are served", len(served), len(b.Frontends))
		}
	}
}
