package explain

import (
	"encoding/hex"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// wayBack returns the addresses to which a backend must have a route, or zero where that depends on the client.
func (q *Question) wayBack(backend netip.Addr) netip.Prefix {
	var source netip.Addr
	switch {
	case q.From.isInside() && q.From.Port != nil:
		source = addressOfFamily(q.From.Port.IPs, backend)
	case q.From.isOutside() && q.From.Source.IsValid():
		source = addressOfFamily([]netip.Addr{q.From.Source}, backend)
	case !q.From.isInside() && q.Balancer.OnRouter:
		// A router keeps the address of an outside client, which may be any.
		return netip.PrefixFrom(backend, 0).Masked()
	}
	return netip.PrefixFrom(source, source.BitLen())
}

type kernelRoute struct {
	to         netip.Prefix
	viaGateway bool
}

// routesOf reads the routes of one family from /proc/net/route and ipv6_route, as a little-endian machine prints them.
func routesOf(tables string, like netip.Addr) []kernelRoute {
	var routes []kernelRoute
	for line := range strings.Lines(tables) {
		to, flags := parseRoute(strings.Fields(line))
		const gateway, reject = 0x2, 0x200
		if to.IsValid() && to.Addr().Is4() == like.Is4() && flags&reject == 0 {
			routes = append(routes, kernelRoute{to, flags&gateway != 0})
		}
	}
	return routes
}

// parseRoute returns zeros for a line that is not a route.
func parseRoute(fields []string) (to netip.Prefix, flags uint64) {
	number := func(field int) uint64 {
		n, _ := strconv.ParseUint(fields[field], 16, 32)
		return n
	}
	switch len(fields) {
	case 11:
		raw, _ := hex.DecodeString(fields[1])
		slices.Reverse(raw)
		ip, _ := netip.AddrFromSlice(raw)
		return netip.PrefixFrom(ip, bits.OnesCount64(number(7))), number(3)
	case 10:
		raw, _ := hex.DecodeString(fields[0])
		ip, _ := netip.AddrFromSlice(raw)
		return netip.PrefixFrom(ip, int(number(1))), number(8)
	}
	return netip.Prefix{}, 0
}

func (l *Listener) checkRoute(r *Report, selection *Selection) {
	routes := routesOf(l.Sockets, l.backend.Addr())
	covers := func(route kernelRoute) bool {
		return route.to.Contains(l.clients.Addr()) && route.to.Bits() <= l.clients.Bits()
	}
	if !l.clients.IsValid() || slices.ContainsFunc(routes, covers) {
		return
	}
	const fix = "Give the pod a route through its Subnet's gateway, as with the annotation ovn.kubernetes.io/routes."
	lacks := fmt.Sprintf("the backend %s in pod %s has no default route", l.backend.Addr(), l.pod)
	switch {
	case selection.mayRoute(l.backend.Addr()):
		// Of IPv4's tables, only the main one can be read.
		r.skip(CheckListener, "%s, but it may have other tables of routes", lacks)
	case l.clients.IsSingleIP():
		r.fail(fix, "%s, nor any other to the client %s", lacks, l.clients.Addr())
	case slices.ContainsFunc(routes, func(route kernelRoute) bool { return route.viaGateway }):
		r.skip(CheckListener, "%s, so it answers only some clients; name one with --from outside/ADDRESS", lacks)
	default:
		r.fail(fix, "%s, so it cannot answer clients outside", lacks)
	}
}
