package resolve

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// admit decides whether one of a Service's IPs goes into OVN, and with what
// locality. A switch's balancer matches every packet to a VIP, whoever sent
// it, so an IP that something else owns or guards must stay out.
func (r *resolution) admit(s *cluster.Service, vip cluster.VIP) (lb.Frontend, bool) {
	f := lb.Frontend{Origin: vip.Origin}
	if vip.Origin == lb.ClusterIP {
		if s.InternalLocal {
			f.Locality = lb.LocalOnly
			if r.Index.Options().PreferLocal && !r.Index.Options().StrictInternalTrafficPolicy {
				f.Locality = lb.LocalFirst
			}
		}
		return f, true
	}
	if vip.Origin == lb.ExternalIP && !r.Index.Options().ExternalIPs {
		return f, r.leaveOut(vip, "", "external IPs are turned off")
	}
	if server := r.servedBy(s, vip); server != "" {
		return f, r.leaveOut(vip, "", "it is "+server)
	}
	if other := r.takenFrom(vip); other != "" {
		return f, r.leaveOut(vip, lb.AddressRefused, "it is "+other)
	}
	if vip.Origin == lb.ExternalIP {
		return f, true
	}
	subnet := r.underlayAt(vip.IP)
	if pool := cluster.RoutedPoolAt(r.Index, vip.IP); pool != nil && subnet == nil {
		r.out.Problems.Addf(lb.NotSteered, "ingress IP %s is not steered: the annotation %s of IPAddressPool %s names %.64q, which is no underlay Subnet",
			vip.IP, apis.AnnotationSubnet, pool.Name, pool.Subnet)
	}
	f, admitted := r.admitIngress(s, vip, subnet)
	if s.ExternalLocal {
		r.checkAnnouncers(vip.IP, subnet, f.Steering != nil)
	}
	return f, admitted
}

// admitIngress decides about an ingress IP that nothing else owns. subnet is the underlay that holds it, or nil.
func (r *resolution) admitIngress(s *cluster.Service, vip cluster.VIP, subnet *cluster.Subnet) (lb.Frontend, bool) {
	f := lb.Frontend{Origin: vip.Origin}
	sources, restricted := r.sourcesFor(s, vip.IP)
	switch {
	case subnet == nil && restricted:
		return f, r.leaveOut(vip, "", "kube-proxy enforces its source ranges")
	case subnet == nil:
		return f, true
	case !subnet.ExternalAddresses:
		return f, r.leaveOut(vip, "", "the underlay Subnet "+subnet.Name+" does not have enableExternalLBAddress, so it is left to the host")
	case !s.ExternalLocal:
		return f, r.leaveOut(vip, "", "externalTrafficPolicy is Cluster, so the host serves it")
	case subnet.OptedOut:
		return f, r.leaveOut(vip, lb.NotSteered, "the Subnet "+subnet.Name+" has opted out with "+apis.AnnotationEnabled)
	}
	inside, outside := r.countIn(subnet, vip.IP)
	if inside == 0 && outside > 0 {
		return f, r.leaveOut(vip, lb.NotSteered, "no backend is in its Subnet "+subnet.Name)
	}
	if outside > 0 {
		r.out.Problems.Addf(lb.NotSteered, "ingress IP %s does not use the backends that are outside its Subnet %s", vip.IP, subnet.Name)
	}
	if r.steered == nil {
		r.steered = map[string]*cluster.Subnet{}
	}
	r.steered[subnet.Name] = subnet
	f.Locality = lb.Steered
	f.Steering = &lb.Steering{Subnet: subnet.Name, Restricted: restricted, Sources: sources, PodSources: sources}
	if restricted && len(sources) == 0 {
		f.Steering.PodSources = s.RangesOfFamily(vip.IP)
	}
	f.Steering.Electable = slices.Sorted(maps.Keys(r.candidates()))
	if statuses := r.Index.AnnouncementsOf(s.Key()); subnet.Marker && len(statuses) == 1 {
		f.Steering.Announcer = statuses[0].Node
	}
	if restricted || f.Steering.Announcer != "" {
		f.Steering.OtherSwitches = r.switchesBeside(subnet.Name)
	}
	return f, true
}

// switchesBeside returns, sorted, the other switches of the owner's VPC that balance.
func (r *resolution) switchesBeside(subnet string) []string {
	var others []string
	for name, vpc := range r.Index.Switches() {
		if vpc == r.out.VPC && name != subnet {
			others = append(others, name)
		}
	}
	slices.Sort(others)
	return others
}

