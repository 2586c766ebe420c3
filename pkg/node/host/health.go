package host

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// HealthPort is what a Service's healthCheckNodePort tells a cloud's load balancer.
type HealthPort struct {
	Service cluster.Name
	Port    uint16
	// IPv4 and IPv6 count the ready backends on this node. Draining ones do not count, so that the balancer moves away.
	IPv4, IPv6 int
}

// Health is all that the node tells a cloud's load balancer.
type Health struct {
	Ports []HealthPort
	// Leaving is cluster.Node.Leaving.
	Leaving bool
	// Addresses are the ranges in which the node's own addresses have the Ports.
	Addresses []netip.Prefix
}

// Health returns it as of the last Update.
func (p *Planner) Health() Health {
	return Health{Ports: slices.Collect(maps.Values(p.healthPorts)), Leaving: p.node.Leaving, Addresses: p.network[NodeAddresses]}
}

// noteHealth updates an owner's HealthPort, and reports whether that has changed.
func (p *Planner) noteHealth(b *lb.Balancer) bool {
	before, next := p.healthPorts[b.Owner], HealthPort{Service: cluster.Name{Namespace: b.Owner.Namespace, Name: b.Owner.Name}}
	p.resolver.Read(func(index cluster.Index) {
		if s := cluster.Get[*cluster.Service](index, next.Service); s != nil {
			next.Port = s.HealthPort
		}
	})
	if next.Port == 0 {
		delete(p.healthPorts, b.Owner)
		return before.Port != 0
	}
	for ip := range readyOn(b, p.node.Name) {
		if ip.Is4() {
			next.IPv4++
		} else {
			next.IPv6++
		}
	}
	p.healthPorts[b.Owner] = next
	return before != next
}

func readyOn(b *lb.Balancer, node string) map[netip.Addr]bool {
	ready := map[netip.Addr]bool{}
	for _, f := range b.Frontends {
		for _, e := range f.Endpoints {
			if f.Exposure != nil && e.State == lb.Ready && e.Node == node {
				ready[e.Backend.Addr()] = true
			}
		}
	}
	return ready
}
