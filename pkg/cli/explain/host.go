package explain

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/host"
	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

// Where ovnlb replaces kube-proxy, a connection that OVN does not balance is followed through a node's nftables table.

const fixProxy = "The log of the pod of ovnlb-proxy on that node says why it cannot write."

// HostQuery asks about one node's table. The caller sets Balancer, reads Addresses, and fills in the rest.
type HostQuery struct {
	Node lb.Node
	// Balancer is the owner as that node's proxy resolves it.
	Balancer lb.Balancer

	// Status is nil if the node has no running proxy, or with Err.
	Status *host.Status
	Host   doctor.Host
	Err    error
}

// IsForHosts reports whether OVN balances nothing that the Question is about.
func (q *Question) IsForHosts() bool {
	if q.NodePortOn != "" || q.From != nil && q.From.HostNetwork {
		return true
	}
	inOVN := slices.ContainsFunc(q.Balancer.Frontends, func(f lb.Frontend) bool { return q.asks(&f) })
	return q.From.isOutside() && q.Exposed && !inOVN
}

// HostQueries returns one for each node whose host a connection would pass. r holds what Explain has found, if it was asked.
func (reader *Reader) HostQueries(q Question, r *Report) []*HostQuery {
	if !q.IsForHosts() && r.Gap(CheckHost) == "" {
		return nil
	}
	names := r.Announcers
	switch {
	case q.NodePortOn != "":
		names = []string{q.NodePortOn}
	case q.From.isInside():
		names = []string{q.From.Node.Name}
	}
	var queries []*HostQuery
	for _, node := range reader.Cluster.Nodes() {
		if len(names) == 0 || slices.Contains(names, node.Name) {
			queries = append(queries, &HostQuery{Node: node})
		}
	}
	return bounded(queries, r, CheckTable)
}

// frontends returns those that the Question is about, and that OVN leaves to the host.
func (h *HostQuery) frontends(q *Question, r *Report) []*lb.Frontend {
	var found []*lb.Frontend
	for i := range h.Balancer.Frontends {
		f := &h.Balancer.Frontends[i]
		inOVN := slices.ContainsFunc(r.Frontends, func(shown Frontend) bool { return !shown.onHost && shown.address == f.Address })
		asked := q.NodePortOn == "" && q.coversAddress(f.Address) && !inOVN && (f.Exposure != nil || q.From != nil && q.From.HostNetwork)
		if f.Origin == lb.NodePort {
			named := q.NodePortOn != "" && q.Only.Addr().Is4() == f.Address.Addr().Is4()
			asked = (named || q.From.isOutside() && !q.Only.IsValid()) && q.coversPort(f.Address.Port(), f.Address.Protocol)
		}
		if asked {
			found = append(found, f)
		}
	}
	return found
}

// Addresses returns those to read from the table.
func (h *HostQuery) Addresses(q Question, r *Report) []lb.Address {
	var addresses []lb.Address
	for _, f := range h.frontends(&q, r) {
		addresses = append(addresses, f.Address)
	}
	return addresses
}

// ExplainHosts adds the answers to r.
func (reader *Reader) ExplainHosts(q Question, queries []*HostQuery, r *Report) {
	for _, h := range queries {
		frontends := h.frontends(&q, r)
		switch {
		case !host.Serves(reader.Cluster, &h.Balancer):
			r.fail("Connect from a pod of that VPC, or expose its backends by a RouterLBRule.", "hosts serve only the default VPC, and %s is not in it", h.Balancer.Owner)
			return
		case len(frontends) == 0 && len(h.Balancer.LeftOut) > 0:
			r.fail("Give the Service another address.", "%s", h.Balancer.LeftOut[0].Why)
		case len(frontends) == 0 && q.IsForHosts():
			r.fail("kubectl ovnlb list shows its addresses and ports.", "the host of %s serves no such address of %s", h.Node.Name, h.Balancer.Owner)
		}
		for _, f := range frontends {
			r.Unchecked = slices.DeleteFunc(r.Unchecked, func(g Gap) bool { return g.Step == CheckHost })
			reader.followOnHost(&q, h, f, len(queries) == 1, r)
		}
	}
}

