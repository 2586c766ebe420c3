package flow

import (
	"fmt"
	"hash/fnv"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/plan"
)

// A bridge is all that a daemon has to remember by. So beside the flows of each steered IP stands
// a signature: a flow that matches no packet, since none has metadata here, and whose metadata
// is a hash of the Service's UID. It tells a refused Service's own flows from a predecessor's.
func signatureOf(uid string) string {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(uid)) // It never fails.
	return fmt.Sprintf("%#x", hash.Sum64()>>1|1)
}

// Adopt takes in the flows that an earlier daemon left on a bridge, so that refused Services
// keep theirs. Call it after the first Update. If it returns true, an Update of All must follow.
func (p *Planner) Adopt(host Host, bridge string, table Table) bool {
	left := readLeftovers(table)
	var heirs []*object.Service
	p.read(func(index object.Index) {
		for s := range object.All[*object.Service](index) {
			if known := p.services[s.Owner()]; (known == nil || known.refused) && len(left.ipsOf(s)) > 0 {
				heirs = append(heirs, s)
			}
		}
	})
	adopted := false
	for _, service := range heirs {
		d := p.decide(service.Owner(), p.read)
		if !d.Balancer.Refused || d.Balancer.UID != string(service.UID) {
			continue
		}
		s := &steering{uid: d.Balancer.UID, refused: true}
		if known := p.services[service.Owner()]; known != nil {
			s.entries, s.locals = slices.Clone(known.entries), slices.Clone(known.locals)
		}
		var vpc string
		p.read(func(index object.Index) { vpc = left.bequeath(index, host, bridge, service, s) })
		if vpc != "" {
			p.remember(service.Owner(), vpc, s)
			adopted = true
		}
	}
	return adopted
}

// remember gives a Service the rows that its flows imply. They are what freezes it.
func (p *Planner) remember(owner lb.Owner, vpc string, s *steering) {
	b := lb.Balancer{Owner: owner, UID: s.uid, VPC: vpc}
	for _, e := range s.entries {
		b.Frontends = append(b.Frontends, lb.Frontend{Address: e.address, Origin: lb.IngressIP})
	}
	rendered := plan.Ground{Topology: &lb.Topology{}, Observations: lb.Observed{}}.Render(&b, &plan.Plan{})
	p.memory.Apply(owner, &rendered.Plan)
	p.set(owner, s)
}

// leftovers are the flows of one bridge, read back.
type leftovers struct {
	// signed holds the IPs of each signature.
	signed map[string][]netip.Addr
	flows  map[netip.Addr][]leftover
	// returns are the flows that turn frames back to a local backend.
	returns []leftover
}

// leftover is one flow.
type leftover struct {
	to        lb.Address
	from      netip.Prefix
	vlan      string
	signature string
	actions   Actions
}

func readLeftovers(table Table) leftovers {
	left := leftovers{signed: map[string][]netip.Addr{}, flows: map[netip.Addr][]leftover{}}
	for match, actions := range table {
		f := readMatch(match)
		f.actions = actions
		switch ip := f.to.Addr(); {
		case f.signature != "":
			left.signed[f.signature] = append(left.signed[f.signature], ip)
		case strings.HasSuffix(string(actions), actionReturn):
			left.returns = append(left.returns, f)
		// The other flows are for a whole IP, and follow from these.
		case strings.Contains(string(match), "tp_dst="):
			left.flows[ip] = append(left.flows[ip], f)
		}
	}
	return left
}

// readMatch leaves at zero what does not parse, which then fits no Service.
func readMatch(match Match) leftover {
	var f leftover
	var ip netip.Addr
	var port uint64
	for field := range strings.SplitSeq(string(match), ",") {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "nw_dst", "ipv6_dst":
			ip, _ = netip.ParseAddr(value)
		case "tp_dst":
			port, _ = strconv.ParseUint(value, 10, 16)
		case "nw_src", "ipv6_src":
			f.from = readSource(value)
		case "dl_vlan", "vlan_tci":
			f.vlan = field
		case "metadata":
			f.signature = value
		case "tcp", "udp", "sctp", "tcp6", "udp6", "sctp6":
			f.to.Protocol, _ = lb.ParseProtocol(strings.TrimSuffix(key, "6"))
		}
	}
	f.to.AddrPort = netip.AddrPortFrom(ip, uint16(port))
	return f
}

