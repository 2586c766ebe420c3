package cluster

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// indexes find objects by something other than their names.
type indexes struct {
	slicesOf    map[Name]*SliceSet
	slicesAt    multimap[netip.Addr, *Slice]
	rulesAt     multimap[netip.Addr, *Rule]
	portsAt     multimap[netip.Addr, *SwitchPort]
	vipsAt      multimap[netip.Addr, *Vip]
	nodesAt     multimap[netip.Addr, *Node]
	clusterIPs  multimap[netip.Addr, *Service]
	claimantsAt multimap[netip.Addr, lb.Owner]
	// packedOf takes the place of slicesOf and slicesAt under Options.SteeringOnly.
	packedOf multimap[Name, *packedSlice]
	// acceptedAt finds rules' generated Services by VIP. A refused rule keeps those VIPs, whatever its spec says.
	acceptedAt multimap[netip.Addr, *Service]
	// listsAt finds rules' generated Endpoints by backend IP. A refused rule takes its backends from them.
	listsAt       multimap[netip.Addr, *RuleEndpoints]
	claimsOn      multimap[lb.Address, Claim]
	announcements multimap[Name, *Announcement]
	ruleServices  multimap[lb.Owner, *Service]
	// portsOf and slicesWith are by workload, and are kept only under Options.SecondaryNetwork.
	portsOf    multimap[Name, *SwitchPort]
	slicesWith multimap[Name, storedSlice]
	subnetsIn  multimap[netip.Prefix, *Subnet]

	// These are computed on demand, and reset to nil when the objects behind them change.
	nodeList []lb.Node
	topology *lb.Topology
	// prefixLengths are those of the keys of subnetsIn.
	prefixLengths []int
}

// index adds an object to the indexes, or takes it out.
func (c *State) index(o Object, present bool) {
	switch o := o.(type) {
	case Claimant:
		c.indexClaimant(o, present)
	case *Slice:
		c.indexSlice(o, present)
		c.indexWorkloads(o, present)
	case *packedSlice:
		c.packedOf.setSorted(o.ServiceName(), o, present, byName)
		c.indexWorkloads(o, present)
	case *SwitchPort:
		for _, ip := range o.IPs {
			c.portsAt.setSorted(ip, o, present, byName)
		}
		if c.options.SecondaryNetwork && o.Pod != "" {
			c.portsOf.setSorted(o.Workload(), o, present, byName)
		}
	case *Vip:
		for _, ip := range o.IPs {
			c.vipsAt.setSorted(ip, o, present, byName)
		}
	case *EIP:
		for _, ip := range o.IPs {
			c.eipsAt.set(ip, o, present)
		}
	case *DNAT:
		c.dnatsOfEIP.setSorted(o.EIP, o, present, byName)
	case *Node:
		c.nodeList, c.topology = nil, nil
		for _, ip := range o.IPs {
			c.nodesAt.setSorted(ip, o, present, byName)
		}
	case *Subnet:
		c.prefixLengths = nil
		for _, prefix := range o.Ranges {
			c.subnetsIn.setSorted(prefix.Masked(), o, present, byName)
		}
	case *RuleEndpoints:
		for _, ip := range o.IPs {
			c.listsAt.set(ip, o, present)
		}
	case *Announcement:
		c.announcements.set(o.Service, o, present)
	}
}

func byName[T Object](a, b T) int { return cmp.Compare(a.Key().Name, b.Key().Name) }

func (c *State) indexClaimant(o Claimant, present bool) {
	request := o.Request()
	for address, origin := range request.Addresses() {
		c.claimsOn.setSorted(address, Claim{Claimant: o, Origin: origin}, present, Claim.Compare)
	}
	for _, vip := range request.VIPs {
		if vip.Origin == lb.ClusterIP {
			c.clusterIPs.set(vip.IP, request.Service, present)
		} else {
			c.claimantsAt.set(vip.IP, request.Owner, present)
		}
	}
	if request.Rule != nil {
		for _, ip := range request.Rule.Endpoints {
			c.rulesAt.set(ip, request.Rule, present)
		}
		if request.Rule.Gateway != nil {
			c.indexRouterRule(request.Rule, present)
		}
	}
	if rule, named := lb.RuleBehind(request.Name); named && request.Service != nil {
		c.ruleServices.set(rule, request.Service, present)
		ips, _ := ParseVIPs(request.Service.ForRule.Object.Annotations[rule.Kind.Info().VIPAnnotation]) // What does not parse names no VIP.
		for _, ip := range ips {
			c.acceptedAt.set(ip, request.Service, present)
		}
		if rule.Kind == lb.RouterRule {
			c.servicesOfEIP.set(request.Service.ForRule.Object.Annotations[apis.AnnotationEIP], request.Service, present)
		}
	}
}

func (c *State) indexSlice(s *Slice, present bool) {
	service := s.ServiceName()
	set := c.slicesOf[service]
	if set == nil {
		set = &SliceSet{}
		c.slicesOf[service] = set
	}
	// Duplicates across slices are ranked by slice name.
	set.Slices = setSorted(set.Slices, s, present, byName)
	if present {
		set.Size = set.Size.Plus(s.Size())
	} else {
		set.Size = set.Size.Minus(s.Size())
	}
	if len(set.Slices) == 0 {
		delete(c.slicesOf, service)
	}
	for _, e := range s.Endpoints {
		c.slicesAt.set(e.IP, s, present)
	}
}

