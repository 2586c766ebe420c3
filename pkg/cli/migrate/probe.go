package migrate

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/integration"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// MaxProbes bounds the probes of each kind: from outside, to rules, and to Services. Each costs two commands in a pod, after every step.
const MaxProbes = 25

// Probe is a TCP connection to a VIP, which a migration tries before it starts and after each step.
type Probe struct {
	Owner   lb.Owner
	Address lb.Address
	// Client is the logical port that it comes from, or empty for a host outside the cluster.
	Client string
}

func (p Probe) String() string {
	return p.Owner.String() + " " + p.Address.String() + ", from " + cmp.Or(p.Client, "outside")
}

// Entry is where a Probe's first packet is put, and with which addresses.
type Entry struct {
	Node string
	// Vlan is set if the packet comes in through that underlay's uplink.
	Vlan   string
	Source netip.Addr
	// To is zero for the MAC of the node's own provider bridge.
	From, To lb.MAC
}

// outsideMAC is a locally administered MAC. No answer goes to it, since a backend looks up the MAC of the packet's source IP.
var outsideMAC = lb.MAC{0x02, 0x6f, 0x76, 0x6e, 0x6c, 0x62}

// Probes chooses a TCP port of each VIP that has a backend, and a client for it. Past
// MaxProbes of a kind it takes a sample. total is the number that it chose from.
func (s *State) Probes() (probes []Probe, total int) {
	var outside, rules, services []Probe
	vpcs := map[lb.Owner]string{}
	for i := range s.Balancers {
		b := &s.Balancers[i]
		vpcs[b.Owner] = b.VPC
		request, _ := cluster.RequestOf(s.Cluster, b.Owner)
		seen := map[netip.Addr]bool{}
		for address, origin := range request.Addresses() {
			if address.Protocol != lb.TCP || seen[address.Addr()] || len(readyBackends(s.Cluster, &request, address)) == 0 {
				continue
			}
			seen[address.Addr()] = true
			probe := Probe{Owner: b.Owner, Address: address}
			// ovnlb is meant to shut out a source that a Service does not list.
			if b.OnRouter || origin == lb.IngressIP && !request.Service.HasSourceRanges {
				outside = append(outside, probe)
			}
			switch origin {
			case lb.RuleVIP:
				rules = append(rules, probe)
			case lb.ClusterIP:
				services = append(services, probe)
			default:
			}
		}
	}
	probes = sample(outside)
	for _, probe := range slices.Concat(sample(rules), sample(services)) {
		probe.Client = s.clientFor(probe, vpcs[probe.Owner])
		if probe.Client != "" {
			probes = append(probes, probe)
		}
	}
	return probes, len(outside) + len(rules) + len(services)
}

// sample spreads its choice over the list, and so over the namespaces.
func sample(all []Probe) []Probe {
	chosen := make([]Probe, min(len(all), MaxProbes))
	for i := range chosen {
		chosen[i] = all[i*len(all)/len(chosen)]
	}
	return chosen
}

// clientFor returns the port of a pod that both balancers should serve, or "". It prefers one that is no
// backend, and then one of the backends' namespace, since a NetworkPolicy is most likely to admit those.
func (s *State) clientFor(probe Probe, vpc string) string {
	request, _ := cluster.RequestOf(s.Cluster, probe.Owner)
	namespace := request.Namespace
	if request.Rule != nil {
		namespace = request.Rule.BackendNamespace
	}
	isBackend, hasBackend := map[netip.Addr]bool{}, map[string]bool{}
	for backend := range readyBackends(s.Cluster, &request, probe.Address) {
		isBackend[backend.Addr()] = true
		for _, port := range s.Cluster.PortsAt(backend.Addr()) {
			hasBackend[port.Node] = true
		}
	}
	localOnly := request.Service != nil && request.Service.InternalLocal
	switches, optingOut := s.Cluster.Switches(), OptOutsToAnnotate(s)
	best, bestScore := "", -1
	for port := range cluster.All[*cluster.SwitchPort](s.Cluster) {
		source := sameFamily(port.IPs, probe.Address.Addr())
		balanced := switches[port.Subnet] == vpc && !slices.Contains(optingOut, port.Subnet)
		if !balanced || !source.IsValid() || port.Node == "" || localOnly && !hasBackend[port.Node] {
			continue
		}
		score := 0
		for _, better := range []bool{s.ChassisOf(port.Name) != "", !isBackend[source], port.Namespace == namespace} {
			score *= 2
			if better {
				score++
			}
		}
		if score > bestScore || score == bestScore && port.Name < best {
			best, bestScore = port.Name, score
		}
	}
	return best
}

