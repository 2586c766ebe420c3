package nft

import (
	"cmp"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/ovnlb/ovnlb/pkg/node/host"
)

// The rules depend only on which Sets exist. No Set holds verdicts, since the kernel checks all of those at each
// change. Instead a packet tries the map for each length of list in turn, and only its own has the key. Each
// map has a chain to itself, since the kernel also reads a whole map when a rule is added that uses it.

// The chains that are not named after a Scope or a Set.
const (
	prerouting  = "prerouting"
	output      = "output"
	postrouting = "postrouting"
	rejecting   = "rejecting"
	translated  = "translated"
	keepClient  = "keep-client"
)

// declareChain returns a chain in the library's terms. The hooks come just before those of kube-proxy and of Kube-OVN.
func declareChain(name string) *nftables.Chain {
	chain := &nftables.Chain{Table: ourTable(), Name: name}
	hook := func(hook *nftables.ChainHook, priority nftables.ChainPriority) {
		chain.Type, chain.Hooknum, chain.Priority = nftables.ChainTypeNAT, hook, &priority
	}
	switch name {
	case prerouting:
		hook(nftables.ChainHookPrerouting, -105)
	case output:
		hook(nftables.ChainHookOutput, -105)
	case postrouting:
		hook(nftables.ChainHookPostrouting, 95)
	}
	return chain
}

// ruleset builds the chains for some Sets.
type ruleset struct {
	sets   []host.Set
	chains map[string][]rule
}

// chainsFor returns the rules of each chain. sets must include the Pins that pinsFor names.
func chainsFor(sets []host.Set) map[string][]rule {
	slices.SortFunc(sets, func(a, b host.Set) int { return cmp.Compare(a.Size, b.Size) })
	r := &ruleset{sets: sets, chains: map[string][]rule{prerouting: nil, output: nil, rejecting: rejection()}}
	for _, scope := range host.Scopes() {
		for _, frontends := range r.having(host.Set{Scope: scope, Role: host.Frontends}) {
			r.enter(frontends)
			r.serve(scope)
		}
	}
	// No packet is of both families. This rule makes a kernel that cannot reject here refuse the table at once,
	// and not on the day that a Service first has no backend.
	r.add(prerouting, in(host.Scope{}, inFamily(host.Scope{IPv6: true}), goTo(rejecting)))
	r.masquerade()
	return r.chains
}

// pinsFor returns the map of pins that goes with a Set, if any does.
func pinsFor(s host.Set) (host.Set, bool) {
	return host.Set{Scope: s.Scope, Local: s.Local, Role: host.Pins}, s.Role == host.Members
}

// having returns the Sets that differ from like in their Size at most.
func (r *ruleset) having(like host.Set) []host.Set {
	return slices.DeleteFunc(slices.Clone(r.sets), func(s host.Set) bool { return s.Scope != like.Scope || s.Local != like.Local || s.Role != like.Role })
}

func (r *ruleset) ranges(scope host.Scope, role host.Role) []host.Set {
	return r.having(host.Set{Scope: host.Scope{IPv6: scope.IPv6}, Role: role})
}

func (r *ruleset) add(chain string, rules ...rule) {
	r.chains[chain] = append(r.chains[chain], rules...)
}

// enter sends the first packet of a connection to a Frontend into the chain of its Scope.
func (r *ruleset) enter(frontends host.Set) {
	scope := frontends.Scope
	entries := []rule{in(scope, isIn(frontends), goTo(scope.String()))}
	if scope.NodePort {
		entries = nil
		for _, addresses := range r.ranges(scope, host.NodeAddresses) {
			entries = append(entries, in(scope, isIn(frontends), addressIn(destination, addresses), notToLoopback(scope), isLocal(destination), goTo(scope.String())))
		}
	}
	r.add(prerouting, entries...)
	r.add(output, entries...)
}

// serve makes the chain of a Scope.
func (r *ruleset) serve(scope host.Scope) {
	chain := scope.String()
	for _, restricted := range r.having(host.Set{Scope: scope, Role: host.Restricted}) {
		r.add(chain, in(scope, isIn(restricted), jump(restricted.String())))
		for _, sources := range r.having(host.Set{Scope: scope, Role: host.Sources}) {
			r.add(restricted.String(), in(scope, isIn(sources), verdict(expr.VerdictReturn)))
		}
		r.add(restricted.String(), verdict(expr.VerdictDrop))
	}
	for _, rejected := range r.having(host.Set{Scope: scope, Role: host.Rejected}) {
		r.add(chain, in(scope, isIn(rejected), goTo(rejecting)))
	}
	local := chain + "-local"
	for _, outside := range r.having(host.Set{Scope: scope, Role: host.OutsideLocal}) {
		r.add(chain, in(scope, isIn(outside), isNotLocal(source), jump(outside.String())))
		r.add(chain, in(scope, isIn(outside), isLocal(source), mark(host.MarkLocal)))
		for _, pods := range r.ranges(scope, insiders(scope)) {
			r.add(outside.String(), in(scope, addressIn(source, pods), verdict(expr.VerdictReturn)))
		}
		r.add(outside.String(), goTo(local))
	}
	for _, remote := range r.having(host.Set{Scope: scope, Role: host.Remote}) {
		r.add(chain, in(scope, isIn(remote), goTo(remote.String())))
		r.add(remote.String(), slices.Concat(isLocal(source), goTo(local)), verdict(expr.VerdictAccept))
	}
	r.add(local, mark(host.MarkBalanced|host.MarkLocal))
	r.balance(local, host.Set{Scope: scope, Local: true})
	r.add(chain, mark(host.MarkBalanced))
	r.balance(chain, host.Set{Scope: scope})
}

