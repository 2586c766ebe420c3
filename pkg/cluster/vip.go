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
	Name           string
	UID            types.UID
	Subnet         string
	IPs            []netip.Addr
	MAC            lb.MAC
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

// ProbeVips returns the Vips that an earlier release made or adopted as the sources of OVN's health checks.
func ProbeVips(index Index) []*Vip {
	var vips []*Vip
	for v := range All[*Vip](index) {
		if v.Generated && !v.Deleting && (v.Name == v.Subnet || v.Name == "ovnlb-probe-"+v.Subnet) {
			vips = append(vips, v)
		}
	}
	return vips
}

// Kind implements Object.
func (*Vip) Kind() Kind { return KindVip }

// Key implements Object.
func (v *Vip) Key() Name { return Name{Name: v.Name} }
