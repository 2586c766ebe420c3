package explain

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// Effect is a change that clients will notice. Fix, which may be empty, says how to keep what they have.
type Effect struct {
	Text, Fix string
}

// Effects says what clients will notice when want replaces stored. Where we
// have no row yet, the comparison is with Kube-OVN's.
func (reader *Reader) Effects(b *lb.Balancer, stored, want *ovn.Plan) []Effect {
	var effects effects
	had, will := servingRows(stored.Rows), servingRows(want.Rows)
	for i := range b.Frontends {
		f := &b.Frontends[i]
		say := func(fix, format string, args ...any) {
			effects.add(f.Address, Effect{fmt.Sprintf(format, args...), fix})
		}
		foreign := reader.foreignServing(b.VPC, f.Address)
		before := reader.route(slices.Concat(inView(stored.Rows), foreign), reader.storedVariables(stored), f)
		drops := reader.compare(f, before, reader.route(inView(want.Rows), variables{reader.WantShared, want.Variables}, f), say)
		old, next := had[f.Address], will[f.Address]
		if old == nil && len(foreign) > 0 {
			old = foreign[0]
		}
		if old != nil && next != nil && affinityOf(old) != affinityOf(next) {
			say("Set the Service's timeoutSeconds, or the annotation "+apis.AnnotationHashAffinity+".", "affinity will be %s (now %s)", affinityOf(next), affinityOf(old))
		}
		if had[f.Address] != nil {
			continue
		}
		// Kube-OVN v1.17 drops such connections already.
		if f.Locality == lb.LocalOnly && !drops && (old == nil || !old.IsDistributed()) {
			say(fixDrops, "connections will be dropped on any node without a backend, as internalTrafficPolicy: Local asks")
		}
		if old == nil && (f.Origin == lb.IngressIP || f.Origin == lb.ExternalIP) {
			say(fixNewAddress[f.Origin], "OVN will start to balance this %s for pods", f.Origin)
		}
		if f.Steering != nil && f.Steering.Restricted {
			say("List every client's range there.", "only loadBalancerSourceRanges will be let in")
		}
	}
	for _, address := range Addresses(stored) {
		if will[address] == nil {
			effects.add(address, Effect{Text: "will no longer be balanced" + whyLeftOut(b, address)})
		}
	}
	return effects.lines()
}

const fixDrops = "Run a backend on every node, or set internalTrafficPolicy: Cluster."

var fixNewAddress = map[lb.Origin]string{
	lb.IngressIP:  "To send pods through the load balancer, have it set ipMode: Proxy.",
	lb.ExternalIP: "To leave it to kube-proxy, give the controller --enable-external-ips=false.",
}

// effects holds each change once, with all the addresses that it happens to.
type effects []effect

type effect struct {
	Effect
	addresses []string
}

func (es *effects) add(address lb.Address, what Effect) {
	at := slices.IndexFunc(*es, func(e effect) bool { return e.Effect == what })
	if at < 0 {
		at, *es = len(*es), append(*es, effect{Effect: what})
	}
	(*es)[at].addresses = append((*es)[at].addresses, address.String())
}

func (es effects) lines() []Effect {
	var lines []Effect
	for _, e := range es {
		lines = append(lines, Effect{doctor.Some(e.addresses) + ": " + e.Text, e.Fix})
	}
	return lines
}

// changeOf describes how a node's Answer changes. It names no backend, so that nodes and families can share the text.
func changeOf(f *lb.Frontend, old, next Answer) Effect {
	switch {
	case next.Outcome == Dropped:
		return Effect{fmt.Sprintf("will start to be dropped, for lack of a local backend (now %s)", old.Outcome), fixDrops}
	case next.Outcome == Refused:
		return Effect{fmt.Sprintf("will be %s (now %s)", next.Outcome, old.Outcome), "Give it a ready backend."}
	case old.Outcome != Forwarded || next.Outcome != Forwarded:
		return Effect{Text: fmt.Sprintf("will be %s (now %s)", next.Outcome, old.Outcome)}
	case isSubset(next.Backends, old.Backends):
		return Effect{"will reach only some of the backends that they reach now", howToSpread(f)}
	case isSubset(old.Backends, next.Backends):
		return Effect{"will reach more backends", howToStayLocal(f)}
	}
	return Effect{Text: "will be forwarded to other backends"}
}

func howToSpread(f *lb.Frontend) string {
	switch {
	case f.MayBeHinted:
		return "To use them all, remove the Service's trafficDistribution and topology-mode."
	case f.Locality == lb.Anywhere || f.Locality == lb.Steered:
		return ""
	case f.Origin == lb.RuleVIP:
		return "To use them all, install with preferLocal=false."
	}
	return "To use them all, set internalTrafficPolicy: Cluster."
}

// howToStayLocal is for a Frontend that is local by accident: Kube-OVN's rows are shared,
// so one rule or Local Service makes all that have the same pods prefer local ones.
func howToStayLocal(f *lb.Frontend) string {
	switch {
	case f.Locality != lb.Anywhere:
		return ""
	case f.Origin == lb.RuleVIP:
		return "To keep a SwitchLBRule's on their node, install with preferLocal=true."
	}
	return "To keep them on their node, set trafficDistribution: PreferSameNode."
}

// isSubset requires whole to be sorted.
func isSubset(part, whole []netip.AddrPort) bool {
	return !slices.ContainsFunc(part, func(backend netip.AddrPort) bool {
		_, found := slices.BinarySearchFunc(whole, backend, netip.AddrPort.Compare)
		return !found
	})
}

// compare reports each change once, with the nodes that it affects, and returns whether any will start to drop.
func (reader *Reader) compare(f *lb.Frontend, before, after route, say func(fix, format string, args ...any)) (drops bool) {
	nodes := reader.Cluster.Nodes()
	changes := map[Effect][]string{}
	for _, node := range nodes {
		old, next := before(node), after(node)
		// A new VIP that simply works needs no warning.
		if old.equal(next) || old.Outcome == Unbalanced && next.Outcome == Forwarded {
			continue
		}
		change := changeOf(f, old, next)
		drops = drops || next.Outcome == Dropped
		changes[change] = append(changes[change], node.Name)
	}
	for _, change := range slices.SortedFunc(maps.Keys(changes), func(a, b Effect) int { return cmp.Compare(a.Text, b.Text) }) {
		if len(changes[change]) == len(nodes) {
			say(change.Fix, "connections %s", change.Text)
		} else {
			say(change.Fix, "connections from %s %s", doctor.Some(changes[change]), change.Text)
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
