// Package host works out how a node's own network stack serves Services and rules, where kube-proxy does not.
// Its result is the elements of nftables sets, which package nft writes. It is pure.
package host

import (
	"net/netip"
	"slices"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Frontend is what one node does with new connections to an Address. It never changes once it is made.
type Frontend struct {
	Address lb.Address `json:"address"`
	// UID is the owner's.
	UID string `json:"uid"`
	// Rejected means that no node has a usable backend. Otherwise, a client whose list is empty is dropped.
	Rejected bool `json:"rejected,omitempty"`
	// Backends has each backend as often as its weight asks.
	Backends []netip.AddrPort `json:"backends,omitempty"`
	// OutsideLocal gives clients other than the node and the overlay's pods LocalBackends in place of Backends.
	// At a node port, the pods of other nodes get those too.
	OutsideLocal  bool             `json:"outsideLocal,omitempty"`
	LocalBackends []netip.AddrPort `json:"localBackends,omitempty"`
	// Remote marks another node's port. Only this node's own connections are balanced, among LocalBackends.
	Remote bool `json:"remote,omitempty"`
	// Restricted admits only Sources, which are sorted.
	Restricted bool           `json:"restricted,omitempty"`
	Sources    []netip.Prefix `json:"sources,omitempty"`
	// Affinity is how long a client stays pinned to its backend. Hashed chooses that backend by the client's address.
	Affinity time.Duration `json:"affinity,omitempty"`
	Hashed   bool          `json:"hashed,omitempty"`
}

// Render returns what a node does with one of a Balancer's Frontends.
func Render(b *lb.Balancer, f *lb.Frontend, node lb.Node) *Frontend {
	out := &Frontend{Address: f.Address, UID: b.UID}
	var verdict lb.Verdict
	out.Backends, verdict = listFor(new(lb.NewSelector(f)), f, node)
	out.Rejected = verdict == lb.Reject
	if f.Exposure != nil {
		out.OutsideLocal, out.Restricted = f.Exposure.Local, f.Exposure.Restricted
		out.Sources = slices.Compact(slices.SortedFunc(slices.Values(f.Exposure.Sources), netip.Prefix.Compare))
	}
	if out.OutsideLocal {
		out.LocalBackends, _ = listFor(localSelector(f), f, node)
	}
	if b.Affinity > 0 && len(out.Backends) > 0 {
		out.Affinity, out.Hashed = b.Affinity, b.HashAffinity
	}
	return out
}

// renderRemote returns the Frontends for a node port under externalTrafficPolicy: Local, on the other nodes that have backends.
//
// OVN sends a pod's answer to a node straight there, past the pod's own node, which therefore could not undo a
// translation unless it hid the client. So the client's node translates, and the backend sees that node's address.
func renderRemote(b *lb.Balancer, f *lb.Frontend, addressesOf func(node string) []netip.Addr) []*Frontend {
	var remote []*Frontend
	selector := localSelector(f)
	for _, node := range selector.Distinct() {
		list, _ := listFor(selector, f, lb.Node{Name: node})
		for _, ip := range addressesOf(node) {
			if ip.Is4() == f.Address.Addr().Is4() {
				address := lb.Address{AddrPort: netip.AddrPortFrom(ip, f.Address.Port()), Protocol: f.Address.Protocol}
				remote = append(remote, &Frontend{Address: address, UID: b.UID, Remote: true, LocalBackends: list, Affinity: b.Affinity, Hashed: b.Affinity > 0 && b.HashAffinity})
			}
		}
	}
	return remote
}

func localSelector(f *lb.Frontend) *lb.Selector {
	return new(lb.NewSelector(&lb.Frontend{Locality: lb.LocalOnly, Endpoints: f.Endpoints}))
}

func listFor(selector *lb.Selector, f *lb.Frontend, node lb.Node) ([]netip.AddrPort, lb.Verdict) {
	backends, verdict := selector.For(node)
	list, _ := selector.Weigh(backends, f.MaxList)
	return list, verdict
}

// Uses reports whether any client's new connections may reach a backend.
func (f *Frontend) Uses(backend netip.AddrPort) bool {
	return slices.Contains(f.Backends, backend) || slices.Contains(f.LocalBackends, backend)
}

// Admits reports whether the source ranges let a client in.
func (f *Frontend) Admits(client netip.Addr) bool {
	return !f.Restricted || lb.Contains(f.Sources, client)
}
