package healthcheck

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/program/config"
)

const ownPort, otherPort = 5, 6

// rig is a Prober with one check under the default timing, and the backend of that check.
type rig struct {
	*Prober
	check lb.Check
	now   time.Time
	// response is sent in these pieces. With none, the backend takes the request and hangs.
	response []string
	// port is the interface that the backend answers on, or zero if it is silent.
	port     int
	queue    [][]byte
	verdicts int
}

func (*rig) Probed(Result)      {}
func (r *rig) VerdictsChanged() { r.verdicts++ }
func (*rig) FlowsChanged()      {}

func newRig(kind lb.ProbeKind, from lb.CheckResult) *rig {
	r := &rig{now: time.Unix(1e9, 0), port: ownPort, response: []string{"HTTP/1.1 200 OK\r\n\r\n"}}
	r.check = lb.Check{Port: "web", Backend: netip.MustParseAddrPort("192.0.2.7:80"), Source: netip.MustParseAddr("192.0.2.1")}
	r.check.Probe = lb.Probe{Kind: kind, HTTP: lb.HTTPGet{Path: "/", Statuses: lb.DefaultStatuses()}}
	r.check.Timing = config.DefaultController(func(string) string { return "" }).ClusterOptions().CheckTiming
	other := r.check
	other.Port = "other"
	r.Prober = New(r)
	r.SetChecks(map[lb.Check]lb.Health{r.check: {Result: from}, other: {Result: lb.Failed}}, r.now)
	r.SetPorts(map[string]int{"web": ownPort, "other": otherPort})
	r.SetInstalled(r.Flows())
	return r
}

func (r *rig) answer(inner ...gopacket.SerializableLayer) {
	r.queue = append(r.queue, slices.Clone((&encoder{gopacket.NewSerializeBuffer()}).frame(sourceMAC, layers.EthernetTypeARP, inner...)))
}

func (r *rig) answerTCP(to *layers.TCP, header layers.TCP, data string) {
	reverse := lb.Check{Source: r.check.Backend.Addr(), Backend: netip.AddrPortFrom(r.check.Source, uint16(to.SrcPort))}
	r.queue = append(r.queue, slices.Clone((&encoder{gopacket.NewSerializeBuffer()}).segment(&reverse, uint16(to.DstPort), header, data)))
}

func arp(operation uint16, from, about netip.Addr) *layers.ARP {
	return &layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: operation,
		SourceHwAddress: sourceMAC[:], SourceProtAddress: from.AsSlice(), DstHwAddress: sourceMAC[:], DstProtAddress: about.AsSlice(),
	}
}

// Frame plays the backend.
func (r *rig) Frame(port int, frame []byte) {
	if port != ownPort || r.port == 0 {
		return
	}
	packet := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default)
	switch in, _ := packet.Layer(layers.LayerTypeTCP).(*layers.TCP); {
	case packet.Layer(layers.LayerTypeARP) != nil:
		r.answer(arp(layers.ARPReply, r.check.Backend.Addr(), linkLocal4))
	case in != nil && in.SYN:
		r.answerTCP(in, layers.TCP{SYN: true, ACK: true, Seq: 99, Ack: in.Seq + 1}, "")
	case in != nil && len(in.Payload) > 0:
		sequence := in.Ack
		for _, piece := range r.response {
			r.answerTCP(in, layers.TCP{ACK: true, Seq: sequence, Ack: in.Seq + uint32(len(in.Payload))}, piece)
			sequence += uint32(len(piece))
		}
	}
}

func (r *rig) run(length time.Duration) {
	for end := r.now.Add(length); r.now.Before(end); r.now = r.now.Add(TickInterval) {
		r.Tick(r.now, r)
		for ; len(r.queue) > 0; r.queue = r.queue[1:] {
			r.Receive(r.now, r.port, r.queue[0], r)
		}
	}
}