// leaveOut records why an IP is not served, as a Problem too if it has a reason. It returns false.
func (r *resolution) leaveOut(vip cluster.VIP, reason lb.Reason, why string) bool {
	why = fmt.Sprintf("%s %s is not balanced by %s: %s", vip.Origin, vip.IP, cmp.Or(r.host, "OVN"), why)
	r.out.LeftOut = append(r.out.LeftOut, lb.LeftOut{IP: vip.IP, Why: why})
	if reason != "" {
		r.out.Problems.Addf(reason, "%s", why)
	}
	return false
}

// servedBy names the node or pod that owns a Service's ingress IP by design and serves it itself, or returns "".
func (r *resolution) servedBy(s *cluster.Service, vip cluster.VIP) string {
	if vip.Origin != lb.IngressIP {
		return ""
	}
	// k3s gives a Service the nodes' addresses.
	if node := r.Index.NodeAt(vip.IP); node != "" {
		return "an address of node " + node + ", whose host serves it"
	}
	for _, p := range r.Index.PortsAt(vip.IP) {
		if p.Namespace == s.Namespace && cluster.IsGeneratedFrom(p.Pod, "lb-svc-"+s.Name+"-") {
			return "the address of the pod " + p.Pod + ", which forwards to the cluster IP"
		}
	}
	return ""
}

// takenFrom names what would lose its traffic if an ingress or external IP were balanced, or returns "".
func (r *resolution) takenFrom(vip cluster.VIP) string {
	if node := r.Index.NodeAt(vip.IP); node != "" {
		return "an address of node " + node
	}
	for _, p := range r.Index.PortsAt(vip.IP) {
		if p.Subnet == r.Index.Options().NodeSwitch || r.vpcOf(p) == r.out.VPC {
			return "the address of port " + p.Name
		}
	}
	if s := r.Index.ClusterIPOwner(vip.IP); s != nil {
		return "the cluster IP of " + s.Owner().String()
	}
	if vip.Origin != lb.ExternalIP {
		return r.gatewayAt(r.out.VPC, vip.IP)
	}
	// Anyone who can write a Service chooses its external IPs, so they may not
	// be where a pod or a cluster IP could come later.
	if subnets := r.Index.SubnetsAt(vip.IP); len(subnets) > 0 && !r.hostMayServe(subnets, vip.IP) {
		return "inside the Subnet " + subnets[0].Name
	}
	if r.inServiceRange(vip.IP) {
		return "inside the Service range"
	}
	if r.isAPIServer(vip.IP) {
		return "an address of the API server"
	}
	return ""
}

func (v view) inServiceRange(ip netip.Addr) bool {
	for r := range cluster.All[*cluster.ServiceRange](v.Index) {
		if lb.Contains(r.Ranges, ip) {
			return true
		}
	}
	return lb.Contains(v.Index.Options().ServiceRanges, ip)
}

// isAPIServer covers control planes that are not Nodes of the cluster.
func (v view) isAPIServer(ip netip.Addr) bool {
	for _, slice := range v.Index.SlicesOf(cluster.APIServerService()).Slices {
		_, found := slices.BinarySearchFunc(slice.Endpoints, ip, func(endpoint cluster.Endpoint, ip netip.Addr) int { return endpoint.IP.Compare(ip) })
		if found {
			return true
		}
	}
	return ip == v.Index.Options().APIServer
}

// underlayAt returns the underlay Subnet that holds ip, or nil. Of several it
// takes the one with the most backends, then one in the owner's VPC.
func (r *resolution) underlayAt(ip netip.Addr) *cluster.Subnet {
	var best *cluster.Subnet
	bestScore := -1
	for _, s := range cluster.UnderlaysFor(r.Index, ip) {
		if s.Vlan == "" || !s.HasSwitch {
			continue
		}
		inside, _ := r.countIn(s, ip)
		score := 2 * inside
		if r.Index.VPCOf(s) == r.out.VPC {
			score++
		}
		if score > bestScore {
			best, bestScore = s, score
		}
	}
	return best
}

// countIn counts the backends of vip's family inside and outside a Subnet.
func (r *resolution) countIn(subnet *cluster.Subnet, vip netip.Addr) (inside, outside int) {
	for i := range r.backends {
		switch b := &r.backends[i]; {
		case b.IP.Is4() != vip.Is4():
		case b.inSubnet(subnet):
			inside++
		default:
			outside++
		}
	}
	return inside, outside
}
