package cluster

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Subnet is a Kube-OVN Subnet.
type Subnet struct {
	Name string
	// VPC is empty for the default VPC; see Index.VPCOf.
	VPC string
	// Refusal says why the Subnet's VPC cannot be used, if it cannot.
	Refusal  string
	Ranges   []netip.Prefix
	Gateways []netip.Addr
	// U2OIPs are the router port's, on an underlay with U2O.
	U2OIPs []netip.Addr
	// HasSwitch is false for a Subnet that only hands out addresses to another CNI.
	HasSwitch bool
	// Vlan is set on an underlay Subnet.
	Vlan              string
	ExternalAddresses bool
	OptedOut          bool
	Marker            bool
	U2O               bool
	LogicalGateway    bool
	// Centralized means that the pods' traffic leaves the cluster by a gateway node, and not by each pod's own.
	Centralized bool
	// EnableLB is spec.enableLb. It matters only to kube-ovn-cni; see NeedsEnableLB.
	EnableLB bool
	// U2OMAC and GatewayMAC are the router port's, from the status and from our annotation.
	U2OMAC, GatewayMAC lb.MAC
	ExcludeIPs         []string
	// VirtualIPs are those of spec.vips, which pods pass among themselves, as with keepalived.
	VirtualIPs []netip.Addr
}

func newSubnet(in *apis.Subnet) *Subnet {
	provider := strings.Split(in.Spec.Provider, ".")
	s := &Subnet{
		Name:              shared(in.Name),
		VPC:               in.Spec.VPC,
		Ranges:            parseRanges(strings.Split(in.Spec.CIDRBlock, ",")),
		Gateways:          parseIPs(strings.Split(in.Spec.Gateway, ",")...),
		U2OIPs:            parseIPs(strings.Split(in.Status.U2OInterconnectionIP, ",")...),
		HasSwitch:         in.Spec.Provider == "" || provider[len(provider)-1] == "ovn" && len(provider) != 2,
		Vlan:              in.Spec.Vlan,
		ExternalAddresses: in.Spec.EnableExternalLBAddress,
		OptedOut:          strings.EqualFold(strings.TrimSpace(in.Annotations[apis.AnnotationEnabled]), "false"),
		Marker:            isTrue(in.Annotations[apis.AnnotationMarker]),
		U2O:               in.Spec.U2OInterconnection,
		LogicalGateway:    in.Spec.LogicalGateway,
		Centralized:       in.Spec.GatewayType == "centralized",
		EnableLB:          in.Spec.EnableLB,
		ExcludeIPs:        in.Spec.ExcludeIPs,
		VirtualIPs:        parseIPs(in.Spec.VIPs...),
	}
	if !isName(s.VPC) {
		s.Refusal = fmt.Sprintf("spec.vpc: %.64q is not a VPC's name", s.VPC)
		s.VPC = ""
	}
	// A MAC that does not parse stays unknown.
	s.U2OMAC, _ = lb.ParseMAC(in.Status.U2OInterconnectionMAC)
	s.GatewayMAC, _ = lb.ParseMAC(in.Annotations[apis.AnnotationRouterMAC])
	return s
}

func isTrue(annotation string) bool { return strings.EqualFold(strings.TrimSpace(annotation), "true") }

// parseRanges skips what does not parse: an underlay Subnet may have no range.
func parseRanges(texts []string) []netip.Prefix {
	var ranges []netip.Prefix
	for _, text := range texts {
		if prefix, err := lb.ParseRange(text); err == nil {
			ranges = append(ranges, prefix)
		}
	}
	return ranges
}

// Excludes reports whether spec.excludeIps keeps an address from pods.
func (s *Subnet) Excludes(ip netip.Addr) bool {
	return slices.ContainsFunc(s.ExcludeIPs, func(text string) bool {
		span, ok := lb.ParseSpan(text, "..")
		return ok && span.Contains(ip)
	})
}

// Steerable reports whether ingress IPs in the Subnet can be steered.
func (s *Subnet) Steerable() bool {
	return s.Vlan != "" && s.HasSwitch && s.ExternalAddresses && !s.OptedOut
}

// NeedsEnableLB reports whether a Subnet lacks the enableLb: true that its IPv6 ingress IPs need, now or once it has U2O.
// Without it, kube-ovn-cni replaces a node's on-link route by one through ovn0, and MetalLB's neighbour advertisements go astray.
// The chart's subnet-policy.yaml repeats these conditions.
func NeedsEnableLB(index Index, s *Subnet) bool {
	hasIPv6 := slices.ContainsFunc(s.Ranges, func(r netip.Prefix) bool { return r.Addr().Is6() })
	return !s.EnableLB && hasIPv6 && s.Steerable() && !s.LogicalGateway && index.VPCOf(s) == index.Options().DefaultVPC
}

// Misrouting returns, in no order, the nodes on which kube-ovn-cni routes such a Subnet through ovn0.
// It spares those whose own address is in the Subnet.
func Misrouting(index Index, s *Subnet) []string {
	if !s.U2O || !NeedsEnableLB(index, s) {
		return nil
	}
	var nodes []string
	for node := range All[*Node](index) {
		if !slices.ContainsFunc(node.IPs, func(ip netip.Addr) bool { return lb.Contains(s.Ranges, ip) }) {
			nodes = append(nodes, node.Name)
		}
	}
	return nodes
}

// Kind implements Object.
func (*Subnet) Kind() Kind { return KindSubnet }

// Key implements Object.
func (s *Subnet) Key() Name { return Name{Name: s.Name} }

// Vlan is a Kube-OVN Vlan.
type Vlan struct {
	Name string
	// ID is zero for untagged frames.
	ID       uint16
	Provider string
}

func newVlan(in *apis.Vlan) *Vlan {
	v := &Vlan{Name: in.Name, Provider: in.Spec.Provider}
	// Kube-OVN leaves the localnet port untagged for an ID out of range.
	if id := cmp.Or(in.Spec.ID, in.Spec.OldID); id > 0 && id < 4096 {
		v.ID = uint16(id)
	}
	return v
}

// Kind implements Object.
func (*Vlan) Kind() Kind { return KindVlan }

// Key implements Object.
func (v *Vlan) Key() Name { return Name{Name: v.Name} }

// ServiceRange is a ServiceCIDR.
type ServiceRange struct {
	Name   string
	Ranges []netip.Prefix
}

func newServiceRange(in *networkingv1.ServiceCIDR) *ServiceRange {
	return &ServiceRange{Name: in.Name, Ranges: parseRanges(in.Spec.CIDRs)}
}

// Kind implements Object.
func (*ServiceRange) Kind() Kind { return KindServiceRange }

// Key implements Object.
func (r *ServiceRange) Key() Name { return Name{Name: r.Name} }

// Announcement is a ServiceL2Status.
type Announcement struct {
	Name, Service Name
	Node          string
}

func newAnnouncement(in *apis.ServiceL2Status) *Announcement {
	return &Announcement{
		Name:    Name{Namespace: in.Namespace, Name: in.Name},
		Service: Name{Namespace: in.Status.ServiceNamespace, Name: in.Status.ServiceName},
		Node:    in.Status.Node,
	}
}

// Kind implements Object.
func (*Announcement) Kind() Kind { return KindAnnouncement }

// Key implements Object.
func (a *Announcement) Key() Name { return a.Name }
