package matrix_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/e2e/matrix/pairs"
	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	// A sample goes on until each promised backend has answered, within these bounds. One that can be repeated gives up sooner.
	fewestConnections  = 4
	glanceConnections  = 20
	verdictConnections = 100
	// verdictTimeout is that of a connection which gets no second try.
	verdictTimeout = 4 * time.Second
)

// probe is one caller's traffic to one address, over one protocol. After its first failure it takes no further part.
type probe struct {
	caller  string
	host    *lab.Host
	request lab.Request
	// promise is what holds now, and sources the addresses of which a backend must see one.
	promise func() pairs.Promise
	sources func(backend string) []netip.Addr
	// excused, if set, reports whether the promise is lifted.
	excused      func() bool
	holdsNothing bool
	// mayBreak, if set, reports whether an open connection to a backend is outside the promise.
	mayBreak func(backend string) bool

	// earlier is the promise of the last verdict, and pinned who answered then.
	earlier pairs.Promise
	pinned  string
	// held has a TCP connection to each backend. A UDP probe has a stream in its place.
	held   map[string]*lab.Conn
	stream *stream

	stage   string
	failure error
}

// expect gives the probe a promise that never changes.
func (p *probe) expect(promise pairs.Promise, source netip.Addr) {
	p.promise = func() pairs.Promise { return promise }
	p.sources = func(string) []netip.Addr { return []netip.Addr{source} }
}

func (p *probe) note(stage string, err error) {
	if p.failure == nil {
		p.stage, p.failure = stage, err
	}
}

// judge runs a check on all probes at once.
func judge(stage string, probes []*probe, check func(*probe) error) {
	var running sync.WaitGroup
	for _, p := range probes {
		if p.failure != nil {
			continue
		}
		running.Go(func() {
			if err := check(p); err != nil && !p.isExcused() {
				p.note(stage, err)
			}
		})
	}
	running.Wait()
}

func (p *probe) isExcused() bool { return p.excused != nil && p.excused() }

// settle waits until new connections are right, and then allows them and the open ones no second try.
func settle(stage string, probes []*probe) {
	if len(probes) == 0 {
		return
	}
	By("judging " + stage)
	// Asking at once would take the cores from the programs that are to carry out the change.
	Do(l.Sync())
	judge(stage, probes, (*probe).await)
	Do(l.Sync())
	judge(stage, probes, (*probe).verify)
}

func (p *probe) await() error {
	timeout := Glance
	return lab.Poll(lab.Stretch(*patience), func() error {
		if p.isExcused() {
			return nil
		}
		sample, err := p.try(timeout, glanceConnections)
		if sample.Counts()[string(lab.TimedOut)] > 0 {
			// On a busy machine, all probes together can keep each other waiting for longer than a glance.
			timeout = min(timeout+Glance/2, verdictTimeout)
		}
		return err
	})
}

func (p *probe) verify() error {
	if p.isExcused() {
		return nil
	}
	if err := p.checkOpen(); err != nil {
		return err
	}
	sample, err := p.try(verdictTimeout, verdictConnections)
	p.earlier, p.pinned = p.promise(), sample[0].Server
	return err
}

// try makes new connections, and judges them.
func (p *probe) try(timeout time.Duration, most int) (lab.Sample, error) {
	promise := p.promise()
	if len(promise.Backends) == 0 {
		sample := p.burst(p.request.Within(lab.Stretch(Glance)))
		if slices.ContainsFunc(sample, fromPod) {
			return sample, fmt.Errorf("want no answer, got %s", sample)
		}
		return sample, nil
	}
	want := promise.Backends
	if promise.Sticky {
		want, most = promise.Pinned(p.pinned, p.earlier), fewestConnections
	}
	var sample lab.Sample
	for len(sample) < fewestConnections || len(sample) < most && len(sample.Counts()) < len(want) {
		result := p.host.Connect(p.request.Within(lab.Stretch(timeout)))
		sample = append(sample, result)
		if !slices.Contains(want, result.Server) {
			break
		}
	}
	return sample, p.compare(sample, want, promise.Sticky)
}

// fromPod reports whether a pod answered. The lab's stand-in for kube-proxy admits everyone, where the real one would not.
func fromPod(r lab.Result) bool { return r.Outcome == lab.Answered && r.Server != lab.HostName(n1) }

func (p *probe) compare(sample lab.Sample, want []string, sticky bool) error {
	servers := sample.Servers()
	if sticky && (len(servers) != 1 || !slices.Contains(want, servers[0])) {
		return fmt.Errorf("want one of %v, got %s", want, sample)
	}
	if !sticky && !slices.Equal(servers, slices.Sorted(slices.Values(want))) {
		return fmt.Errorf("want each of %v, got %s", want, sample)
	}
	for _, result := range sample {
		if sources := p.sources(result.Server); !slices.Contains(sources, result.Source) {
			return fmt.Errorf("want a source in %s, but %s", sources, result)
		}
	}
	return nil
}

func (p *probe) burst(request lab.Request) lab.Sample {
	sample := make(lab.Sample, fewestConnections)
	var running sync.WaitGroup
	for i := range sample {
		running.Go(func() { sample[i] = p.host.Connect(request) })
	}
	running.Wait()
	return sample
}

// firstPackets sends a burst to the nth fresh port of an owner with affinity, and no datagram twice.
func (p *probe) firstPackets(n uint16) error {
	promise := p.promise()
	if !promise.Sticky || len(promise.Backends) == 0 {
		return nil
	}
	request := p.request.Once().Within(lab.Stretch(verdictTimeout))
	request.To = netip.AddrPortFrom(request.To.Addr(), request.To.Port()+n)
	if err := p.compare(p.burst(request), promise.Backends, true); err != nil {
		return fmt.Errorf("first packets: %w", err)
	}
	return nil
}

// describeFailures gives one failure for each caller and stage, with the families and protocols that failed there.
func describeFailures(probes []*probe) string {
	var (
		order    []string
		ways     = map[string][]string{}
		examples = map[string]error{}
	)
	for _, p := range probes {
		if p.failure == nil {
			continue
		}
		where := p.stage + ", " + p.caller
		if examples[where] == nil {
			order = append(order, where)
			examples[where] = p.failure
		}
		family := "4"
		if p.request.To.Addr().Is6() {
			family = "6"
		}
		ways[where] = append(ways[where], string(p.request.Protocol)+family)
	}
	var parts []string
	for _, where := range order {
		parts = append(parts, fmt.Sprintf("%s %v: %v", where, ways[where], examples[where]))
	}
	return strings.Join(parts, "; ")
}
