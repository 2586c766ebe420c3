package doctor

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// northdLocality skips the modes auto and template, which never use an option that northd does not support.
func (e *examiner) northdLocality() {
	if e.Mode == lb.ModeAuto || e.Mode == lb.ModeTemplate {
		return
	}
	const fix = "Run the controller with --locality=auto, which uses only what OVN is seen to do."
	switch support := e.Features.PreferLocal; {
	case support.IPv4 == ovn.Ignored || support.IPv6 == ovn.Ignored:
		e.add(NorthdLocality, Error, fix, "northd ignores prefer_local_backend: rows ask for it, and no southbound flow is tied to a chassis")
	case support.IPv4 == ovn.Broken || support.IPv6 == ovn.Broken:
		family := ovn.IPv6
		if support.IPv4 == ovn.Broken {
			family = ovn.IPv4
		}
		e.add(NorthdLocality, Error, fix,
			"northd writes wrong %s flows for prefer_local_backend; keyed rows stand in only while the controller reads the southbound database", family)
	}
}

// frontends returns a description of each VIP that meets a condition, and the owners of those VIPs.
func (e *examiner) frontends(meets func(*lb.Balancer, netip.Addr) bool) (names []string, owners []lb.Owner) {
	for i := range e.Balancers {
		b := &e.Balancers[i]
		var last netip.Addr
		for _, f := range b.Frontends {
			// The Frontends of one IP are adjacent, and the condition is the same for all of them.
			ip := f.Address.Addr()
			if ip != last && meets(b, ip) {
				names, owners = append(names, ip.String()+" of "+b.Owner.String()), append(owners, b.Owner)
			}
			last = ip
		}
	}
	return names, slices.Compact(owners)
}

func (e *examiner) conntrackSkip() {
	if !strings.EqualFold(e.GlobalOptions["ls_ct_skip_dst_lport_ips"], "true") {
		return
	}
	const fix = "Run kube-ovn-controller with --ls-ct-skip-dst-lport-ips=false."
	names, owners := e.frontends(func(b *lb.Balancer, ip netip.Addr) bool {
		return slices.ContainsFunc(e.Cluster.SubnetsAt(ip), func(s *cluster.Subnet) bool { return s.HasSwitch && e.Cluster.VPCOf(s) == b.VPC })
	})
	if len(names) > 0 {
		e.add(ConntrackSkip, Error, fix, "ls_ct_skip_dst_lport_ips is true, so a VIP inside a Subnet's range is not balanced: %s", Some(names)).Owners = owners
	} else if subnets := e.subnets((*cluster.Subnet).Steerable); len(subnets) > 0 {
		e.add(ConntrackSkip, Warning, fix, "ls_ct_skip_dst_lport_ips is true, so ingress IPs in Subnet %s will not be balanced", Some(subnets))
	}
}

func (e *examiner) skippedRanges() {
	for text := range strings.SplitSeq(e.GlobalOptions["skip_conntrack_dst_cidrs"], ",") {
		skipped, err := lb.ParseRange(text)
		if err != nil {
			continue
		}
		if names, owners := e.frontends(func(_ *lb.Balancer, ip netip.Addr) bool { return skipped.Contains(ip) }); len(names) > 0 {
			e.add(ConntrackSkip, Error, "Take the range out of kube-ovn-controller's --skip-conntrack-dst-cidrs.",
				"skip_conntrack_dst_cidrs has %s, so these are not balanced: %s", skipped, Some(names)).Owners = owners
		}
	}
}

func (e *examiner) underlayDNAT() {
	if strings.EqualFold(e.GlobalOptions["ls_dnat_mod_dl_dst"], "true") {
		return
	}
	plain := e.subnets(func(s *cluster.Subnet) bool {
		return s.Vlan != "" && s.HasSwitch && !s.OptedOut && !s.U2O && !s.LogicalGateway
	})
	if len(plain) > 0 {
		e.add(UnderlayDNAT, Error, "Run kube-ovn-controller with --ls-dnat-mod-dl-dst=true, or set the Subnet's spec.u2oInterconnection.",
			"ls_dnat_mod_dl_dst is not true, so pods' packets to cluster IPs do not get their backend's MAC on the underlay Subnet %s", Some(plain)).Subnets = plain
	}
}
