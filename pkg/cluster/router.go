package cluster

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Gateway is what a RouterLBRule has beyond a SwitchLBRule.
type Gateway struct {
	// EIP is empty if spec.ovnEip is, which makes the rule give up its address.
	EIP string
	// Subnet is the EIP's. It is set by Joined.
	Subnet string
	// written is the rule as it was parsed. It is nil in a rule that has not been through Joined.
	written *Rule
}

func newRouterRule(in *apis.RouterLBRule) *Rule {
	r := beginRule(lb.RouterRule, &in.ObjectMeta, in.Spec.Namespace, in.Status)
	r.Gateway = &Gateway{EIP: strings.TrimSpace(in.Spec.OvnEIP)}
	if !isName(r.Gateway.EIP) {
		r.invalid("spec.ovnEip: %.64q is not an OvnEip's name", in.Spec.OvnEIP)
	}
	vpc := strings.TrimSpace(in.Spec.VPC)
	if vpc == "" || !isName(vpc) {
		r.invalid("spec.vpc: %.64q is not a VPC's name", in.Spec.VPC)
	}
	// With this annotation, the VPC is found in the same way as a SwitchLBRule's.
	r.Annotations[apis.AnnotationRouter] = vpc
	delete(r.Annotations, apis.AnnotationSwitch)
	r.finish(&apis.RuleSpec{Selector: in.Spec.Selector, Endpoints: in.Spec.Endpoints, SessionAffinity: in.Spec.SessionAffinity, Ports: in.Spec.Ports})
	return r
}

// Joined returns a RouterLBRule with the addresses that its OvnEip has now. eip is nil if that does not exist.
func (r *Rule) Joined(eip *EIP) *Rule {
	written := cmp.Or(r.Gateway.written, r)
	name := written.Gateway.EIP
	joined := *written
	joined.Gateway = &Gateway{EIP: name, written: written}
	switch {
	case len(written.Problems) > 0 || name == "":
	case eip == nil:
		joined.Problems.Addf(lb.NoAddress, "spec.ovnEip: there is no OvnEip named %s", name)
	case eip.Type == apis.EIPTypeSwitchPort:
		joined.invalid("spec.ovnEip: %s is of type lsp, and so is a node's own address", name)
	case len(eip.IPs) == 0:
		joined.Problems.Addf(lb.NoAddress, "spec.ovnEip: %s has no address yet", name)
	case len(eip.IPs)*len(written.Ports) > lb.MaxFrontends:
		joined.Problems.Addf(lb.LimitExceeded, "spec.ports: %d ports on %d addresses; the limit is %d frontends", len(written.Ports), len(eip.IPs), lb.MaxFrontends)
	default:
		joined.Gateway.Subnet = eip.Subnet
		for _, ip := range eip.IPs {
			joined.VIPs = append(joined.VIPs, VIP{ip, lb.RuleVIP})
		}
	}
	return &joined
}

// RouterPort names the OvnEip that the VPC's router has in the Subnet of a RouterLBRule's address.
func (r *Rule) RouterPort() string {
	return r.Annotations[apis.AnnotationRouter] + "-" + r.Gateway.Subnet
}

// EIP is an OvnEip.
type EIP struct {
	Name, Subnet, Type string
	// IPs has IPv4 first.
	IPs   []netip.Addr
	Ready bool
}

func newEIP(in *apis.OvnEip) *EIP {
	e := &EIP{Name: in.Name, Type: in.Spec.Type, IPs: parseIPs(in.Status.V4IP, in.Status.V6IP), Ready: in.Status.Ready}
	if isName(in.Spec.ExternalSubnet) {
		e.Subnet = shared(in.Spec.ExternalSubnet)
	}
	slices.SortFunc(e.IPs, netip.Addr.Compare)
	e.IPs = slices.CompactFunc(e.IPs, func(a, b netip.Addr) bool { return a.Is4() == b.Is4() })
	return e
}

// IsRouterPort reports whether the EIP is the address of a VPC's gateway. That router port has the same name.
func (e *EIP) IsRouterPort() bool { return e.Type == apis.EIPTypeRouterPort }

// Kind implements Object.
func (*EIP) Kind() Kind { return KindEIP }

// Key implements Object.
func (e *EIP) Key() Name { return Name{Name: e.Name} }

// DNAT is an OvnDnatRule.
type DNAT struct {
	Name, EIP string
	// VPC is empty until Kube-OVN has found it.
	VPC string
	// Port is zero if it does not parse.
	Port     uint16
	Protocol lb.Protocol
}

func newDNAT(in *apis.OvnDnatRule) *DNAT {
	d := &DNAT{Name: in.Name, EIP: in.Spec.OvnEIP, VPC: cmp.Or(in.Status.VPC, in.Spec.VPC)}
	port, portErr := strconv.ParseUint(strings.TrimSpace(in.Spec.ExternalPort), 10, 16)
	protocol, protocolErr := lb.ParseProtocol(in.Spec.Protocol)
	if portErr == nil && protocolErr == nil {
		d.Port, d.Protocol = uint16(port), protocol
	}
	return d
}

// Kind implements Object.
func (*DNAT) Kind() Kind { return KindDNAT }

// Key implements Object.
func (d *DNAT) Key() Name { return Name{Name: d.Name} }
