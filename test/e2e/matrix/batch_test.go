package matrix_test

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/e2e/matrix/pairs"
	"github.com/ovnlb/ovnlb/test/lab"
)

// batch is a pairs.Batch in the lab.
type batch struct {
	pairs.Batch
	net    *network
	trials []*trial
	teams  []*team
	skip   lab.ConntrackSkip
}

// step is a part of an event, after which every case is judged.
type step struct {
	name string
	take func()
}

func runBatch(net *network, cases pairs.Batch) {
	b := &batch{Batch: cases, net: net}
	if b.skips() && !l.NativeLocality {
		Skip("needs Kube-OVN's build of OVN (set OVN_BIN_DIR): no other northd skips conntrack")
	}
	By("setting up")
	b.setUp()
	probes := probesOf(b.trials)
	DeferCleanup(each[*probe], probes, (*probe).release)

	b.pinAndRefuse()
	stage := "before the event"
	b.awaitRows()
	settle(stage, probes)
	judge(stage, probes, func(p *probe) error { return p.firstPackets(1) })
	if steps := b.steps(); len(steps) > 0 {
		holdAll(stage, probes)
		for _, s := range steps {
			By(s.name)
			s.take()
			stage = "after " + s.name
			b.awaitRows()
			settle(stage, probes)
		}
		judge(stage, probes, func(p *probe) error { return p.firstPackets(freshPorts) })
	}

	var outcomes []outcome
	for _, t := range b.trials {
		outcomes = append(outcomes, outcome{t.String(), t.probes})
	}
	report(outcomes...)
}

// awaitRows waits until the rows have caught up with the backends, since a small sample can miss one that has yet to leave.
// It judges nothing: if the rows stay behind, the packets show it.
func (b *batch) awaitRows() {
	_ = lab.Poll(lab.Stretch(*patience), func() error {
		rows, err := l.Rows("")
		for _, t := range b.trials {
			if err == nil && !t.hasCaughtUp(rows) {
				err = fmt.Errorf("the rows of %s are behind", t)
			}
		}
		return err
	})
}

func (t *trial) hasCaughtUp(rows []lab.Row) bool {
	lists := ""
	for _, row := range rows {
		isOwn := strings.HasPrefix(row.Owner(), t.kind()+"/") && strings.HasSuffix(row.Owner(), "/"+t.name())
		if isOwn && row.Options["reject"] == "true" {
			lists += "," + strings.Join(slices.Collect(maps.Values(row.VIPs)), ",")
		}
	}
	return !slices.ContainsFunc(t.team.pods, func(pod *lab.Pod) bool {
		hasIPv4, hasIPv6 := strings.Contains(lists, ","+pod.IPs.V4().String()+":"), strings.Contains(lists, "["+pod.IPs.V6().String()+"]")
		return hasIPv4 != t.team.ready[pod] || hasIPv6 != t.team.ready[pod]
	})
}

func (b *batch) skips() bool {
	return b.Surroundings == pairs.SkippingSubnets || b.Surroundings == pairs.SkippingCIDRs
}

func (b *batch) with(settings ...pairs.Setting) []*trial {
	return slices.DeleteFunc(slices.Clone(b.trials), func(t *trial) bool { return !slices.Contains(settings, t.Setting) })
}

func (b *batch) setUp() {
	if b.Proxies && n1.Proxy == nil {
		l.Use(lab.ReplaceKubeProxy)
		Do(l.StartProxies(lab.ProgramOptions{}))
	}
	b.net.moveGateways(n2)
	b.net.addTeams(b.Cases)
	for _, c := range b.Cases {
		b.trials = append(b.trials, newTrial(b.net, c))
	}
	b.teams = teamsOf(b.trials)
	if b.Event == pairs.Rollout || b.Event == pairs.Migration {
		DeferCleanup(b.net.dropTeams, b.teams)
	}
	if b.Event == pairs.Rollout {
		addPods(b.teams, false)
	}
	late := teamsOf(b.with(pairs.Affinity, pairs.Refused))
	Do(each(late, func(t *team) error { return t.setReady(false, first) }))

	b.addPolicies()
	b.makePrivate()
	b.skipConntrack()
	for _, t := range b.trials {
		t.expose()
		t.addProbes()
	}
}

