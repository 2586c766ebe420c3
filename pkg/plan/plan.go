package plan

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Mode is the way that "local first" is expressed.
type Mode string

// The modes.
const (
	// Native uses prefer_local_backend, which only Kube-OVN's northd knows.
	Native Mode = "native"
	// Template uses a list of backends for each chassis.
	Template Mode = "template"
)

// Options are the settings that decide what rows look like.
type Options struct {
	Mode Mode
	// HashIPv6 says that the schema allows ipv6_src in selection_fields.
	HashIPv6 bool
	Check    CheckOptions
}

// CheckOptions time the health checks. OVN counts in whole seconds.
type CheckOptions struct {
	Interval, Timeout          time.Duration
	SuccessCount, FailureCount int
}

// shape is a set of options. Frontends share a row if they have the same shape,
// protocol and attachment. It ends the row's name.
type shape string

const (
	plain shape = ""
	// hashed is plain, with affinity by source hash.
	hashed shape = "/hashed"
	// local has prefer_local_backend.
	local shape = "/local"
	// announced is local with the announcing-node marker, on the underlay's switch alone.
	announced shape = "/announced"
	// dropping has no backends and does not reject.
	dropping shape = "/drop"
	// A template row serves one family, whose suffix is added to these two.
	perNode     shape = "/nodes"
	perNodeDrop shape = "/nodes-drop"
	probe       shape = "/probe"
)

// Build plans one owner. nodes are sorted by name.
func Build(b *lb.Balancer, nodes []lb.Node, options Options) Plan {
	p := planner{Balancer: b, nodes: nodes, options: options, out: Plan{Keep: b.Refused, Problems: b.Problems}}
	for i := 0; i < len(b.Frontends) && !p.out.Keep; i++ {
		p.serve(&b.Frontends[i])
		p.probe(&b.Frontends[i])
	}
	if p.out.Keep {
		return Plan{Keep: true, Problems: p.out.Problems}
	}
	slices.SortFunc(p.out.Rows, func(a, b *Row) int { return cmp.Compare(a.Name, b.Name) })
	for _, row := range p.out.Rows {
		slices.SortFunc(row.Checks, func(a, b Check) int { return cmp.Compare(a.VIP, b.VIP) })
	}
	return p.out
}

type planner struct {
	*lb.Balancer
	nodes         []lb.Node
	options       Options
	templateBytes int
	out           Plan
}

// serve puts a Frontend in the cheapest kind of row that gives every node
// exactly its backends. Templates come last: each write to one makes northd
// recompute everything.
func (p *planner) serve(f *lb.Frontend) {
	selector := lb.NewSelector(f)
	if !selector.DependsOnNode() {
		backends, _ := selector.For(lb.Node{})
		s := plain
		if p.Affinity > 0 && p.HashAffinity {
			s = hashed
		}
		p.row(f, s).VIPs[f.Address.AddrPort.String()] = join(backends)
		return
	}
	if p.options.Mode == Native && (f.Locality == lb.LocalFirst || f.Locality == lb.Steered) && p.serveNatively(f, &selector) {
		return
	}
	if f.Steering != nil && f.Steering.Announcer != "" && p.options.Mode != Native {
		p.out.Problems.Addf(lb.MarkerUnavailable, "the Subnet %s asks for the announcing-node marker, which needs --locality=native", f.Steering.Subnet)
	}
	backends, verdict, agreed := p.consensus(&selector)
	switch {
	case !agreed:
		p.serveByTemplate(f, &selector)
	case verdict == lb.Drop:
		p.row(f, dropping).VIPs[f.Address.AddrPort.String()] = ""
	case p.Affinity > 0:
		p.row(f, hashed).VIPs[f.Address.AddrPort.String()] = join(backends)
	default:
		p.row(f, plain).VIPs[f.Address.AddrPort.String()] = join(backends)
	}
}

// row returns the row that a Frontend of that shape belongs in, making it if need be.
func (p *planner) row(f *lb.Frontend, s shape) *Row {
	family, suffix, only := "ipv4", string(s), ""
	if f.Address.Addr().Is6() {
		family = "ipv6"
	}
	if s == perNode || s == perNodeDrop {
		suffix += "-" + family
	}
	if s == announced || f.Steering != nil && f.Steering.Restricted {
		// On other switches a restricted row would let pods round the source ranges.
		only = f.Steering.Subnet
		suffix += "@" + only
	}
	name := "ovnlb/" + p.Owner.String() + "/" + f.Address.Protocol.String() + suffix
	at := slices.IndexFunc(p.out.Rows, func(r *Row) bool { return r.Name == name })
	if at < 0 {
		at = len(p.out.Rows)
		row := &Row{
			Name: name, Protocol: f.Address.Protocol, VIPs: map[string]string{}, Switch: only,
			Options:     p.rowOptions(s, f.Address.Protocol, family),
			ExternalIDs: map[string]string{KeyOwner: p.Owner.String(), KeyFormat: Format, KeyVPC: p.VPC},
		}
		if only == "" && s != probe {
			row.Group = GroupName(p.VPC)
		}
		p.out.Rows = append(p.out.Rows, row)
	}
	row := p.out.Rows[at]
	// OVN's affinity flows outrank its local ones and do not work with templates.
	if p.Affinity > 0 && (s == hashed || s == local || s == announced || s == perNode) {
		row.SelectionFields = p.hashFields(row.SelectionFields, f.Address.Addr())
	}
	return row
}

func (p *planner) rowOptions(s shape, protocol lb.Protocol, family string) map[string]string {
	options := map[string]string{}
	if s == perNode || s == perNodeDrop {
		options["template"], options["address-family"] = "true", family
	}
	if s == dropping || s == perNodeDrop || s == probe {
		return options
	}
	options["reject"] = "true"
	if protocol == lb.UDP {
		// Without it a client with a fixed source port stays on a backend that is gone.
		options["ct_flush"] = "true"
	}
	if s == local || s == announced {
		options["prefer_local_backend"] = "true"
	}
	if s == plain && p.Affinity > 0 {
		options["affinity_timeout"] = seconds(p.Affinity)
	}
	return options
}

// hashFields returns sorted selection_fields that also tell the clients of vip
// apart. ip_src alone hashes all IPv6 clients alike; before ipv6_src, the next
// best is their MAC.
func (p *planner) hashFields(fields []string, vip netip.Addr) []string {
	switch {
	case vip.Is6() && p.options.HashIPv6:
		return []string{"ip_src", "ipv6_src"}
	case vip.Is6():
		return []string{"eth_src", "ip_src"}
	case fields == nil:
		return []string{"ip_src"}
	}
	return fields
}

func join(backends []netip.AddrPort) string {
	text := make([]byte, 0, 22*len(backends))
	for i, backend := range backends {
		if i > 0 {
			text = append(text, ',')
		}
		text = backend.AppendTo(text)
	}
	return string(text)
}

func seconds(d time.Duration) string { return strconv.Itoa(int(d / time.Second)) }

// bracketed is the form of an address in ip_port_mappings.
func bracketed(ip netip.Addr) string {
	if ip.Is6() {
		return "[" + ip.String() + "]"
	}
	return ip.String()
}

func (r *Row) setMapping(backend netip.Addr, port, source string) {
	if r.Mappings == nil {
		r.Mappings = map[string]string{}
	}
	r.Mappings[bracketed(backend)] = port + ":" + source
}
