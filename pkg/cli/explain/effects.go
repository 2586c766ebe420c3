package explain

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// Effects says what clients will notice when want replaces stored. Where we
// have no row yet, the comparison is with Kube-OVN's.
func (reader *Reader) Effects(b *lb.Balancer, stored, want *ovn.Plan) []string {
	var effects effects
	had, will := servingRows(stored.Rows), servingRows(want.Rows)
	for i := range b.Frontends {
		f := &b.Frontends[i]
		say := func(format string, args ...any) {
			effects.add(f.Address, fmt.Sprintf(format, args...))
		}
		foreign := reader.foreignServing(b.VPC, f.Address)
		before := reader.route(slices.Concat(inView(stored.Rows), foreign), reader.storedVariables(stored), f)
		drops := reader.compare(before, reader.route(inView(want.Rows), variables{reader.WantShared, want.Variables}, f), say)
		old, next := had[f.Address], will[f.Address]
		if old == nil && len(foreign) > 0 {
			old = foreign[0]
		}
		if old != nil && next != nil && affinityOf(old) != affinityOf(next) {
			say("affinity will be %s (now %s)", affinityOf(next), affinityOf(old))
		}
		if had[f.Address] != nil {
			continue
		}
		// Kube-OVN v1.17 drops such connections already.
		if f.Locality == lb.LocalOnly && !drops && (old == nil || !old.IsDistributed()) {
			say("connections will be dropped on any node without a backend, as internalTrafficPolicy: Local asks")
		}
		if old == nil && (f.Origin == lb.IngressIP || f.Origin == lb.ExternalIP) {
			say("OVN will start to balance this %s for pods", f.Origin)
		}
		if f.Steering != nil && f.Steering.Restricted {
			say("only loadBalancerSourceRanges will be let in")
		}
	}
	for _, address := range Addresses(stored) {
		if will[address] == nil {
			effects.add(address, "will no longer be balanced"+whyLeftOut(b, address))
		}
	}
	return effects.lines()
}

// effects holds each change once, with all the addresses that it happens to.
type effects []effect

type effect struct {
	text      string
	addresses []string
}

func (es *effects) add(address lb.Address, text string) {
	at := slices.IndexFunc(*es, func(e effect) bool { return e.text == text })
	if at < 0 {
		at, *es = len(*es), append(*es, effect{text: text})
	}
	(*es)[at].addresses = append((*es)[at].addresses, address.String())
}

func (es effects) lines() []string {
	var lines []string
	for _, e := range es {
		lines = append(lines, doctor.Some(e.addresses)+": "+e.text)
	}
	return lines
}

// changeOf describes how a node's Answer changes. It names no backend, so that nodes and families can share the text.
func changeOf(old, next Answer) string {
	switch {
	case next.Outcome == Dropped:
		return fmt.Sprintf("will start to be dropped, for lack of a local backend (now %s)", old.Outcome)
	case old.Outcome != Forwarded || next.Outcome != Forwarded:
		return fmt.Sprintf("will be %s (now %s)", next.Outcome, old.Outcome)
	case isSubset(next.Backends, old.Backends):
		return "will reach only some of the backends that they reach now"
	case isSubset(old.Backends, next.Backends):
		return "will reach more backends"
	}
	return "will be forwarded to other backends"
}

// isSubset requires whole to be sorted.
func isSubset(part, whole []netip.AddrPort) bool {
	return !slices.ContainsFunc(part, func(backend netip.AddrPort) bool {
		_, found := slices.BinarySearchFunc(whole, backend, netip.AddrPort.Compare)
		return !found
	})
}

// compare reports each change once, with the nodes that it affects, and returns whether any will start to drop.
func (reader *Reader) compare(before, after route, say func(string, ...any)) (drops bool) {
	nodes := reader.Cluster.Nodes()
	changes := map[string][]string{}
	for _, node := range nodes {
		old, next := before(node), after(node)
		// A new VIP that simply works needs no warning.
		if old.equal(next) || old.Outcome == Unbalanced && next.Outcome == Forwarded {
			continue
		}
		text := changeOf(old, next)
		drops = drops || next.Outcome == Dropped
		changes[text] = append(changes[text], node.Name)
	}
	for _, text := range slices.Sorted(maps.Keys(changes)) {
		if len(changes[text]) == len(nodes) {
			say("connections %s", text)
		} else {
			say("connections from %s %s", doctor.Some(changes[text]), text)
		}
	}
	return drops
}

func affinityOf(row *ovn.Row) string {
	switch timeout := row.Options["affinity_timeout"]; {
	case timeout != "":
		return timeout + " s"
	case row.HashesClients():
		return "by source hash"
	}
	return "off"
}

func whyLeftOut(b *lb.Balancer, address lb.Address) string {
	for _, out := range b.LeftOut {
		if out.IP == address.Addr() {
			return " (" + out.Why + ")"
		}
	}
	return ""
}

// Orphan is a VIP that only Kube-OVN balances.
type Orphan struct {
	// Owner is zero if no Service or rule asks ovnlb for the address.
	Owner  lb.Owner
	Effect string
}

// Orphans returns the VIPs of Kube-OVN's rows that none of balancers takes over.
func (reader *Reader) Orphans(balancers []lb.Balancer) []Orphan {
	type place struct {
		vpc     string
		address lb.Address
	}
	served := map[place]bool{}
	var leaving []*lb.Balancer
	for i := range balancers {
		b := &balancers[i]
		for _, f := range b.Frontends {
			served[place{b.VPC, f.Address}] = true
			// The VPC of a row that is only on a router is not known.
			served[place{"", f.Address}] = true
		}
		if len(b.LeftOut) > 0 {
			leaving = append(leaving, b)
		}
	}
	var orphans []Orphan
	for _, row := range reader.Foreign {
		if !doctor.IsScoped(row) && (!doctor.IsKubeOVNs(row) || !row.Attached()) {
			continue
		}
		for _, address := range reader.foreignAddresses(row) {
			if served[place{reader.vpcOf(row.Switch), address}] {
				continue
			}
			o := Orphan{Effect: fmt.Sprintf("%s: will no longer be balanced once Kube-OVN's row %s is gone", address, row.Name)}
			if at := slices.IndexFunc(leaving, func(b *lb.Balancer) bool { return whyLeftOut(b, address) != "" }); at >= 0 {
				o.Owner, o.Effect = leaving[at].Owner, o.Effect+whyLeftOut(leaving[at], address)
			}
			orphans = append(orphans, o)
		}
	}
	return orphans
}

// Unmatched returns the addresses that Kube-OVN's balancer should serve, and for which its rows have no backend yet.
func (reader *Reader) Unmatched(balancers []lb.Balancer) []string {
	var addresses []string
	for i := range balancers {
		b := &balancers[i]
		for j := range b.Frontends {
			f := &b.Frontends[j]
			// Kube-OVN balances an ingress IP only under prefer-local, which is needed only where the IP is steered.
			expected := f.Origin == lb.ClusterIP || f.Origin == lb.RuleVIP || f.Steering != nil
			isReady := func(e lb.Endpoint) bool { return e.State == lb.Ready }
			serves := func(row *ovn.Row) bool { return row.IsTemplate() || row.VIPs[f.Address.AddrPort.String()] != "" }
			if expected && slices.ContainsFunc(f.Endpoints, isReady) &&
				!slices.ContainsFunc(reader.foreignServing(b.VPC, f.Address), serves) {
				addresses = append(addresses, b.Owner.String()+" "+f.Address.String())
			}
		}
	}
	return addresses
}