// pinAndRefuse has a backend join only after the clients have their pins and the bad edits are refused.
// A hash would then move the clients, and rows that stand still would miss the backend.
func (b *batch) pinAndRefuse() {
	settle("before a backend joined", probesOf(b.with(pairs.Affinity, pairs.Refused)))
	Do(each(b.with(pairs.Refused), func(t *trial) error {
		t.probes[0].note("after a bad edit", t.refuse())
		return nil
	}))
	Do(each(b.teams, func(t *team) error { return t.setReady(true, first, second) }))
}

// addPolicies lets each team under a policy be called by its cases' listed callers, and call its own pods.
func (b *batch) addPolicies() {
	guarded := b.with(pairs.Policy)
	for _, own := range teamsOf(guarded) {
		trials := slices.DeleteFunc(slices.Clone(guarded), func(t *trial) bool { return t.team != own })
		policy := lab.Policy{Name: fmt.Sprint("policy-", b.net.next()), Pods: own.pods, From: listed(trials...), To: own.addresses()}
		DeferCleanup(Must(l.AddPolicy(policy)))
	}
}

// makePrivate allows all backends too, since one case's private Subnet can hold another's clients.
func (b *batch) makePrivate() {
	if b.Surroundings != pairs.PrivateSubnets {
		return
	}
	allowed := distinct(append(listed(b.trials...), b.backendAddresses()...))
	for _, t := range b.teams {
		DeferCleanup(t.key.subnet.SetPublic)
		Do(t.key.subnet.SetPrivate(allowed))
	}
}

func (b *batch) skipConntrack() {
	if !b.skips() {
		return
	}
	b.skip = lab.ConntrackSkip{
		Subnets: b.Surroundings == pairs.SkippingSubnets,
		CIDRs:   slices.Concat(overlayRanges, hostPrefixes(b.backendAddresses())),
	}
	DeferCleanup(l.SkipConntrack, lab.ConntrackSkip{})
	Do(l.SkipConntrack(b.skip))
}

func (b *batch) backendAddresses() []netip.Addr {
	var addrs []netip.Addr
	for _, t := range b.teams {
		addrs = append(addrs, t.addresses()...)
	}
	return addrs
}

func (b *batch) steps() []step {
	onTeams := func(name string, act func(*team) error) step {
		return step{name, func() { Do(each(b.teams, act)) }}
	}
	switch b.Event {
	case pairs.Blip:
		return []step{
			onTeams("one backend became unready", func(t *team) error { return t.setReady(false, first) }),
			onTeams("node-1's last backend became unready", func(t *team) error { return t.setReady(false, second) }),
			onTeams("both were ready again", func(t *team) error { return t.setReady(true, first, second) }),
		}
	case pairs.Rollout:
		return []step{
			onTeams("one backend was replaced", func(t *team) error { return t.replace(first) }),
			onTeams("all backends were replaced", func(t *team) error { return t.replace(second, remote) }),
		}
	case pairs.Migration:
		return []step{{"a VM moved to node-2", b.migrate}}
	case pairs.GatewayMove:
		return []step{{"the gateways moved to node-1", func() { b.net.moveGateways(n1) }}}
	case pairs.ControllerRestart:
		return []step{{"every ovn-controller restarted", b.restartOVNControllers}}
	case pairs.KubeOVNRestart:
		return []step{{"kube-ovn-controller restarted", b.restartKubeOVN}}
	}
	return nil
}

func (b *batch) migrate() {
	if kubeOVN := b.net.kubeOVN; kubeOVN != nil {
		// The lab has no KubeVirt to say that the VM still exists, so the old launcher would take the VM's port along.
		DeferCleanup(kubeOVN.Resume)
		Do(kubeOVN.Pause())
	}
	Do(each(b.teams, func(t *team) error { return t.pods[second].Migrate(n2) }))
}

func (b *batch) restartOVNControllers() {
	Do(each(l.Nodes, func(n *lab.Node) error { return n.OVNController.Restart() }))
	Do(l.Sync())
	if len(b.with(pairs.Affinity)) > 0 {
		// The pins are promised only after this time, and a client that asked sooner would get a new one.
		time.Sleep(promisedTime())
	}
}

func (b *batch) restartKubeOVN() {
	if b.net.kubeOVN == nil {
		Do(l.PlayKubeOVNStart())
	} else {
		Do(b.net.kubeOVN.Stop())
		b.net.kubeOVN = startKubeOVN(b.skip)
	}
	Do(l.Sync())
}