// insiders names the pods to which externalTrafficPolicy: Local does not apply. Kubernetes' specs count a pod that
// calls another node's port as an outside client.
func insiders(scope host.Scope) host.Role {
	if scope.NodePort {
		return host.OwnPods
	}
	return host.Pods
}

// balance ends a chain. It chooses a backend from the Sets of the same Scope and side as base, or drops the packet.
func (r *ruleset) balance(chain string, base host.Set) {
	for _, backends := range r.having(withRole(base, host.Backends)) {
		r.add(chain, jump(backends.String()))
		r.add(backends.String(), in(base.Scope, dnatBy(backends)))
	}
	for _, affinity := range r.having(withRole(base, host.Affinity)) {
		r.add(chain, in(base.Scope, isIn(affinity), jump(affinity.String())))
		r.pinClients(affinity)
	}
	r.add(chain, verdict(expr.VerdictDrop))

	for _, members := range r.having(withRole(base, host.Members)) {
		r.add(members.String(), in(base.Scope, dnatBy(members)))
		choosing := choosingChain(base)
		for _, choices := range slices.Concat(r.having(withRole(base, host.Random)), r.having(withRole(base, host.Hashed))) {
			r.add(choosing, jump(choices.String()))
			r.add(choices.String(), in(base.Scope, setIDBy(choices)))
		}
	}
}

// pinClients makes the chain for one timeout of affinity.
func (r *ruleset) pinClients(affinity host.Set) {
	scope, pins, members := affinity.Scope, withRole(affinity, host.Pins), withRole(affinity, host.Members)
	r.add(affinity.String(),
		clearID(),
		// A client that has a pin renews it, and goes to that backend.
		in(scope, setIDBy(pins), pin(pins, affinity.Timeout()), jump(members.String())),
		// If the packet is still here, the backend has left.
		in(scope, hasID(), unpin(pins)),
		jump(choosingChain(affinity)),
		// Another core may have pinned the client meanwhile, so the pin is read back.
		in(scope, pin(pins, affinity.Timeout()), setIDBy(pins)),
		jump(members.String()),
	)
}

func withRole(base host.Set, role host.Role) host.Set {
	return host.Set{Scope: base.Scope, Local: base.Local, Role: role}
}

func choosingChain(base host.Set) string { return withRole(base, "choose").String() }

// masquerade makes the answers come back through this node. Only under externalTrafficPolicy: Local, and only where
// they do so anyway, is the client's address kept.
func (r *ruleset) masquerade() {
	r.add(postrouting, slices.Concat(hasBit(expr.CtKeyMARK, host.MarkBalanced), hasBit(expr.CtKeySTATUS, statusDNAT), goTo(translated)))
	if slices.ContainsFunc(r.sets, func(s host.Set) bool { return s.Role == host.Pins }) {
		r.add(translated, clearID())
	}
	r.add(translated, slices.Concat(hasBit(expr.CtKeyMARK, host.MarkLocal), jump(keepClient)))
	r.add(keepClient)
	for _, family := range []host.Scope{{}, {IPv6: true}} {
		for _, routed := range r.ranges(family, host.Routed) {
			// The answer to such a client goes straight to it, which is right only if the client is this node.
			r.add(keepClient, in(family, addressIn(source, routed), isLocal(source), verdict(expr.VerdictAccept)))
			r.add(keepClient, in(family, addressIn(source, routed), verdict(expr.VerdictReturn)))
		}
		for _, distributed := range r.ranges(family, host.Distributed) {
			r.add(keepClient, in(family, addressIn(destination, distributed), isNotLocal(source), verdict(expr.VerdictAccept)))
		}
		// Masquerading would take the first interface's address. A UDP server that is not bound would then answer from that one.
		r.add(translated, in(family, leavesByLoopback(), snatToDestination(family)))
	}
	r.add(translated, masqueradeUDP(), rule{&expr.Masq{FullyRandom: true}})
}
