package healthcheck

import (
	"fmt"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
)

// ControllerID names the OpenFlow connection that gets the answers. It is "ov" in ASCII; ovn-controller's is zero.
const ControllerID = 0x6f76

// Probes come from sourcePorts ports from firstSourcePort on. No system takes those for its own connections, so
// the flows take nothing from the real gateway.
const (
	firstSourcePort = 288
	sourcePorts     = 16
)

// sourceMAC is locally administered, and is "ovnlb" in ASCII after that.
var sourceMAC = lb.MAC{0x02, 0x6f, 0x76, 0x6e, 0x6c, 0x62}

var (
	take = openflow.Actions(fmt.Sprintf("controller(id=%d)", ControllerID))
	// copyAndGoOn sends the frame into the same table again, with a mark in a register that OVN sets later.
	copyAndGoOn = take + ",load:0x1->NXM_NX_REG15[29],resubmit(,0)"
)

const notCopied = "reg15=0/0x20000000"

// flowsOf returns the flows that bring a check's answers from an interface to us, before OVN sees them.
func flowsOf(check lb.Check, port int) openflow.Table {
	match := func(fields ...string) openflow.Match {
		return openflow.NewMatch(append(fields, "priority=65006", fmt.Sprint("in_port=", port))...)
	}
	family, backend, source := "", "nw_src="+check.Backend.Addr().String(), openflow.Destination(check.Source)
	asking := []string{"arp", "arp_op=1", "arp_tpa=" + check.Source.String()}
	unreachable := []string{"icmp", "icmp_type=3"}
	if check.Source.Is6() {
		family, backend = "6", "ipv6_src="+check.Backend.Addr().String()
		asking = []string{"icmp6", "icmp_type=135", "icmp_code=0", "nd_target=" + check.Source.String()}
		unreachable = []string{"icmp6", "icmp_type=1"}
	}
	flows := openflow.Table{
		// A backend that keeps asking everyone for the gateway's MAC has nowhere to send its answers.
		match(append(asking, "dl_dst=01:00:00:00:00:00/01:00:00:00:00:00", notCopied)...): copyAndGoOn,
	}
	transport := "tcp"
	if check.Kind == lb.ProbeUDP {
		transport = "udp"
		// The error may be about a datagram of the real gateway's.
		flows[match(append(unreachable, backend, source, notCopied)...)] = copyAndGoOn
		flows[match("dl_dst="+sourceMAC.String())] = take
	}
	ours := fmt.Sprintf("tp_dst=%#x/%#x", firstSourcePort, 1<<16-sourcePorts)
	flows[match(transport+family, backend, source, fmt.Sprint("tp_src=", check.Backend.Port()), ours)] = take
	return flows
}
