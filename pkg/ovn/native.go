package ovn

import (
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// OptionPlacement is a digest of where a row's mapped ports are. northd groups
// backends by chassis only when the row changes, so a port that moves must change it.
// It is an option because some builds of northd do not read external_ids.
const OptionPlacement = "ovnlb_placement"

// noSource follows the port in a mapping. Without a health check northd reads only the port, whatever the family.
const noSource = ":0.0.0.0"

// affordsNative reports whether northd's work for a Frontend is within its share of the owner's budgets.
func (p *planner) affordsNative(nodes, backends int) bool {
	frontends := len(p.Frontends)
	return frontends*nodes <= lb.MaxNativeFlows && frontends*backends*backends <= lb.MaxNativePairs
}

// serveNatively uses prefer_local_backend, under which a node gets the row's
// backends that are mapped to it, or all of them if there are none. It returns
// false if that is not what some node should get.
func (p *planner) serveNatively(f *frontend) bool {
	all, _ := f.selector.For(lb.Node{})
	mapped := firstCopies(f.Endpoints, all)
	byNode := map[string][]netip.AddrPort{}
	for _, e := range mapped {
		byNode[e.Node] = append(byNode[e.Node], e.Backend)
	}
	for _, node := range f.selector.Distinct() {
		got := byNode[node]
		if len(got) == 0 {
			got = all
		}
		want, _ := f.selector.For(lb.Node{Name: node})
		if !sameBackends(got, want) {
			return false
		}
	}
	mappings := map[netip.Addr]string{}
	for _, e := range mapped {
		if !mapTo(mappings, e.Backend.Addr(), p.portToMap(e)) {
			return false
		}
	}
	return p.serveMapped(f, ShapeLocal, all, mappings)
}

// firstCopies returns, for each of backends, the endpoint with the best State. Both arguments are sorted.
func firstCopies(endpoints []lb.Endpoint, backends []netip.AddrPort) []*lb.Endpoint {
	var copies []*lb.Endpoint
	for i := range endpoints {
		e := &endpoints[i]
		_, listed := slices.BinarySearchFunc(backends, e.Backend, netip.AddrPort.Compare)
		if listed && (i == 0 || endpoints[i-1].Backend != e.Backend) {
			copies = append(copies, e)
		}
	}
	return copies
}

// portToMap returns the endpoint's own port if that is seen on the endpoint's node.
// Otherwise the node's port stands in, which is right however late the other binds.
func (p *planner) portToMap(e *lb.Endpoint) string {
	if e.Node == "" {
		return e.Port
	}
	if e.Port != "" && p.isBoundOn(e.Port, e.Node) {
		return e.Port
	}
	return lb.JoinPort(e.Node)
}

func (env Environment) isBoundOn(port, node string) bool {
	chassis, found := env.Topology.OfNode(node)
	return found && env.Observations.Binding(port).ChassisID == chassis.ChassisID
}

// mapTo adds a mapping, and returns false if the address has another already.
func mapTo(mappings map[netip.Addr]string, ip netip.Addr, port string) bool {
	earlier, mapped := mappings[ip]
	mappings[ip] = port
	return !mapped || earlier == port
}

// serveMapped adds a Frontend to a row that has ip_port_mappings. All of a row's
// Frontends share those, so it returns false if another has mapped an address differently.
func (p *planner) serveMapped(f *frontend, shape Shape, backends []netip.AddrPort, mappings map[netip.Addr]string) bool {
	if shared := p.rows[p.rowName(f, shape)]; shared != nil {
		for ip, port := range mappings {
			earlier, mapped := shared.Mappings[bracketed(ip)]
			if mapped && earlier != port+noSource {
				return false
			}
		}
	}
	row := p.row(f, shape)
	row.VIPs[f.vip()] = join(backends)
	for ip, port := range mappings {
		if port != "" {
			row.setMapping(ip, port+noSource)
		}
	}
	return true
}

func (env Environment) stampPlacement(row *Row) {
	var sum uint64
	for _, mapping := range row.Mappings {
		port, _, _ := strings.Cut(mapping, ":")
		digest := sha256.Sum256([]byte(port + " " + env.Observations.Binding(port).ChassisID))
		// A sum does not depend on the order of the map.
		sum += binary.BigEndian.Uint64(digest[:])
	}
	row.Options[OptionPlacement] = strconv.FormatUint(sum, 16)
}
