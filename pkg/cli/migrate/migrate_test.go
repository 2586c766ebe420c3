package migrate_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/ovnlb/ovnlb/pkg/cli/migrate"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// newState has Kube-OVN's balancer off, and one rule with an address in an underlay.
func newState() *migrate.State {
	objects := cluster.NewState(cluster.Options{DefaultVPC: "main"})
	objects.Put(&cluster.Subnet{Name: "wire", HasSwitch: true, Ranges: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}, nil)
	owner := lb.Owner{Kind: lb.Rule, Name: "web"}
	frontend := lb.Frontend{Address: lb.Address{AddrPort: netip.MustParseAddrPort("192.0.2.1:80")}}
	return &migrate.State{
		Facts: &doctor.Facts{
			Cluster: objects, KubeOVN: &doctor.KubeOVN{Image: "kube-ovn:v1.17.0", Args: []string{"--enable-lb=false"}},
			Balancers: []lb.Balancer{{Owner: owner, VPC: "main", Frontends: []lb.Frontend{frontend}}},
			RouterMAC: func(_, _ string) lb.MAC { return lb.MAC{} },
		},
		Rules: map[lb.Owner]*migrate.Rule{owner: {Owner: owner, RuleSpec: apis.RuleSpec{Namespace: "default"}}},
	}
}

// A move back must not wait for the rows or flows of an owner that has a blocker of these kinds, or --force would never end.
func TestWhatAMoveBackLoses(t *testing.T) {
	steering := &lb.Steering{Subnet: "wire", Electable: []string{"n1"}}
	for name, c := range map[string]struct {
		change          func(*lb.Balancer, *lb.Frontend, *migrate.Rule)
		blocker, notice string
	}{
		"nothing":       {change: func(*lb.Balancer, *lb.Frontend, *migrate.Rule) {}},
		"affinity":      {change: func(b *lb.Balancer, _ *lb.Frontend, _ *migrate.Rule) { b.Affinity = time.Hour }, notice: "first packet"},
		"attachSubnets": {change: func(_ *lb.Balancer, f *lb.Frontend, _ *migrate.Rule) { f.ExtraSwitches = []string{"peer"} }, notice: "attachSubnets"},
		"SCTP": {
			change: func(_ *lb.Balancer, f *lb.Frontend, _ *migrate.Rule) {
				f.Steering, f.Address.Protocol = steering, lb.SCTP
			},
			blocker: "no SCTP",
		},
		"a routed address": {
			change: func(_ *lb.Balancer, f *lb.Frontend, _ *migrate.Rule) {
				f.Steering, f.Address.AddrPort = steering, netip.MustParseAddrPort("203.0.113.1:80")
			},
			blocker: "outside the Subnet's range",
		},
		"a lenient spelling": {
			change:  func(_ *lb.Balancer, _ *lb.Frontend, r *migrate.Rule) { r.Ports = []apis.RulePort{{Protocol: "tcp"}} },
			blocker: "write it in capitals",
		},
		"a router with no port": {
			change: func(b *lb.Balancer, _ *lb.Frontend, _ *migrate.Rule) {
				b.OnRouter, b.Problems = true, lb.Problems{{Reason: lb.AddressUnanswered}}
			},
			blocker: "extraExternalSubnets",
		},
	} {
		s := newState()
		b := &s.Balancers[0]
		c.change(b, &b.Frontends[0], s.Rules[b.Owner])
		p := migrate.Back().Preflight(s)
		says := func(lines []string, want string) bool {
			return strings.Contains(strings.Join(lines, "\n"), want) && (want == "") == (len(lines) == 0)
		}
		if awaited := len(migrate.ServableByKubeOVN(s)) == 1; !says(p.Blockers, c.blocker) || !says(p.Changes, c.notice) || awaited != (c.blocker == "") {
			t.Errorf("%s: got %+v, and awaited=%t", name, p, awaited)
		}
	}
}

func TestHarvesterIsNeverAskedForAnIntervalOfZero(t *testing.T) {
	g, s, back := NewWithT(t), newState(), migrate.Back()
	g.Expect(back.Steps[1].Pending(s)).To(ConsistOf("--enable-lb=true", "--gc-interval=0"))
	s.KubeOVN.Configuration = cluster.Name{Namespace: "kube-system", Name: "kubeovn"}
	g.Expect(back.Steps[1].Instructions(s)).To(HaveSuffix(`'{"spec": {"components": {"enableLB": true}}}'`))
	g.Expect(back.Preflight(s).Changes).To(ConsistOf(ContainSubstring("VIPs may stop for some seconds")))
}
