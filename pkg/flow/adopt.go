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
)

// A bridge is all that a daemon has to remember by. So beside the flows of each steered IP stands
// a signature: a flow that matches no packet, since none has metadata here, and whose metadata
// is a hash of the Service's UID. It tells a refused Service's own flows from a predecessor's.
func signatureOf(uid string) string {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(uid)) // It never fails.
	return fmt.Sprintf("%#x", hash.Sum64()>>1|1)
}

// Adopt reads, from the flows that an earlier daemon left on a bridge, the addresses and
// source ranges that refused Services last had. If it returns true, an Update of All must follow.
func (p *Planner) Adopt(host Host, bridge string, table Table) (adopted bool) {
	left := readLeftovers(table)
	p.resolver.Read(func(index object.Index) {
		for s := range object.All[*object.Service](index) {
			if !s.Refused {
				continue
			}
			served := p.resolver.Addresses.Served(s.Owner())
			if !served.IsOf(string(s.UID)) {
				served = lb.Served{}
			}
			served.UID, served.Addresses, served.Sources = string(s.UID), slices.Clone(served.Addresses), maps.Clone(served.Sources)
			if left.restore(index, host, bridge, s, &served) {
				p.resolver.Addresses.Restore(s.Owner(), served)
				adopted = true
			}
		}
	})
	return adopted
}

// leftovers are the flows of one bridge, read back.
type leftovers struct {
	// signed holds the IPs of each signature.
	signed map[string][]netip.Addr
	flows  map[netip.Addr][]leftover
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

// restore adds to served what a Service's flows say, and reports whether it has any on this bridge.
func (left leftovers) restore(index object.Index, host Host, bridge string, service *object.Service, served *lb.Served) (found bool) {
	for _, ip := range left.ipsOf(service) {
		for _, subnet := range object.WiresOf(index, ip) {
			n := networkOf(index, subnet)
			if n.vlan == nil || !subnet.Steerable() || host.Providers[n.vlan.Provider].Name != bridge {
				continue
			}
			for _, e := range left.entriesOn(n, ip) {
				if served.Has(e.address) || left.isAnothers(index, service, e.address) {
					continue
				}
				found, served.VPC = true, index.VPCOf(subnet)
				at, _ := slices.BinarySearchFunc(served.Addresses, e.address, lb.Address.Compare)
				served.Addresses = slices.Insert(served.Addresses, at, e.address)
				if e.restricted {
					served.Restrict(ip, e.sources)
				}
			}
		}
	}
	return found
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
		e := entry{address: address}
		isLetIn, isGuard := false, false
		for _, f := range flowsTo[address] {
			if f.from.IsValid() {
				e.sources = append(e.sources, f.from)
			}
			isLetIn = isLetIn || strings.HasPrefix(string(f.actions), actionSetMAC)
			isGuard = isGuard || f.actions != actionDrop
		}
		// A flow for port zero is for fragments. Where nothing is signed, one to the host is a guard.
		if address.Port() == 0 || isGuard && !isLetIn && len(left.signed) == 0 {
			continue
		}
		slices.SortFunc(e.sources, netip.Prefix.Compare)
		e.sources = slices.Compact(e.sources)
		e.restricted = len(e.sources) > 0 || !isLetIn && len(flowsTo[fragmentsOf(address)]) > 0
		entries = append(entries, e)
	}
	return entries
}
