package explain

import (
	"errors"
	"net/netip"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

func TestHowFarAConnectionCame(t *testing.T) {
	const (
		reply    = "reply=(src=10.0.0.2,dst=10.0.0.1,sport=8080,dport=40000),zone=5"
		balanced = "tcp,orig=(src=10.0.0.1,dst=192.0.2.1,sport=40000,dport=80)," + reply + ",protoinfo=(state=SYN_SENT)"
		arrived  = "tcp,orig=(src=10.0.0.1,dst=10.0.0.2,sport=40000,dport=8080)," + reply
		another  = "tcp,orig=(src=10.0.0.2,dst=10.0.0.9,sport=40000,dport=443)," + reply + ",protoinfo=(state=ESTABLISHED)"
	)
	for _, c := range []struct {
		atClient, atBackend string
		udp                 bool
		err                 error
		came                string
		broken              bool
	}{
		{came: "is not seen to leave the client's pod", broken: true},
		{atClient: balanced, atBackend: another, came: "is sent by n1 to the backend 10.0.0.2:8080, and does not arrive there", broken: true},
		{atClient: balanced, udp: true, came: "does not arrive there", broken: true},
		{atClient: balanced, atBackend: arrived + ",protoinfo=(state=SYN_SENT)", came: "on n2, and no answer is seen", broken: true},
		{atClient: balanced, atBackend: arrived + ",protoinfo=(state=SYN_RECV)", came: "but the answer does not come back", broken: true},
		{atClient: balanced, atBackend: arrived, udp: true, came: "on n2, and no answer is seen"},
		{atClient: balanced, err: errors.New("no exec"), came: "conntrack could not be read (no exec)", broken: true},
		{atClient: balanced, err: errors.New("no exec"), udp: true, came: "conntrack could not be read (no exec)"},
	} {
		p := Probe{
			Address: lb.Address{AddrPort: netip.MustParseAddrPort("192.0.2.1:80")}, Request: probe.Request{UDP: c.udp}, complete: true,
			Results: []probe.Result{{Outcome: probe.Answered, SourcePort: 39999}, {Outcome: probe.TimedOut, SourcePort: 40000}},
			Zones: []*Zone{
				{Node: "n2", backend: netip.MustParseAddrPort("10.0.0.2:8080"), Entries: probe.ParseEntries(c.atBackend), Err: c.err},
				{Node: "n1", Entries: probe.ParseEntries(c.atClient)},
			},
		}
		var r Report
		p.Evaluate(&r, "a pod")
		g := NewWithT(t)
		g.Expect(r.Probes).To(ConsistOf(And(HaveField("Sent", 2), HaveField("Answered", 1), HaveField("Came", HaveSuffix(c.came)))))
		g.Expect(r.Broken != nil).To(Equal(c.broken), c.came)
		g.Expect(r.Gap(CheckProbe) == "").To(Equal(c.broken), c.came)
	}
}