func (r *rig) expect(t *testing.T, result lb.CheckResult, reason string) {
	t.Helper()
	if got := r.Verdicts()[r.check]; got.Result != result || !strings.Contains(got.Reason, reason) {
		t.Errorf("the backend is %v, want %s (%s)", got, result, reason)
	}
}

func TestByDefaultASilentBackendIsOutAndBackWithinNineSeconds(t *testing.T) {
	// That leaves a second for the verdict to reach the rows.
	for _, kind := range []lb.ProbeKind{lb.ProbeTCP, lb.ProbeUDP, lb.ProbeHTTP} {
		for phase := TickInterval; phase <= 2*time.Second; phase += TickInterval {
			r := newRig(kind, lb.Passing)
			r.run(4*time.Second + phase)
			r.port = 0
			r.run(9 * time.Second)
			r.expect(t, lb.Failed, "timeout")
			r.port = ownPort
			r.run(9 * time.Second)
			r.expect(t, lb.Passing, "")
			if r.verdicts != 2 {
				t.Errorf("%d changes of verdict were told", r.verdicts)
			}
		}
	}
}

func TestHTTPResponses(t *testing.T) {
	for _, c := range []struct {
		response []string
		result   lb.CheckResult
		reason   string
	}{
		{[]string{"HTTP/1.0 302 Found\r\n"}, lb.Passing, "HTTP 302"},
		{[]string{"HT", "TP/1.1 20", "4\r\n"}, lb.Passing, "HTTP 204"},
		{[]string{"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n", "\r\nHTTP/1.1 200 OK"}, lb.Passing, "HTTP 200"},
		{[]string{"HTTP/1.1 503 Busy\r\n"}, lb.Failed, "HTTP 503"},
		{[]string{"HTTP/1.1 2000 OK\r\n"}, lb.Failed, "not HTTP"},
		{[]string{"SSH-2.0-OpenSSH_9.2\r\n"}, lb.Failed, "not HTTP"},
		{slices.Repeat([]string{strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", 20)}, 5), lb.Failed, "first 1024 bytes"},
		{nil, lb.Failed, "timeout"},
	} {
		r := newRig(lb.ProbeHTTP, lb.Pending)
		r.response = c.response
		r.run(9 * time.Second)
		r.expect(t, c.result, c.reason)
	}
}

func TestAnswersOnAnotherInterfaceCountForNothing(t *testing.T) {
	for _, kind := range []lb.ProbeKind{lb.ProbeTCP, lb.ProbeUDP} {
		r := newRig(kind, lb.Pending)
		r.port = otherPort
		r.run(9 * time.Second)
		r.expect(t, lb.Failed, "timeout")
	}
}

func TestAVerdictOutlastsTheLossOfTheFlowsOnlyForTheGrace(t *testing.T) {
	for _, verdict := range []lb.CheckResult{lb.Passing, lb.Failed} {
		r := newRig(lb.ProbeTCP, verdict)
		r.port = 0
		r.run(time.Second)
		r.SetInstalled(nil)
		r.run(Grace - 3*time.Second)
		r.expect(t, verdict, "")
		r.run(8 * time.Second)
		r.expect(t, lb.Unchecked, "cannot use the integration bridge")
	}
}

func TestABackendThatCannotFindItsGatewayHasNotFailed(t *testing.T) {
	r := newRig(lb.ProbeTCP, lb.Passing)
	r.port = 0
	for range Grace/time.Second + 6 {
		r.answer(arp(layers.ARPRequest, r.check.Backend.Addr(), r.check.Source))
		r.Receive(r.now, ownPort, r.queue[0], r)
		r.queue = nil
		r.run(time.Second)
	}
	r.expect(t, lb.Unchecked, "gateway does not answer")
	if r.verdicts != 1 {
		t.Errorf("its verdict changed %d times", r.verdicts)
	}
}

func TestAFloodCostsOnlyItsSenderItsFlows(t *testing.T) {
	r := newRig(lb.ProbeTCP, lb.Passing)
	for range 1000 {
		r.Receive(r.now, otherPort, []byte("noise"), r)
	}
	if got, want := r.Flows(), flowsOf(r.check, ownPort); len(got) != len(want) || !r.isInstalled(want) {
		t.Errorf("the flows are %v, want %v", got, want)
	}
	r.run(floodPenalty + time.Second)
	r.expect(t, lb.Passing, "")
	if len(r.Flows()) != 2*len(flowsOf(r.check, ownPort)) {
		t.Errorf("after the penalty the flows are %v", r.Flows())
	}
}

func TestAResumedVMIsNotTakenForAFlood(t *testing.T) {
	r := newRig(lb.ProbeTCP, lb.Passing)
	r.port = 0
	r.run(10 * time.Minute)
	r.port = ownPort
	for range 10 * time.Minute / r.check.Period {
		r.Receive(r.now, ownPort, []byte("a late answer"), r)
	}
	r.run(10 * time.Second)
	r.expect(t, lb.Passing, "connected")
}

func TestFloodsKeepNoDeadBackendIn(t *testing.T) {
	r := newRig(lb.ProbeTCP, lb.Passing)
	r.port = 0
	for range 2 * Grace / time.Second {
		for range 200 {
			r.Receive(r.now, otherPort, []byte("noise"), r)
		}
		r.run(time.Second)
	}
	r.expect(t, lb.Failed, "timeout")
}

func TestSilenceCountsOnlyWhileLoopbackFramesReturn(t *testing.T) {
	for name, c := range map[string]struct {
		returns func(serial uint32) bool
		want    lb.CheckResult
		reason  string
	}{
		"all":         {func(uint32) bool { return true }, lb.Failed, "timeout"},
		"none":        {func(uint32) bool { return false }, lb.Passing, ""},
		"nine in ten": {func(serial uint32) bool { return serial%10 != 0 }, lb.Passing, ""},
		"after a gap": {func(serial uint32) bool { return serial > 100 }, lb.Failed, "timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(lb.ProbeTCP, lb.Passing)
			r.port = 0
			for range 2 * Grace / TickInterval {
				if serial := r.NextLoopback(); c.returns(serial) {
					r.LoopedBack(serial)
				}
				r.run(TickInterval)
			}
			r.expect(t, c.want, c.reason)
		})
	}
}

// FuzzAnswers sends any frame and any response from one backend. Neither may crash the daemon or change another's verdict.
func FuzzAnswers(f *testing.F) {
	seeds := newRig(lb.ProbeHTTP, lb.Pending)
	seeds.answerTCP(&layers.TCP{SrcPort: firstSourcePort + 1, DstPort: 80}, layers.TCP{RST: true, ACK: true}, "")
	seeds.answer(arp(layers.ARPReply, seeds.check.Backend.Addr(), seeds.check.Source))
	six := lb.Check{Backend: netip.MustParseAddrPort("[2001:db8::7]:80"), Source: netip.MustParseAddr("2001:db8::1")}
	for _, frame := range append(seeds.queue, slices.Clone(seeds.encoder.solicitation(&six)), seeds.encoder.datagram(&six, 80)) {
		f.Add(frame, "HTTP/1.1 100 \r\n\r\nHTTP/1.1 200 OK")
	}
	f.Fuzz(func(t *testing.T, frame []byte, response string) {
		for _, kind := range []lb.ProbeKind{lb.ProbeHTTP, lb.ProbeUDP} {
			r := newRig(kind, lb.Pending)
			r.response = []string{response[:min(len(response), 9000)]}
			for range 4 {
				r.queue = append(r.queue, frame)
				r.run(2 * time.Second)
			}
			for check, health := range r.Verdicts() {
				if check != r.check && health.Result != lb.Failed || len(health.Reason) > 80 {
					t.Errorf("%s is %v", check.Port, health)
				}
			}
		}
	})
}
