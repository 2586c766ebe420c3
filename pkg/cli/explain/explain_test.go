package explain_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/cli/explain"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

func newReader() *explain.Reader {
	c := cluster.NewState(cluster.Options{DefaultVPC: "vpc"})
	for i, zone := range []string{"a", "a", "b"} {
		c.Put(&cluster.Node{Node: lb.Node{Name: fmt.Sprint("n", i), ChassisID: fmt.Sprint("c", i), Zone: zone}}, nil)
	}
	c.Put(&cluster.Subnet{Name: "net", HasSwitch: true}, nil)
	return &explain.Reader{Cluster: c, Switches: map[string][]string{"net": {ovn.GroupName("vpc")}}}
}

func balancer(f lb.Frontend) *lb.Balancer {
	return &lb.Balancer{Owner: lb.ServiceOwner("ns", "web"), VPC: "vpc", Frontends: []lb.Frontend{f}}
}

// The rows that package ovn renders, read back as northd would, must give each node what the Selector chose.
func TestRowsSayWhatTheSelectorSays(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		reader := newReader()
		nodes := reader.Cluster.Nodes()
		ip := netip.MustParseAddr(rapid.SampledFrom([]string{"192.0.2.1", "2001:db8::1"}).Draw(t, "vip"))
		f := lb.Frontend{Address: lb.Address{AddrPort: netip.AddrPortFrom(ip, 80)}, Locality: lb.Locality(rapid.IntRange(0, 3).Draw(t, "locality"))}
		for i := range rapid.IntRange(0, 5).Draw(t, "endpoints") {
			ip = ip.Next()
			node := rapid.SampledFrom(nodes).Draw(t, "node")
			e := lb.Endpoint{Backend: netip.AddrPortFrom(ip, 8080), Node: node.Name, Port: fmt.Sprint("p", i), State: lb.State(rapid.IntRange(0, 3).Draw(t, "state"))}
			if f.Locality == lb.Anywhere && rapid.Bool().Draw(t, "hinted") {
				e.Hints = &lb.Hints{Zones: []string{node.Zone}}
			}
			reader.Cluster.Put(&cluster.SwitchPort{Name: e.Port, Node: e.Node}, nil)
			f.Endpoints = append(f.Endpoints, e)
		}
		b := balancer(f)
		supported := ovn.ByFamily{IPv4: ovn.Supported, IPv6: ovn.Supported}
		builds := []ovn.Features{
			{}, {Watched: true, PreferLocal: supported}, {Watched: true, NewChassis: true, Distributed: supported},
		}
		reader.Features = rapid.SampledFrom(builds).Draw(t, "OVN")
		rows := render(reader, b, rapid.SampledFrom([]lb.Mode{lb.ModeAuto, lb.ModeNative, lb.ModeTemplate}).Draw(t, "mode"))
		if got := explain.Addresses(&rows); !slices.Equal(got, []lb.Address{f.Address}) {
			t.Fatalf("the rows serve %v", got)
		}
		selector := lb.NewSelector(&f)
		for _, node := range nodes {
			report := reader.Explain(explain.Question{Balancer: b, Stored: &rows, Want: &rows, From: &explain.Client{Node: node, Subnet: "net"}})
			path := report.Frontends[0].Paths[0]
			backends, verdict := selector.For(node)
			outcome := map[lb.Verdict]explain.Outcome{lb.Forward: explain.Forwarded, lb.Reject: explain.Refused, lb.Drop: explain.Dropped}[verdict]
			if path.Outcome != outcome || !slices.Equal(path.Backends, backends) {
				t.Fatalf("%s: got %v, want %v %v", node.Name, path.Answer, verdict, backends)
			}
			if len(path.Backends)+len(path.Unused) != len(f.Endpoints) || (report.Broken == nil) != (verdict == lb.Forward) {
				t.Fatalf("%s: unused %v, broken %v", node.Name, path.Unused, report.Broken)
			}
		}
	})
}

func TestEffects(t *testing.T) {
	const vip = "192.0.2.1:80"
	endpoints := []lb.Endpoint{{Backend: netip.MustParseAddrPort("10.0.0.1:80"), Node: "n0"}, {Backend: netip.MustParseAddrPort("10.0.0.2:80"), Node: "n1"}}
	for name, c := range map[string]struct {
		change func(b *lb.Balancer, theirs *ovn.Row)
		want   []string
	}{
		"none": {func(*lb.Balancer, *ovn.Row) {}, nil},
		"Local": {func(b *lb.Balancer, _ *ovn.Row) { b.Frontends[0].Locality = lb.LocalOnly }, []string{
			"from n0, n1 will reach only some of the backends", "from n2 will start to be dropped",
		}},
		"the same for two protocols": {func(b *lb.Balancer, theirs *ovn.Row) {
			b.Frontends[0].Origin, theirs.VIPs = lb.ExternalIP, nil
			b.Frontends = append(b.Frontends, b.Frontends[0])
			b.Frontends[1].Address.Protocol = lb.UDP
		}, []string{vip + "/TCP, " + vip + "/UDP: OVN will start to balance"}},
		"no backends": {func(b *lb.Balancer, theirs *ovn.Row) { b.Frontends[0].Endpoints, theirs.VIPs = nil, nil }, []string{"will be refused (now not balanced)"}},
		"affinity": {func(b *lb.Balancer, theirs *ovn.Row) {
			b.Affinity, theirs.Options = time.Minute, map[string]string{"affinity_timeout": "10800"}
		}, []string{"affinity will be 60 s (now 10800 s)"}},
		"external IP": {func(b *lb.Balancer, theirs *ovn.Row) { b.Frontends[0].Origin, theirs.VIPs = lb.ExternalIP, nil }, []string{"start to balance this external IP"}},
		"left out": {func(b *lb.Balancer, _ *ovn.Row) {
			b.Frontends, b.LeftOut = nil, []lb.LeftOut{{IP: b.Frontends[0].Address.Addr(), Why: "the host serves it"}}
		}, []string{"once Kube-OVN's row cluster-tcp-loadbalancer is gone (the host serves it)"}},
	} {
		reader, b := newReader(), balancer(lb.Frontend{Address: lb.Address{AddrPort: netip.MustParseAddrPort(vip)}, Endpoints: endpoints})
		reader.Foreign = []*ovn.Row{{Name: "cluster-tcp-loadbalancer", Switch: "net", VIPs: map[string]string{vip: "10.0.0.2:80,10.0.0.1:80"}}}
		c.change(b, reader.Foreign[0])
		var got []string
		for _, effect := range reader.Effects(b, &ovn.Plan{}, new(render(reader, b, lb.ModeAuto))) {
			got = append(got, effect.Text)
		}
		for _, orphan := range reader.Orphans([]lb.Balancer{*b}) {
			got = append(got, orphan.Effect)
		}
		if !slices.EqualFunc(got, c.want, strings.Contains) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

// render returns an owner's final rows and variables, and sets the reader's shared variables.
func render(reader *explain.Reader, b *lb.Balancer, mode lb.Mode) ovn.Plan {
	environment := ovn.Environment{
		RenderOptions: lb.RenderOptions{Mode: mode}, Features: reader.Features, Topology: reader.Cluster.Topology(), Observations: ovn.AssumeHealthy{Index: reader.Cluster},
	}
	reader.Shared = environment.RenderCluster(b.VPC, &ovn.Plan{}).Plan.Variables
	reader.WantShared = reader.Shared
	return environment.Render(b, &ovn.Plan{}).Plan
}