func (c *State) indexWorkloads(s storedSlice, present bool) {
	if !c.options.SecondaryNetwork {
		return
	}
	for _, e := range s.unpack().Endpoints {
		if e.Pod != "" {
			c.slicesWith.set(WorkloadOf(s.Key().Namespace, e.Pod), s, present)
		}
	}
}

// ClaimsOn returns the claims to an address, the strongest first.
func (c *State) ClaimsOn(address lb.Address) []Claim { return c.claimsOn[address] }

// ClusterIPOwner returns the Service that has a cluster IP, or nil.
func (c *State) ClusterIPOwner(ip netip.Addr) *Service {
	if len(c.clusterIPs[ip]) == 0 {
		return nil
	}
	return slices.MinFunc(c.clusterIPs[ip], func(a, b *Service) int { return a.Owner().Compare(b.Owner()) })
}

// SlicesOf returns a Service's EndpointSlices.
func (c *State) SlicesOf(service Name) SliceSet {
	if set := c.slicesOf[service]; set != nil {
		return *set
	}
	var unpacked []*Slice
	for _, packed := range c.packedOf[service] {
		unpacked = append(unpacked, packed.unpack())
	}
	return NewSliceSet(unpacked...)
}

// ServicesOf returns the Services, in any namespace, that are named as a rule's would be.
func (c *State) ServicesOf(rule lb.Owner) []*Service { return c.ruleServices[rule] }

// AnnouncementsOf returns MetalLB's records of the nodes that announce a Service.
func (c *State) AnnouncementsOf(service Name) []*Announcement {
	return c.announcements[service]
}

// PortsAt returns the ports, of any VPC, that have an address, sorted by name.
func (c *State) PortsAt(ip netip.Addr) []*SwitchPort { return c.portsAt[ip] }

// VipsAt returns the Vips, of any VPC, that have an address, sorted by name.
func (c *State) VipsAt(ip netip.Addr) []*Vip { return c.vipsAt[ip] }

// PortsOf returns the ports of a pod or VM, sorted by name.
func (c *State) PortsOf(workload Name) []*SwitchPort { return c.portsOf[workload] }

// NodeAt returns the name of the node that has an address, or "".
func (c *State) NodeAt(ip netip.Addr) string {
	if len(c.nodesAt[ip]) == 0 {
		return ""
	}
	return c.nodesAt[ip][0].Name
}

// Nodes returns the nodes, sorted by name. The caller must not change the result.
func (c *State) Nodes() []lb.Node {
	if c.nodeList == nil {
		c.nodeList = []lb.Node{}
		for n := range All[*Node](c) {
			c.nodeList = append(c.nodeList, n.Node)
		}
		slices.SortFunc(c.nodeList, func(a, b lb.Node) int { return cmp.Compare(a.Name, b.Name) })
	}
	return c.nodeList
}

// Topology returns the nodes that have a chassis, and the registered chassis that are no node.
func (c *State) Topology() *lb.Topology {
	if c.topology == nil {
		c.topology = lb.NewTopology(c.Nodes(), c.registered...)
	}
	return c.topology
}

// SetChassis replaces the registered chassis, which are sorted. impact may be nil.
func (c *State) SetChassis(registered []lb.Registration, impact *Impact) {
	if slices.Equal(c.registered, registered) {
		return
	}
	before, after := c.Topology(), lb.NewTopology(c.Nodes(), registered...)
	c.registered = registered
	if slices.Equal(before.All, after.All) {
		return
	}
	c.topology = after
	if impact != nil {
		impact.NodesChanged = true
	}
}

// SubnetsAt returns the Subnets whose ranges hold ip, sorted by name. The caller must not change the result.
func (c *State) SubnetsAt(ip netip.Addr) []*Subnet {
	if c.prefixLengths == nil {
		for prefix := range c.subnetsIn {
			c.prefixLengths = setSorted(c.prefixLengths, prefix.Bits(), true, cmp.Compare)
		}
	}
	var found []*Subnet
	for _, bits := range c.prefixLengths {
		prefix, err := ip.Prefix(bits)
		if err != nil {
			break // The remaining lengths are IPv6's.
		}
		switch subnets := c.subnetsIn[prefix]; {
		case len(found) == 0:
			found = subnets
		case len(subnets) > 0:
			found = slices.Concat(found, subnets)
			slices.SortFunc(found, byName)
			found = slices.Compact(found)
		}
	}
	return found
}

// VPCOf returns the VPC of a Subnet, or "" if the Subnet is refused.
func (c *State) VPCOf(s *Subnet) string {
	if s.Refusal != "" {
		return ""
	}
	return cmp.Or(s.VPC, c.options.DefaultVPC)
}

// Switches returns the VPC of each logical switch that should balance. It is
// empty for the switch of a refused Subnet, which keeps what it has.
func (c *State) Switches() map[string]string {
	vpcs := map[string]string{}
	for s := range All[*Subnet](c) {
		if s.HasSwitch && !s.OptedOut && s.Name != c.options.NodeSwitch {
			vpcs[s.Name] = c.VPCOf(s)
		}
	}
	return vpcs
}
