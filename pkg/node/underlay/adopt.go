package underlay

import (
	"fmt"
	"hash/fnv"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
)

// signatureOf hashes a Service's UID. The flows are the daemon's only persistent state, so each steered IP
// has a signature: a flow with this hash as its metadata, which no packet has on a provider bridge. After a
// restart it distinguishes a refused Service's own flows from those of an earlier Service with the same IP.
func signatureOf(uid string) string {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(uid)) // It never fails.
	return fmt.Sprintf("%#x", hash.Sum64()>>1|1)
}

// Adopt restores the last accepted addresses and source ranges of refused Services from the flows that
// an earlier daemon left on a bridge. If it returns true, the caller must call Update with Changes.All.
func (p *Planner) Adopt(host Host, bridge string, table openflow.Table) (adopted bool) {
	stored := readStoredFlows(table)
	p.resolver.Read(func(index cluster.Index) {
		for s := range cluster.All[*cluster.Service](index) {
			if !s.Refused {
				continue
			}
			served := p.resolver.Addresses.Served(s.Owner())
			if !served.IsOf(string(s.UID)) {
				served = lb.Served{}
			}
			served.UID, served.Addresses, served.Sources = string(s.UID), slices.Clone(served.Addresses), maps.Clone(served.Sources)
			if stored.restoreService(index, host, bridge, s, &served) {
				p.resolver.Addresses.Restore(s.Owner(), served)
				adopted = true
			}
		}
	})
	return adopted
}

// storedFlows are the flows that were read back from one bridge, by destination IP.
type storedFlows struct {
	// signed holds the IPs of each signature.
	signed map[string][]netip.Addr
	flows  map[netip.Addr][]storedFlow
}

// storedFlow is the parsed match of one flow, with its actions.
type storedFlow struct {
	to        lb.Address
	from      netip.Prefix
	vlan      string
	signature string
	actions   openflow.Actions
}

func readStoredFlows(table openflow.Table) storedFlows {
	stored := storedFlows{signed: map[string][]netip.Addr{}, flows: map[netip.Addr][]storedFlow{}}
	for match, actions := range table {
		f := readMatch(match)
		f.actions = actions
		switch ip := f.to.Addr(); {
		case f.signature != "":
			stored.signed[f.signature] = append(stored.signed[f.signature], ip)
		// Flows without a port are for a whole IP. They are derived from the others, so they are skipped.
		case strings.Contains(string(match), "tp_dst="):
			stored.flows[ip] = append(stored.flows[ip], f)
		}
	}
	return stored
}

// readMatch leaves a field that does not parse at its zero value, which matches no Service.
func readMatch(match openflow.Match) storedFlow {
	var f storedFlow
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

// readSource returns a range that admits nobody if text does not parse, since the zero Prefix would admit everyone.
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

// ipsOf returns the IPs whose flows were made for a Service. If the bridge has no signatures,
// as after an older release, it assumes that they are the Service's current ingress IPs.
func (stored storedFlows) ipsOf(s *cluster.Service) []netip.Addr {
	if len(stored.signed) > 0 {
		return stored.signed[signatureOf(string(s.UID))]
	}
	var ips []netip.Addr
	for _, vip := range s.VIPs {
		if vip.Origin == lb.IngressIP && len(stored.flows[vip.IP]) > 0 {
			ips = append(ips, vip.IP)
		}
	}
	return ips
}

// restoreService adds the addresses and ranges in a Service's flows to served, and reports whether there were any.
func (stored storedFlows) restoreService(index cluster.Index, host Host, bridge string, service *cluster.Service, served *lb.Served) (found bool) {
	for _, ip := range stored.ipsOf(service) {
		for _, subnet := range cluster.UnderlaysFor(index, ip) {
			n := networkOf(index, subnet)
			if n.vlan == nil || !subnet.Steerable() || host.Providers[n.vlan.Provider].Name != bridge {
				continue
			}
			for _, e := range stored.entriesOn(n, ip) {
				if served.Has(e.address) || stored.belongsToOther(index, service, e.address) {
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

// belongsToOther reports whether another Service, which shares the IP, claims an address.
func (stored storedFlows) belongsToOther(index cluster.Index, service *cluster.Service, address lb.Address) bool {
	return slices.ContainsFunc(index.ClaimsOn(address), func(claim cluster.Claim) bool {
		other := claim.Claimant.Request().Service
		return other != nil && other.Key() != service.Key() && slices.Contains(stored.ipsOf(other), address.Addr())
	})
}

// entriesOn rebuilds the entries of one IP from its flows. It is the inverse of Plan.serve.
func (stored storedFlows) entriesOn(n network, ip netip.Addr) []entry {
	flowsTo := map[lb.Address][]storedFlow{}
	for _, f := range stored.flows[ip] {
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
			isLetIn = isLetIn || strings.HasPrefix(string(f.actions), openflow.SetMAC)
			isGuard = isGuard || f.actions != openflow.Drop
		}
		// Port zero is for fragments. On a bridge without signatures, a flow to the host is taken to be a guard.
		if address.Port() == 0 || isGuard && !isLetIn && len(stored.signed) == 0 {
			continue
		}
		slices.SortFunc(e.sources, netip.Prefix.Compare)
		e.sources = slices.Compact(e.sources)
		e.restricted = len(e.sources) > 0 || !isLetIn && len(flowsTo[fragmentsOf(address)]) > 0
		entries = append(entries, e)
	}
	return entries
}
