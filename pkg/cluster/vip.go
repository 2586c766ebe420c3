package cluster

import (
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Vip is a Kube-OVN Vip.
type Vip struct {
	Name   string
	UID    types.UID
	Subnet string
	IPs    []netip.Addr
	MAC    lb.MAC
	// Bare means that it only reserves addresses, as a probe's must.
	Bare           bool
	AnswersForRule bool
	Generated      bool
	Deleting       bool
	// AttachSubnets is sorted. It is set only while the Vip answers for a rule.
	AttachSubnets []string
}

func newVip(in *apis.Vip) *Vip {
	mac, _ := lb.ParseMAC(in.Status.MAC) // A MAC that does not parse stays unknown.
	v := &Vip{
		MAC:            mac,
		Name:           in.Name,
		UID:            in.UID,
		Subnet:         in.Spec.Subnet,
		IPs:            parseIPs(in.Status.V4IP, in.Status.V6IP),
		Bare:           in.Spec.Type == "" && in.Spec.Namespace == "",
		AnswersForRule: in.Spec.Type == apis.VipTypeRule,
		Generated:      in.Labels[apis.LabelGenerated] == "true",
		Deleting:       in.DeletionTimestamp != nil,
	}
	if v.AnswersForRule && !v.Deleting {
		v.AttachSubnets = parseNames(in.Spec.AttachSubnets)
	}
	return v
}

// parseNames returns, sorted, the distinct names in a list that no schema checks.
func parseNames(texts []string) []string {
	var names []string
	for _, text := range texts {
		if name := strings.TrimSpace(text); name != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// ProbeVipNames are the names that a Subnet's probe Vip can have: Kube-OVN's,
// and another in case an unrelated Vip has that one.
func ProbeVipNames(subnet string) []string { return []string{subnet, "ovnlb-probe-" + subnet} }

// Kind implements Object.
func (*Vip) Kind() Kind { return KindVip }

// Key implements Object.
func (v *Vip) Key() Name { return Name{Name: v.Name} }

// ProbeVip returns the Vip that a Subnet's health checks come from, or nil.
func ProbeVip(index Index, subnet string) *Vip {
	for _, name := range ProbeVipNames(subnet) {
		v := Get[*Vip](index, Name{Name: name})
		if v != nil && v.Subnet == subnet && v.Bare && !v.Deleting {
			return v
		}
	}
	return nil
}
