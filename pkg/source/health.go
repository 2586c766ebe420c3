package source

import (
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Health says whether the results of health checks can be read.
type Health uint8

// The values of Health.
const (
	// HealthOff means that no southbound database is configured.
	HealthOff Health = iota
	// HealthStale means that it cannot be reached, and the last results stand.
	HealthStale
	HealthLive
)

// SetHealth records the targets that fail their checks. The Cluster keeps the map.
func (c *Cluster) SetHealth(health Health, failing map[lb.Target]bool, impact *Impact) {
	if impact != nil {
		if health != c.health {
			c.affectRules(impact)
		}
		for _, pair := range [][2]map[lb.Target]bool{{failing, c.failing}, {c.failing, failing}} {
			for target := range pair[0] {
				if !pair[1][target] {
					c.affectAddress(target.Address.Addr(), impact)
				}
			}
		}
	}
	c.health, c.failing = health, failing
}

func (c *Cluster) affectRules(impact *Impact) {
	for r := range All[*Rule](c) {
		impact.Owners = append(impact.Owners, r.owner())
	}
}

// checkHealth gives an endpoint a probe if it can have one, and marks it if it
// fails. An endpoint that cannot be checked keeps getting traffic.
func (r *resolver) checkHealth(e *lb.Endpoint, b *backend, protocol lb.Protocol) {
	lacks := func(format string, args ...any) { r.out.Problems.Addf(lb.HealthCheckLacking, format, args...) }
	switch {
	case r.health == HealthOff:
		lacks("backends are not health-checked, because the controller has no --ovn-sb-addr")
		return
	case protocol == lb.SCTP:
		lacks("SCTP ports are not health-checked, because OVN cannot probe them")
		return
	case b.port == nil:
		lacks("backends without a Kube-OVN port in this namespace are not health-checked")
		return
	case r.health == HealthStale:
		lacks("the results of health checks are not being read, because the southbound database is unreachable")
	}
	subnet := b.port.Subnet
	if at, found := slices.BinarySearch(r.out.ProbeSubnets, subnet); !found {
		r.out.ProbeSubnets = slices.Insert(r.out.ProbeSubnets, at, subnet)
	}
	source := r.ProbeVip(subnet).addressFor(b.IP)
	if !source.IsValid() {
		lacks("backends in Subnet %s are not health-checked until Kube-OVN gives its Vip a probe address", subnet)
		return
	}
	e.Probe = &lb.Probe{Subnet: subnet, Source: source}
	if r.failing[lb.Target{Port: e.Port, Address: lb.Address{AddrPort: e.Backend, Protocol: protocol}}] {
		e.State = lb.Failing
	}
}

// Vip is a Kube-OVN Vip.
type Vip struct {
	unindexed
	Name   string
	UID    types.UID
	Subnet string
	IPs    []netip.Addr
	// Bare means that it only reserves addresses, as a probe's must.
	Bare           bool
	AnswersForRule bool
	Generated      bool
	Deleting       bool
}

func newVip(in *apis.Vip) *Vip {
	return &Vip{
		Name:           in.Name,
		UID:            in.UID,
		Subnet:         in.Spec.Subnet,
		IPs:            parseIPs(in.Status.V4IP, in.Status.V6IP),
		Bare:           in.Spec.Type == "" && in.Spec.Namespace == "",
		AnswersForRule: in.Spec.Type == apis.VipTypeRule,
		Generated:      in.Labels[apis.LabelGenerated] == "true",
		Deleting:       in.DeletionTimestamp != nil,
	}
}

// ProbeVipNames are the names that a Subnet's probe Vip can have: Kube-OVN's,
// and another in case an unrelated Vip has that one.
func ProbeVipNames(subnet string) []string { return []string{subnet, "ovnlb-probe-" + subnet} }

// ProbeVip returns the Vip that a Subnet's health checks come from, or nil.
func (c *Cluster) ProbeVip(subnet string) *Vip {
	for _, name := range ProbeVipNames(subnet) {
		if v := Get[*Vip](c, Name{Name: name}); v != nil && v.Subnet == subnet && v.Bare && !v.Deleting {
			return v
		}
	}
	return nil
}

func (v *Vip) addressFor(backend netip.Addr) netip.Addr {
	if v != nil {
		for _, ip := range v.IPs {
			if ip.Is4() == backend.Is4() {
				return ip
			}
		}
	}
	return netip.Addr{}
}

// Kind implements Object.
func (*Vip) Kind() Kind { return KindVip }

// Key implements Object.
func (v *Vip) Key() Name { return Name{Name: v.Name} }

func (v *Vip) affect(c *Cluster, impact *Impact) {
	// Any Vip may hold the name that another Subnet's probe Vip needs.
	impact.VipsChanged = true
	if v.AnswersForRule || v.Generated || slices.Contains(ProbeVipNames(v.Subnet), v.Name) {
		c.affectRules(impact)
	}
}
