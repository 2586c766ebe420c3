package ovn

import (
	"cmp"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// A canary row asks northd for one of its options, and the flows that northd writes
// for it show what it does with that option. Its addresses are loopback and discard
// ones, which no packet on a switch has.

// CanaryHint begins the UUID of every canary row. northd labels a row's flows with
// those digits, so the southbound server can pick them out for us.
const CanaryHint = "6f766e6c"

// The port of a canary's VIP identifies the feature that its flows test.
const (
	portPreferLocal = 1
	portMarker      = 2
	portDistributed = 3
	portBackend     = 9
)

// canaryBackends is more than one so that a node can fail without changing the detected Features.
const canaryBackends = 3

func canaryVIP(family Family) netip.Addr {
	if family == IPv6 {
		return netip.MustParseAddr("100::6f76:1")
	}
	return netip.MustParseAddr("127.111.118.1")
}

func (env Environment) canaries(vpc string, stored *Plan) []*Row {
	if env.Mode == lb.ModeTemplate {
		return nil
	}
	if !env.Features.Watched {
		// The canaries are kept during a southbound outage, so that the Features are known as soon as it ends.
		if env.Observations.State() == lb.SouthboundOff {
			return nil
		}
		return stored.Rows
	}
	ports := env.canaryPorts()
	if len(ports) == 0 {
		// Ports that are bound nowhere would make any northd seem to ignore the option.
		return nil
	}
	p := env.newPlanner(&lb.Balancer{Owner: ClusterOwner(), VPC: vpc}, &Plan{})
	for _, family := range []Family{IPv4, IPv6} {
		p.addCanary(ShapeLocal, netip.AddrPortFrom(canaryVIP(family), portPreferLocal), ports)
		if env.Features.NewChassis {
			p.addCanary(ShapeDistributed, netip.AddrPortFrom(canaryVIP(family), portDistributed), ports)
		}
	}
	marked := netip.AddrPortFrom(canaryVIP(IPv4), portMarker)
	p.addCanary(ShapeLocal, marked, ports).ExternalIDs[keyMarker+marked.String()] = ports[0]
	return p.finish().Rows
}

// canaryPorts returns the ports of a few nodes that are up.
func (env Environment) canaryPorts() []string {
	var ports []string
	for _, chassis := range env.Topology.All {
		if len(ports) < canaryBackends && env.isBoundOn(lb.JoinPort(chassis.Name), chassis.Name) {
			ports = append(ports, lb.JoinPort(chassis.Name))
		}
	}
	return ports
}

func (p *planner) addCanary(shape Shape, vip netip.AddrPort, ports []string) *Row {
	f := &frontend{Frontend: &lb.Frontend{Address: lb.Address{AddrPort: vip}}}
	row := p.row(f, shape)
	var backends []netip.AddrPort
	ip := vip.Addr()
	for _, port := range ports {
		ip = ip.Next()
		backends = append(backends, netip.AddrPortFrom(ip, portBackend))
		row.setMapping(ip, port+noSource)
	}
	row.VIPs[f.vip()] = join(backends)
	return row
}

// LogicalFlow is a southbound flow that northd wrote for a canary row.
type LogicalFlow struct {
	Match, Actions string
}

var (
	flowDestination = regexp.MustCompile(`^ct\.new && ip[46]\.dst == ([0-9a-f.:]+) && .*(?:dst|reg\d+\[[0-9.]+\]) == (\d+)(?: && is_chassis_resident|$)`)
	flowBackends    = regexp.MustCompile(`ct_lb_mark(_local)?\(backends=([^;)]*)`)
)

// Judge returns the Features that the canaries' flows show. A feature that has no flow, as while northd fills an
// emptied database, keeps the value that it has in f.
func (f Features) Judge(flows []LogicalFlow) Features {
	byVIP := map[netip.AddrPort][]LogicalFlow{}
	for _, flow := range flows {
		found := flowDestination.FindStringSubmatch(flow.Match)
		if found == nil {
			continue
		}
		ip, ipErr := netip.ParseAddr(found[1])
		port, portErr := strconv.ParseUint(found[2], 10, 16)
		if ipErr == nil && portErr == nil {
			vip := netip.AddrPortFrom(ip, uint16(port))
			byVIP[vip] = append(byVIP[vip], flow)
		}
	}
	judge := func(feature *Support, family Family, port uint16, one func(LogicalFlow, Family) Support) {
		found := Unproven
		for _, flow := range byVIP[netip.AddrPortFrom(canaryVIP(family), port)] {
			// Broken overrides all else. Supported overrides Ignored, which the row's ordinary flow always shows.
			if support := one(flow, family); support == Broken || found == Unproven || found == Ignored {
				found = support
			}
		}
		*feature = cmp.Or(found, *feature)
	}
	judge(&f.PreferLocal.IPv4, IPv4, portPreferLocal, judgePreferLocal)
	judge(&f.PreferLocal.IPv6, IPv6, portPreferLocal, judgePreferLocal)
	judge(&f.Marker, IPv4, portMarker, judgeMarker)
	judge(&f.Distributed.IPv4, IPv4, portDistributed, judgeDistributed)
	judge(&f.Distributed.IPv6, IPv6, portDistributed, judgeDistributed)
	if !f.NewChassis {
		f.Distributed = ByFamily{}
	}
	return f
}

func judgePreferLocal(flow LogicalFlow, family Family) Support {
	if !strings.Contains(flow.Match, "is_chassis_resident") {
		return Ignored
	}
	return judgeBackends(flow, family)
}

// judgeMarker looks for the flow with which all nodes but the marked one skip load balancing for the VIP.
func judgeMarker(flow LogicalFlow, _ Family) Support {
	if flow.Actions == "next;" {
		return Supported
	}
	return Ignored
}

func judgeDistributed(flow LogicalFlow, family Family) Support {
	if !strings.Contains(flow.Actions, "ct_lb_mark_local(") {
		return Ignored
	}
	return judgeBackends(flow, family)
}

// judgeBackends checks that a flow names the canary's backends, in a form that ovn-controller reads as those.
func judgeBackends(flow LogicalFlow, family Family) Support {
	found := flowBackends.FindStringSubmatch(flow.Actions)
	if found == nil {
		return Broken
	}
	for entry := range strings.SplitSeq(found[2], ",") {
		// A distributed row's backends each begin with a quoted port and a colon.
		if _, afterPort, named := strings.Cut(entry, `":`); named {
			entry = afterPort
		}
		backend, err := netip.ParseAddrPort(entry)
		if err != nil || backend.Port() != portBackend || familyOf(backend.Addr()) != family {
			return Broken
		}
	}
	return Supported
}