// readSource returns a range that holds no client if text is none, since the zero Prefix would admit everyone.
func readSource(text string) netip.Prefix {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return prefix
	}
	ip, err := netip.ParseAddr(text)
	switch {
	case err == nil:
	case strings.Contains(text, ":"):
		ip = netip.IPv6Unspecified()
	default:
		ip = netip.IPv4Unspecified()
	}
	return netip.PrefixFrom(ip, ip.BitLen())
}

// ipsOf returns the IPs whose flows were made for a Service. Where an older
// release has signed nothing, those are taken to be its present ingress IPs.
func (left leftovers) ipsOf(s *object.Service) []netip.Addr {
	if len(left.signed) > 0 {
		return left.signed[signatureOf(string(s.UID))]
	}
	var ips []netip.Addr
	for _, vip := range s.VIPs {
		if vip.Origin == lb.IngressIP && len(left.flows[vip.IP]) > 0 {
			ips = append(ips, vip.IP)
		}
	}
	return ips
}

// bequeath adds a Service's flows to s, and returns their VPC, or "" if it has none here.
func (left leftovers) bequeath(index object.Index, host Host, bridge string, service *object.Service, s *steering) (vpc string) {
	for _, ip := range left.ipsOf(service) {
		for _, subnet := range object.WiresOf(index, ip) {
			n := networkOf(index, subnet)
			if n.vlan == nil || !subnet.Steerable() || host.Providers[n.vlan.Provider].Name != bridge {
				continue
			}
			entries := slices.DeleteFunc(left.entriesOn(n, ip), func(e entry) bool { return left.isAnothers(index, service, e.address) })
			if len(entries) > 0 {
				vpc = index.VPCOf(subnet)
				s.entries = append(s.entries, entries...)
				s.locals = append(s.locals, left.localsOn(index, n, ip)...)
			}
		}
	}
	return vpc
}

// isAnothers reports whether an address belongs to a Service that shares its IP.
func (left leftovers) isAnothers(index object.Index, service *object.Service, address lb.Address) bool {
	return slices.ContainsFunc(index.ClaimsOn(address), func(claim object.Claim) bool {
		other := claim.Claimant.Request().Service
		return other != nil && other.Key() != service.Key() && slices.Contains(left.ipsOf(other), address.Addr())
	})
}

// entriesOn undoes Plan.serve for one IP.
func (left leftovers) entriesOn(n network, ip netip.Addr) []entry {
	flowsTo := map[lb.Address][]leftover{}
	for _, f := range left.flows[ip] {
		if f.vlan == vlanMatch(n.vlan) {
			flowsTo[f.to] = append(flowsTo[f.to], f)
		}
	}
	var entries []entry
	for _, address := range slices.SortedFunc(maps.Keys(flowsTo), lb.Address.Compare) {
		e := entry{address: address, subnet: n.subnet.Name}
		for _, f := range flowsTo[address] {
			if f.actions != actionDrop {
				e.path = pathOf(f.actions)
				e.sources = append(e.sources, f.from)
			}
		}
		// A flow for port zero is for fragments. Where nothing is signed, one to the host is a guard.
		if address.Port() == 0 || e.path == toHost && len(left.signed) == 0 {
			continue
		}
		slices.SortFunc(e.sources, netip.Prefix.Compare)
		e.sources = slices.DeleteFunc(slices.Compact(e.sources), func(from netip.Prefix) bool { return !from.IsValid() })
		e.restricted = len(e.sources) > 0 || e.path != intoOVN && len(flowsTo[fragmentsOf(address)]) > 0
		entries = append(entries, e)
	}
	return entries
}

func pathOf(actions Actions) path {
	if strings.HasPrefix(string(actions), actionSetMAC) {
		return intoOVN
	}
	return toHost
}

// localsOn returns the pods of vip's family to which frames are turned back. The flows do not say for which Service.
func (left leftovers) localsOn(index object.Index, n network, vip netip.Addr) []local {
	var locals []local
	for _, f := range left.returns {
		ip := f.to.Addr()
		for _, port := range index.PortsAt(ip) {
			if ip.Is4() == vip.Is4() && port.Subnet == n.subnet.Name && f.actions == returnTo(port.MAC) {
				locals = append(locals, local{port: port.Name, subnet: port.Subnet, ip: ip})
			}
		}
	}
	return locals
}
