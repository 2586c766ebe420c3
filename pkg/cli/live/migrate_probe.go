package live

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ovnlb/ovnlb/pkg/cli/migrate"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

// A migration's probe needs only ovs-vsctl and ovs-ofctl, which every image of Kube-OVN has. It puts a SYN on a bridge as if
// the client had sent it, and a flow that changes no packet's way counts the answer. No handshake ends, so no server sees it.

// Attempt is one try of a migration's probe.
type Attempt struct {
	migrate.Probe
	migrate.Entry
	// Sent stays false, with no error, if the node does not have the client's port.
	Sent, Answered bool
	Err            error

	bridge, inPort string
	tag            uint16
	// cookie is that of the flow which counts the answer.
	cookie uint64
}

const (
	// countingCookie spells "ovnlp". The daemon's flows have another, so it leaves these alone.
	countingCookie = 0x6f766e6c70000000
	countingFlows  = "cookie=0x6f766e6c70000000/0xffffffffff000000"
	// firstSourcePort is above those that Linux gives to a pod's own connections.
	firstSourcePort = 61000
	answerTimeout   = time.Second
)

// Probe makes attempts that all enter at one node, and stores what became of each.
func (f *Finder) Probe(ctx context.Context, node string, attempts []*Attempt) {
	interfaces, err := f.switchInterfaces(ctx, node)
	byBridge := map[string][]*Attempt{}
	for _, a := range attempts {
		a.Err = err
		if err == nil {
			a.Err = f.findInPort(ctx, a, interfaces)
		}
		if a.inPort != "" {
			byBridge[a.bridge] = append(byBridge[a.bridge], a)
		}
	}
	for bridge, here := range byBridge {
		err = f.probeOn(ctx, node, bridge, here)
		for _, a := range here {
			a.Err = cmp.Or(a.Err, err)
		}
	}
}

// switchInterface is a row of Open vSwitch's table Interface.
type switchInterface struct {
	name, kind, port, mac string
	// ids are the external_ids, each as key=value.
	ids []string
}

func (f *Finder) switchInterfaces(ctx context.Context, node string) ([]switchInterface, error) {
	out, err := f.RunOnNode(ctx, node, "ovs-vsctl", "--format=csv", "--data=bare", "--no-headings", "--columns=name,type,ofport,mac_in_use,external_ids", "find", "Interface", "ofport>0")
	if err != nil {
		return nil, err
	}
	reader := csv.NewReader(strings.NewReader(out))
	reader.FieldsPerRecord = 5
	records, err := reader.ReadAll()
	var interfaces []switchInterface
	for _, r := range records {
		interfaces = append(interfaces, switchInterface{r[0], r[1], r[2], r[3], strings.Fields(r[4])})
	}
	return interfaces, err
}

func (f *Finder) findInPort(ctx context.Context, a *Attempt, interfaces []switchInterface) error {
	if a.Client == "" {
		return f.findUplink(ctx, a, interfaces)
	}
	for _, i := range interfaces {
		if slices.Contains(i.ids, "iface-id="+a.Client) {
			a.bridge, a.inPort = "br-int", i.port
		}
	}
	return nil
}

func (f *Finder) findUplink(ctx context.Context, a *Attempt, interfaces []switchInterface) error {
	object, err := f.Dynamic.Resource(apis.KubeOVN.WithResource("vlans")).Get(ctx, a.Vlan, metav1.GetOptions{})
	if err != nil {
		return err
	}
	var written apis.Vlan
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &written)
	if err != nil {
		return err
	}
	vlan := cluster.Convert(&written).(*cluster.Vlan)
	a.tag = vlan.ID
	a.bridge, err = f.ProviderBridge(ctx, a.Node, vlan.Provider)
	if err != nil || a.bridge == "" {
		return err
	}
	members, err := f.RunOnNode(ctx, a.Node, "ovs-vsctl", "list-ifaces", a.bridge)
	for _, i := range interfaces {
		switch {
		case i.name == a.bridge && a.To == lb.MAC{}:
			a.To, _ = lb.ParseMAC(i.mac) // With no MAC, the probe gets no answer.
		case i.kind != "internal" && i.kind != "patch" && slices.Contains(strings.Fields(members), i.name):
			a.inPort = i.port
		}
	}
	return err
}