// followOnHost adds one node's Path for a Frontend. alone means that the connection can pass no other node.
func (reader *Reader) followOnHost(q *Question, h *HostQuery, f *lb.Frontend, alone bool, r *Report) {
	want, view := host.Render(&h.Balancer, f, h.Node), *f
	list := want.Backends
	if want.OutsideLocal && !reader.isOwnClient(q.From, h.Node, f) {
		list, view.Locality = want.LocalBackends, lb.LocalOnly
	}
	answer := Answer{Outcome: Forwarded, Backends: slices.Compact(slices.SortedFunc(slices.Values(list), netip.AddrPort.Compare))}
	switch {
	case want.Rejected:
		answer.Outcome = Refused
		r.fail("-o wide shows why each backend is left out.", "%s has no usable backend, so connections are refused", h.Balancer.Owner)
	case len(list) == 0:
		answer.Outcome = Dropped
		if alone {
			r.fail("Run a backend on that node, or connect to a node that has one.", "the traffic policy is Local, and %s has no backend, so it drops the connections", h.Node.Name)
		}
	}
	if q.From.isOutside() && q.From.Source.IsValid() && q.From.Source.Is4() == f.Address.Addr().Is4() && !want.Admits(q.From.Source) {
		r.fail("Add the client's range to spec.loadBalancerSourceRanges.", "%s is outside the loadBalancerSourceRanges of %s", q.From.Source, f.Address.Addr())
	}
	h.checkTable(want, r)
	if len(h.Host.Dropping) > 0 && (q.From == nil || !q.From.HostNetwork) && slices.ContainsFunc(answer.Backends, reader.isOutsideOverlay) {
		r.fail(doctor.FixForwardPolicy, "the policy of %s on %s drops connections to the backends outside the overlay", h.Host.Dropping[0], h.Node.Name)
	}
	r.addHostPath(reader.addressOnHost(q, h.Node, f), &view, want, Path{Nodes: []string{h.Node.Name}, Answer: answer, Unused: unused(&view, h.Node, answer.Backends, answer)})
}

// isOwnClient reports whether a node's table gives a client any backend, even under externalTrafficPolicy: Local.
func (reader *Reader) isOwnClient(c *Client, node lb.Node, f *lb.Frontend) bool {
	if !c.isInside() || c.HostNetwork {
		return c.isInside() && c.Node.Name == node.Name
	}
	if f.Origin == lb.NodePort && c.Node.Name != node.Name {
		return false
	}
	subnet := cluster.Get[*cluster.Subnet](reader.Cluster, cluster.Name{Name: c.Subnet})
	return subnet == nil || subnet.Vlan == ""
}

func (reader *Reader) isOutsideOverlay(backend netip.AddrPort) bool {
	return !slices.ContainsFunc(reader.Cluster.SubnetsAt(backend.Addr()), func(s *cluster.Subnet) bool { return s.Vlan == "" })
}

func (h *HostQuery) checkTable(want *host.Frontend, r *Report) {
	switch {
	case h.Err != nil:
		r.skip(CheckTable, "%v", h.Err)
	case h.Status == nil:
		r.fail("Check the node selector and tolerations of the DaemonSet ovnlb-proxy.", "no proxy runs on %s", h.Node.Name)
	case !h.Status.HasTable:
		r.fail(fixProxy, "%s has no nftables table of ovnlb's", h.Node.Name)
	case !reflect.DeepEqual(h.Status.Frontends[want.Address], want):
		r.fail(fixProxy, "the nftables table of %s is not as it should be for %s", h.Node.Name, want.Address)
	}
}

// addressOnHost returns a Frontend's address. For a node port, that is the one asked about, or else one of the node's.
func (reader *Reader) addressOnHost(q *Question, node lb.Node, f *lb.Frontend) lb.Address {
	if f.Origin != lb.NodePort {
		return f.Address
	}
	ip := q.Only.Addr()
	if !ip.IsValid() {
		ip = addressOfFamily(cluster.Get[*cluster.Node](reader.Cluster, cluster.Name{Name: node.Name}).IPs, f.Address.Addr())
	}
	if !ip.IsValid() {
		return f.Address
	}
	return lb.Address{AddrPort: netip.AddrPortFrom(ip, f.Address.Port()), Protocol: f.Address.Protocol}
}

func (r *Report) addHostPath(address lb.Address, f *lb.Frontend, rendered *host.Frontend, path Path) {
	at := slices.IndexFunc(r.Frontends, func(shown Frontend) bool { return shown.onHost && shown.address == address })
	if at < 0 {
		at = len(r.Frontends)
		r.Frontends = append(r.Frontends, Frontend{
			Address: address.String(), Origin: fmt.Sprint(f.Origin, " on the host"), Locality: f.Locality.String(), Affinity: rendered.Affinity > 0,
			address: address, onHost: true,
		})
	}
	r.Frontends[at].Paths = append(r.Frontends[at].Paths, path)
}

// hostProbeOf returns nil for an address whose connections every node is meant to drop.
func hostProbeOf(q *Question, f *Frontend) *Probe {
	at := slices.IndexFunc(f.Paths, func(path Path) bool { return path.Outcome == Forwarded })
	if at < 0 || f.address.IsNodePort() {
		return nil
	}
	request := probe.Request{
		To: f.address.AddrPort, UDP: f.address.Protocol == lb.UDP, Source: q.From.Source, Count: min(4*len(f.Paths[at].Backends), maxConnections),
	}
	return &Probe{Address: f.address, Request: request, outside: q.From.Outside}
}
