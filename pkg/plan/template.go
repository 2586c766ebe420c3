package plan

import (
	"net/netip"
	"strconv"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// consensus returns the answer that all nodes share, if they do. Nodes without
// a chassis cannot be given an answer of their own, and have no say.
func (p *planner) consensus(selector *lb.Selector) (backends []netip.AddrPort, verdict lb.Verdict, agreed bool) {
	backends, verdict = selector.For(lb.Node{})
	first := true
	for _, node := range p.nodes {
		if node.Chassis == "" {
			continue
		}
		own, ownVerdict := selector.For(node)
		if !first && !sameBackends(own, backends) {
			return nil, 0, false
		}
		backends, verdict, first = own, ownVerdict, false
	}
	return backends, verdict, true
}

// serveByTemplate gives each chassis its own list. A flow that uses a variable
// does not exist on a chassis that lacks it, so nodes that must drop get no
// list, and instead the VIP of a second row that has no backends.
func (p *planner) serveByTemplate(f *lb.Frontend, selector *lb.Selector) {
	ip, port := f.Address.Addr().String(), ":"+strconv.Itoa(int(f.Address.Port()))
	backendsVar, vipVar, dropVar := variableName(p.Owner, f.Address, "b"), "", variableName(p.Owner, f.Address, "d")
	vip := ip + port
	if f.Address.Addr().Is6() {
		// northd splits a template's VIP at colons.
		vipVar = variableName(p.Owner, f.Address, "v")
		vip = "^" + vipVar + port
	}
	p.row(f, perNode).VIPs[vip] = "^" + backendsVar

	joined := map[*netip.AddrPort]string{}
	drops := false
	for _, node := range p.nodes {
		if node.Chassis == "" {
			continue
		}
		backends, verdict := selector.For(node)
		if verdict != lb.Forward {
			drops = true
			p.setVariable(node, dropVar, ip)
			continue
		}
		list, known := joined[&backends[0]]
		if !known {
			list = join(backends)
			joined[&backends[0]] = list
		}
		p.setVariable(node, backendsVar, list)
		if vipVar != "" {
			p.setVariable(node, vipVar, ip)
		}
	}
	if drops {
		p.row(f, perNodeDrop).VIPs["^"+dropVar+port] = ""
	}
	if p.templateBytes > lb.MaxTemplateBytes {
		p.out.Keep = true
		p.out.Problems.Addf(lb.LimitExceeded, "the backend lists of all nodes together pass the limit of %d MiB of template variables", lb.MaxTemplateBytes>>20)
	}
}

func (p *planner) setVariable(node lb.Node, name, value string) {
	if p.out.Variables == nil {
		p.out.Variables = make(map[Variable]string, len(p.nodes))
	}
	p.out.Variables[Variable{node.Chassis, name}] = value
	p.templateBytes += len(name) + len(value)
}
