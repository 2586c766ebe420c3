package doctor

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/source"
)

// Locality is what northd does with prefer_local_backend.
type Locality uint8

// The values of Locality.
const (
	// LocalityUnknown means that no row has put it to the test.
	LocalityUnknown Locality = iota
	LocalityHonoured
	LocalityIgnored
)

// Witness is a VIP that must have a per-chassis flow once Port is bound.
type Witness struct {
	VIP  netip.Addr
	Port string
}

// Witnesses picks a few from rows. One is enough if its port is bound.
func Witnesses(rows []*plan.Row) []Witness {
	const most = 16
	var found []Witness
	for _, row := range rows {
		if !row.PrefersLocal() || row.Group+row.Switch == "" {
			continue
		}
		for _, key := range slices.Sorted(maps.Keys(row.VIPs)) {
			vip, err := netip.ParseAddrPort(key)
			backends := plan.ParseBackends(row.VIPs[key])
			at := slices.IndexFunc(backends, func(b netip.AddrPort) bool { return row.MappedPort(b.Addr()) != "" })
			if err != nil || at < 0 || row.MarkedPort(vip) != "" {
				continue
			}
			if found = append(found, Witness{vip.Addr(), row.MappedPort(backends[at].Addr())}); len(found) == most {
				return found
			}
		}
	}
	return found
}

// JudgeLocality goes by what northd wrote. flows has each VIP with a balancing
// flow, and whether one is tied to a chassis; bound has the ports on a chassis.
func JudgeLocality(witnesses []Witness, flows map[netip.Addr]bool, bound map[string]bool) Locality {
	for _, perChassis := range flows {
		if perChassis {
			return LocalityHonoured
		}
	}
	for _, w := range witnesses {
		// Without any flow for the VIP, northd is only behind.
		if _, compiled := flows[w.VIP]; compiled && bound[w.Port] {
			return LocalityIgnored
		}
	}
	return LocalityUnknown
}

func (e *examiner) northdLocality() {
	if e.Locality == LocalityIgnored {
		e.add(NorthdLocality, Error, "Run the controller with --locality=template, or use the OVN of Kube-OVN v1.14 or later.",
			"northd ignores prefer_local_backend: rows ask for it, and no southbound flow is tied to a chassis")
	}
}

// frontends returns the Frontends that meet a condition, in words, and their owners.
func (e *examiner) frontends(meets func(*lb.Balancer, netip.Addr) bool) (names []string, owners []lb.Owner) {
	for i := range e.Balancers {
		b := &e.Balancers[i]
		for _, f := range b.Frontends {
			if meets(b, f.Address.Addr()) {
				names, owners = append(names, f.Address.Addr().String()+" of "+b.Owner.String()), append(owners, b.Owner)
			}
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
		return slices.ContainsFunc(e.Cluster.SubnetsAt(ip), func(s *source.Subnet) bool { return s.HasSwitch && e.Cluster.VPCOf(s) == b.VPC })
	})
	if len(names) > 0 {
		e.add(ConntrackSkip, Error, fix, "ls_ct_skip_dst_lport_ips is true, so a VIP inside a Subnet's range is not balanced: %s", Some(names)).Owners = owners
	} else if subnets := e.subnets((*source.Subnet).Steerable); len(subnets) > 0 {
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
	plain := e.subnets(func(s *source.Subnet) bool {
		return s.Vlan != "" && s.HasSwitch && !s.OptedOut && !s.U2O && !s.LogicalGateway
	})
	if len(plain) > 0 {
		e.add(UnderlayDNAT, Error, "Run kube-ovn-controller with --ls-dnat-mod-dl-dst=true, or set the Subnet's spec.u2oInterconnection.",
			"ls_dnat_mod_dl_dst is not true, so balanced packets are not delivered on the underlay Subnet %s", Some(plain)).Subnets = plain
	}
}
