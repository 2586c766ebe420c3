package harness

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/ovnlb/ovnlb/test/lab"
)

// resend is when the lab's clients send again what got no answer.
const resend = time.Second

// Traffic is clients that keep asking until it is stopped.
type Traffic struct {
	lab     *lab.Lab
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	answered map[string]int
	// Lost describes each request that was not answered at the first try.
	Lost []string
	// flushed holds the UDP clients that have had to ask again since the last check.
	flushed map[string]bool
	// AskedAgain counts those over all checks.
	AskedAgain int
	// CountOnly keeps a loss from failing a check.
	CountOnly bool
}

// NewTraffic returns Traffic with no clients, which stops when the spec ends.
func (l *Lab) NewTraffic() *Traffic {
	t := &Traffic{lab: l.Lab, answered: map[string]int{}, flushed: map[string]bool{}}
	t.ctx, t.cancel = context.WithTimeout(context.Background(), 10*time.Minute)
	ginkgo.DeferCleanup(t.Stop)
	return t
}

// Stop waits for the clients. After that, Lost and AskedAgain may be read.
func (t *Traffic) Stop() {
	t.cancel()
	t.running.Wait()
}

func (t *Traffic) every(period time.Duration, action func()) {
	t.running.Go(func() {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		for {
			select {
			case <-t.ctx.Done():
				return
			case <-ticker.C:
				action()
			}
		}
	})
}

// Add makes new connections, and for TCP also keeps one open. Each must be answered by one of the pods at the first try.
func (t *Traffic) Add(from *lab.Host, requests Requests, pods ...*lab.Pod) {
	ginkgo.GinkgoHelper()
	for _, request := range requests {
		t.AddNew(from, request, pods...)
		if request.Protocol == lab.TCP {
			conn := Must(from.Open(request))
			t.ask("open: "+describe(from, request), pods, conn.Ask)
			t.running.Go(func() {
				<-t.ctx.Done()
				_ = conn.Close() // Its answers are already counted.
			})
		}
	}
}

// AddNew is Add with no connection that stays open.
func (t *Traffic) AddNew(from *lab.Host, request lab.Request, pods ...*lab.Pod) {
	t.ask("new: "+describe(from, request), pods, func() lab.Result { return from.Connect(request) })
}

func describe(from *lab.Host, request lab.Request) string {
	return fmt.Sprintf("%s to %s/%s", from.Name, request.To, request.Protocol)
}

func (t *Traffic) ask(name string, pods []*lab.Pod, ask func() lab.Result) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.answered[name] = 0
	t.every(50*time.Millisecond, func() {
		result := ask()
		t.mu.Lock()
		defer t.mu.Unlock()
		switch right := slices.Contains(lab.Names(pods...), result.Server); {
		case right && result.Elapsed < resend:
			t.answered[name]++
		case right && result.Elapsed < 2*resend && strings.HasSuffix(name, "/UDP") && !t.flushed[name]:
			t.flushed[name] = true
			t.AskedAgain++
		case t.ctx.Err() == nil:
			t.Lost = append(t.Lost, fmt.Sprintf("%s %s: %s after %s", time.Now().Format("15:04:05.000"), name, result, result.Elapsed))
		}
	})
}

// ExpectNoLoss expects that no client has had to send anything again.
func (t *Traffic) ExpectNoLoss() {
	ginkgo.GinkgoHelper()
	if flushed := t.settle(); !t.CountOnly {
		gomega.Expect(flushed).To(gomega.BeEmpty(), "these had to ask again")
	}
}

// ExpectOnlyAFlush is for a step that deletes a UDP row. OVN then flushes that row's conntrack entries,
// even if another row has the same VIP, so each UDP client may lose the one reply that was on its way.
func (t *Traffic) ExpectOnlyAFlush() {
	ginkgo.GinkgoHelper()
	if flushed := t.settle(); len(flushed) > 0 {
		ginkgo.AddReportEntry("UDP clients that asked again after a flush", flushed)
	}
}

// settle waits until the nodes have caught up and every client has had a few more answers.
func (t *Traffic) settle() (flushed []string) {
	ginkgo.GinkgoHelper()
	Do(t.lab.Sync())
	t.mu.Lock()
	before := maps.Clone(t.answered)
	t.mu.Unlock()
	gomega.Eventually(func() (waiting []string) {
		t.mu.Lock()
		defer t.mu.Unlock()
		for name, count := range t.answered {
			if count < before[name]+3 && len(t.Lost) == 0 {
				waiting = append(waiting, name)
			}
		}
		return waiting
	}).Should(gomega.BeEmpty())
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.CountOnly {
		gomega.Expect(t.Lost).To(gomega.BeEmpty())
	}
	flushed = slices.Sorted(maps.Keys(t.flushed))
	clear(t.flushed)
	return flushed
}

// Total counts the requests that were answered.
func (t *Traffic) Total() (n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, count := range t.answered {
		n += count
	}
	return n
}

// GapDuring starts a UDP exchange every 10 ms while disturb runs, and returns the time from the first that got no answer to the last.
func (l *Lab) GapDuring(from *lab.Host, request lab.Request, disturb func()) time.Duration {
	const period = 10 * time.Millisecond
	t := l.NewTraffic()
	var failed []time.Time
	t.every(period, func() {
		sent := time.Now()
		t.running.Go(func() {
			if from.Connect(request.Within(resend)).Outcome != lab.Answered {
				t.mu.Lock()
				defer t.mu.Unlock()
				failed = append(failed, sent)
			}
		})
	})
	disturb()
	t.Stop()
	if len(failed) == 0 {
		return 0
	}
	return slices.MaxFunc(failed, time.Time.Compare).Sub(slices.MinFunc(failed, time.Time.Compare)) + period
}