func sameFamily(ips []netip.Addr, like netip.Addr) netip.Addr {
	for _, ip := range ips {
		if ip.Is4() == like.Is4() {
			return ip
		}
	}
	return netip.Addr{}
}

// EntryOf places a Probe in the cluster as it is now. It returns false for one whose silence would
// not be the migration's doing, since its owner, its client, its announcer or its last backend has gone.
func (s *State) EntryOf(probe Probe) (Entry, bool) {
	request, exists := cluster.RequestOf(s.Cluster, probe.Owner)
	if !exists || !slices.ContainsFunc(request.VIPs, func(vip cluster.VIP) bool { return vip.IP == probe.Address.Addr() }) {
		return Entry{}, false
	}
	// Kube-OVN can delete a rule's Service, and that is a fault of the migration.
	lostService := request.Rule != nil && cluster.ServiceOf(s.Cluster, request.Rule) == nil
	if !lostService && len(readyBackends(s.Cluster, &request, probe.Address)) == 0 {
		return Entry{}, false
	}
	var entry Entry
	if probe.Client != "" {
		entry = s.entryOfPod(probe)
	} else {
		entry = s.entryFromOutside(probe, &request)
	}
	return entry, entry.Node != "" && entry.Source.IsValid()
}

func (s *State) entryOfPod(probe Probe) Entry {
	port := cluster.Get[*cluster.SwitchPort](s.Cluster, cluster.Name{Name: probe.Client})
	if port == nil || s.subnet(port.Subnet) == nil {
		return Entry{}
	}
	router := s.RouterMAC(s.Cluster.VPCOf(s.subnet(port.Subnet)), port.Subnet)
	return Entry{Node: port.Node, Source: sameFamily(port.IPs, probe.Address.Addr()), From: port.MAC, To: cmp.Or(router, integration.PlaceholderMAC)}
}

// entryFromOutside speaks for the underlay's physical gateway, which is the one outside host that is sure to exist.
func (s *State) entryFromOutside(probe Probe, request *cluster.Request) Entry {
	entry := Entry{From: outsideMAC}
	var subnet *cluster.Subnet
	if rule := request.Rule; rule != nil {
		subnet = s.subnet(rule.Gateway.Subnet)
		chassis, _ := s.Cluster.Topology().WithID(s.ChassisOf(ovn.GatewayPortPrefix + rule.RouterPort()))
		entry.Node, entry.To = chassis.Name, s.RouterMAC(rule.Annotations[apis.AnnotationRouter], rule.Gateway.Subnet)
	} else {
		entry.Node = s.announcerOf(request.Key())
		for _, around := range cluster.UnderlaysFor(s.Cluster, probe.Address.Addr()) {
			if around.Vlan != "" {
				subnet = around
			}
		}
	}
	if subnet == nil || subnet.Vlan == "" || subnet.LogicalGateway {
		return Entry{}
	}
	entry.Vlan, entry.Source = subnet.Vlan, sameFamily(subnet.Gateways, probe.Address.Addr())
	return entry
}

// announcerOf returns a node that announces a Service's ingress IPs, or "".
func (s *State) announcerOf(service cluster.Name) string {
	var nodes []string
	for _, announcement := range s.Cluster.AnnouncementsOf(service) {
		nodes = append(nodes, announcement.Node)
	}
	if s.Speakers != nil {
		nodes = append(nodes, s.Speakers.Nodes[service]...)
	}
	return cmp.Or(nodes...)
}
