package doctor_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// healthy is an installation with one node and one underlay, and nothing wrong.
func healthy() *doctor.Facts {
	c := cluster.NewState(cluster.Options{DefaultVPC: "ovn-cluster"})
	c.Put(cluster.Convert(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1", Annotations: map[string]string{apis.AnnotationChassis: "c1"}}}), nil)
	c.Put(cluster.Convert(&apis.Subnet{ObjectMeta: metav1.ObjectMeta{Name: "wire"}, Spec: apis.SubnetSpec{
		Vlan: "v", CIDRBlock: "198.51.100.0/24,2001:db8::/64", EnableExternalLBAddress: true,
		ExcludeIPs: []string{"198.51.100.1..198.51.100.31", "198.51.100.34", "2001:db8::1..2001:db8::f"},
	}}), nil)
	frontend := lb.Frontend{Address: lb.Address{AddrPort: netip.MustParseAddrPort("203.0.113.1:80")}}
	return &doctor.Facts{
		Cluster:       c,
		Balancers:     []lb.Balancer{{Owner: lb.Owner{Kind: lb.Rule, Name: "r"}, VPC: "ovn-cluster", Frontends: []lb.Frontend{frontend}}},
		GlobalOptions: map[string]string{"ls_dnat_mod_dl_dst": "true"},
		// A DNAT rule's row is on a router, and does not count as the balancer's.
		Foreign:   []*ovn.Row{{Name: "dnat", ExternalIDs: map[string]string{"vendor": "kube-ovn"}}},
		Chassis:   map[string]bool{"c1": true},
		Pools:     []doctor.Pool{{Name: "fits", Addresses: []string{"198.51.100.0/27", "2001:db8::/124", "203.0.113.0/24", "nonsense"}}},
		KubeOVN:   &doctor.KubeOVN{Image: "kube-ovn:v1.15.14", Args: []string{"--enable-lb=true", "--enable-lb=false", "--enable-lb-svc=false"}},
		Workloads: &doctor.Workloads{Leading: true, Daemons: map[string]bool{"n1": true}},
	}
}

func TestExamine(t *testing.T) {
	shared := []*ovn.Row{{Name: "vpc-a-tcp-sess-load", Switch: "wire"}}
	for _, c := range []struct {
		// want is the prefix of the only finding, or empty if there must be none.
		want  string
		spoil func(*doctor.Facts)
	}{
		{"", func(*doctor.Facts) {}},
		{"", func(f *doctor.Facts) { f.KubeOVN, f.Workloads, f.Chassis = nil, nil, nil }},
		{"error controller: no controller leads", func(f *doctor.Facts) { f.Workloads.Leading = false }},
		{"error kube-ovn-balancer: Kube-OVN's balancer is on", func(f *doctor.Facts) { f.KubeOVN.Args = nil }},
		{"error kube-ovn-balancer: Kube-OVN's balancer is off, but", func(f *doctor.Facts) { f.Foreign = shared }},
		{"error kube-ovn-balancer: Kube-OVN's rows are on", func(f *doctor.Facts) { f.Foreign, f.KubeOVN = shared, nil }},
		{"warning kube-ovn-gc", func(f *doctor.Facts) { f.KubeOVN.Image = "kube-ovn:v1.14.41" }},
		{"", func(f *doctor.Facts) {
			f.KubeOVN = &doctor.KubeOVN{Image: "kube-ovn:v1.14.41", Args: []string{"--gc-interval", "0", "--enable-lb=false"}}
		}},
		{"warning kube-ovn-leftovers", func(f *doctor.Facts) { f.Leftovers = []string{"a/b"} }},
		{"", func(f *doctor.Facts) { f.VpcDNSes, f.ServesVpcDNS = []string{"served"}, true }},
		{"error northd-locality", func(f *doctor.Facts) { f.Features.PreferLocal.IPv4 = ovn.Ignored }},
		{"warning conntrack-skip", func(f *doctor.Facts) { f.GlobalOptions["ls_ct_skip_dst_lport_ips"] = "true" }},
		{"error conntrack-skip: skip_conntrack_dst_cidrs has 203.0.113.0/30", func(f *doctor.Facts) {
			f.GlobalOptions["skip_conntrack_dst_cidrs"] = "192.0.2.0/24, 203.0.113.0/30"
		}},
		{"error underlay-dnat", func(f *doctor.Facts) { f.GlobalOptions = nil }},
		{"error node-chassis", func(f *doctor.Facts) { f.Chassis = map[string]bool{} }},
		{"error node-daemon", func(f *doctor.Facts) { f.Workloads.Daemons["n1"] = false }},
		{"error in-sync", func(f *doctor.Facts) { f.Stale = []string{"x"} }},
		{"warning objects: SwitchLBRule/r: long", func(f *doctor.Facts) { f.Balancers[0].Problems.Addf(lb.AffinityClamped, "long") }},
		{
			"warning pool-excluded: IPAddressPool p is not within the excludeIps of Subnet wire, so a pod can be given " +
				"198.51.100.32..198.51.100.33, 198.51.100.35..198.51.100.254, 2001:db8::10",
			func(f *doctor.Facts) {
				f.Pools = []doctor.Pool{{Name: "p", Addresses: []string{"198.51.0.0/16", "2001:db8::5 - 2001:db8::10"}}}
			},
		},
	} {
		facts := healthy()
		c.spoil(facts)
		var got []string
		for _, f := range doctor.Examine(facts) {
			if f.Check == doctor.KubeOVNMemory && strings.Contains(facts.KubeOVN.Image, "v1.14.") {
				continue // Every v1.14 has this finding too, which has its own test.
			}
			if got = append(got, string(f.Severity)+" "+string(f.Check)+": "+f.Message); f.Fix == "" {
				t.Errorf("%s has no fix", f.Check)
			}
		}
		if len(got) != min(len(c.want), 1) || !strings.HasPrefix(strings.Join(got, ""), c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestTheReleasesWhoseMemoryGrows(t *testing.T) {
	for tag, want := range map[string]bool{
		"v1.14.41": true, "v1.15.13": true, "v1.15.14": false, "v1.16.2-x86": true, "v1.16.3": false, "v1.17.0": false, "latest": false,
	} {
		for _, balancer := range []bool{false, true} {
			k := &doctor.KubeOVN{Image: "kube-ovn:" + tag, Args: []string{fmt.Sprint("--enable-lb=", balancer)}}
			findings := doctor.Examine(&doctor.Facts{Cluster: cluster.NewState(cluster.Options{}), KubeOVN: k})
			if got := slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Check == doctor.KubeOVNMemory }); got != (want && !balancer) {
				t.Errorf("%s with --enable-lb=%t: found %t", tag, balancer, got)
			}
		}
	}
}