var countedFlow = regexp.MustCompile(`cookie=(0x[0-9a-f]+),.* n_packets=[1-9]`)

func (f *Finder) probeOn(ctx context.Context, node, bridge string, attempts []*Attempt) error {
	ofctl := func(ctx context.Context, command, argument string) (string, error) {
		return f.RunOnNode(ctx, node, "ovs-ofctl", "--no-names", "--protocols=OpenFlow15", "--", command, bridge, argument)
	}
	// The flows have a timeout too, but Kube-OVN's daemon drops that when it rewrites a provider bridge.
	defer ofctl(context.WithoutCancel(ctx), "del-flows", countingFlows) //nolint:errcheck // A flow that stays does no harm, and the next probe removes it.
	var group errgroup.Group
	group.SetLimit(4)
	firstPort, firstCookie := firstSourcePort+rand.N(4000), countingCookie+rand.N[uint64](1<<23)
	for i, a := range attempts {
		a.cookie = firstCookie + uint64(i)
		port := uint16(firstPort + i)
		group.Go(func() error {
			_, a.Err = ofctl(ctx, "add-flow", a.countingFlow(port))
			if a.Err == nil {
				syn := probe.Frame(a.From, a.To, a.tag, netip.AddrPortFrom(a.Source, port), a.Address)
				_, a.Err = ofctl(ctx, "packet-out", fmt.Sprintf("in_port=%s packet=%x actions=resubmit(,0)", a.inPort, syn))
			}
			a.Sent = a.Err == nil
			return nil
		})
	}
	_ = group.Wait() // Each attempt stores its own error.

	deadline := time.Now().Add(answerTimeout)
	return wait.PollUntilContextCancel(ctx, answerTimeout/5, true, func(ctx context.Context) (bool, error) {
		last := time.Now().After(deadline)
		dump, err := ofctl(ctx, "dump-flows", countingFlows)
		for _, found := range countedFlow.FindAllStringSubmatch(dump, -1) {
			for _, a := range attempts {
				a.Answered = a.Answered || found[1] == fmt.Sprintf("%#x", a.cookie)
			}
		}
		return last || !slices.ContainsFunc(attempts, func(a *Attempt) bool { return a.Sent && !a.Answered }), err
	})
}

// countingFlow matches the proof that an Attempt was answered.
func (a *Attempt) countingFlow(sourcePort uint16) string {
	protocol, field := "tcp", "nw"
	if a.Source.Is6() {
		protocol, field = "tcp6", "ipv6"
	}
	flow := fmt.Sprintf("cookie=%#x,hard_timeout=120,%s", a.cookie, protocol)
	if a.Client == "" {
		// This is the answer on its way out. The flow does what the bridge's default flow, just below it, does.
		return fmt.Sprintf("%s,priority=1,%s_src=%s,tp_src=%d,tp_dst=%d,tcp_flags=+syn+ack actions=NORMAL", flow, field, a.Address.Addr(), a.Address.Port(), sourcePort)
	}
	// The pod never sent the SYN, so it resets the connection once the answer has reached it. The reset enters
	// this table again, and so skips no stage. Register 15 holds the output port, which OVN sets later.
	return fmt.Sprintf("%s,priority=65000,in_port=%s,reg15=0/0x20000000,%s_dst=%s,tp_src=%d,tp_dst=%d,tcp_flags=+rst actions=load:1->NXM_NX_REG15[29],resubmit(,0)",
		flow, a.inPort, field, a.Address.Addr(), sourcePort, a.Address.Port())
}
