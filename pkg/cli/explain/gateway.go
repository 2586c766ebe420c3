package explain

import (
	"fmt"
	"net/netip"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

// gateway is the router's port by which outside traffic reaches a RouterLBRule.
type gateway struct {
	subnet string
	mac    lb.MAC
	// binding is the name of the port that the gateway's node binds.
	binding string
}

// gatewayOf returns false for an owner of another kind, and where the router has no such port.
func (reader *Reader) gatewayOf(b *lb.Balancer) (gateway, bool) {
	request, _ := cluster.RequestOf(reader.Cluster, b.Owner)
	if request.Rule == nil || request.Rule.Gateway == nil || reader.RouterMAC == nil {
		return gateway{}, false
	}
	subnet := request.Rule.Gateway.Subnet
	g := gateway{subnet: subnet, mac: reader.RouterMAC(b.VPC, subnet), binding: "cr-" + b.VPC + "-" + subnet}
	return g, g.mac != lb.MAC{}
}

// gateway checks that some node serves the router's port.
func (d *diagnosis) gateway() {
	g, exists := d.gatewayOf(d.Balancer)
	switch {
	case !exists:
		d.report.skip(CheckGateway, "the router has no port in the OvnEip's Subnet")
	case d.isUnbound(g.binding):
		d.add(d.severityOutside(), "See that a node with the label ovn.kubernetes.io/external-gw=true is up, and is on that Subnet's provider network.",
			"no node is the gateway of VPC %s on the Subnet %s", d.Balancer.VPC, g.subnet)
	case d.nodeOf(g.binding) == "":
		d.report.skip(CheckGateway, "the gateway's node is not known")
	}
}

// addGatewayTraces follows an outside client's connection through the gateway to each backend, and the answer back.
func (reader *Reader) addGatewayTraces(queries *Queries, f *Frontend, r *Report) {
	q := &queries.question
	g, exists := reader.gatewayOf(q.Balancer)
	source := addressOfFamily([]netip.Addr{q.From.Source}, f.address.Addr())
	if !q.From.Source.IsValid() {
		r.skip(CheckPipeline, needsSource)
		return
	}
	if !exists || !source.IsValid() {
		return
	}
	localnet := lb.LocalnetPrefix + g.subnet
	in := packet{subnet: g.subnet, port: localnet, fromMAC: probe.ExternalMAC, toMAC: g.mac, from: source, to: f.address}
	for _, e := range f.reached() {
		in.to.AddrPort = e.Backend
		queries.Traces = append(queries.Traces, in.trace(toBackend, fmt.Sprintf("connections from %s to the backend %s", source, in.to), e.Port))
		backend := cluster.Get[*cluster.SwitchPort](reader.Cluster, cluster.Name{Name: e.Port})
		if backend == nil {
			r.skip(CheckPipeline, "%s is not a pod of Kube-OVN's", e.Backend.Addr())
			continue
		}
		router, _ := reader.routerMAC(backend.Subnet)
		out := packet{
			subnet: backend.Subnet, port: backend.Name, fromMAC: backend.MAC, toMAC: router, from: e.Backend.Addr(), fromPort: e.Backend.Port(),
			to: lb.Address{AddrPort: netip.AddrPortFrom(source, clientPort), Protocol: f.address.Protocol},
		}
		queries.Traces = append(queries.Traces, out.trace(toClient, fmt.Sprintf("the answers of %s to %s", in.to, source), localnet))
	}
}
