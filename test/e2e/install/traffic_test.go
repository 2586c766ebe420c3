package install_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// resend is when the lab's clients send again what got no answer.
const resend = time.Second

// traffic is clients that keep asking until it is stopped.
type traffic struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	answered map[string]int
	lost     []string
	// flushed holds the UDP clients that have had to ask again since the last check.
	flushed map[string]bool
	// askedAgain counts those over all checks.
	askedAgain int
	// countOnly keeps a loss from failing a check.
	countOnly bool
}

func newTraffic() *traffic {
	t := &traffic{answered: map[string]int{}, flushed: map[string]bool{}}
	t.ctx, t.cancel = context.WithTimeout(context.Background(), 10*time.Minute)
	DeferCleanup(t.stop)
	return t
}

func (t *traffic) stop() {
	t.cancel()
	t.running.Wait()
}

func (t *traffic) every(period time.Duration, action func()) {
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

// add makes new connections, and for TCP also keeps one open. Each must be answered by one of the pods at the first try.
func (t *traffic) add(from *lab.Host, requests Requests, pods ...*lab.Pod) {
	GinkgoHelper()
	for _, request := range requests {
		name := fmt.Sprintf("%s to %s/%s", from.Name, request.To, request.Protocol)
		t.ask("new: "+name, pods, func() lab.Result { return from.Connect(request) })
		if request.Protocol == lab.TCP {
			conn := Must(from.Open(request))
			t.ask("open: "+name, pods, conn.Ask)
			t.running.Go(func() {
				<-t.ctx.Done()
				_ = conn.Close() // Its answers are already counted.
			})
		}
	}
}

func (t *traffic) ask(name string, pods []*lab.Pod, ask func() lab.Result) {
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
			t.askedAgain++
		case t.ctx.Err() == nil:
			t.lost = append(t.lost, fmt.Sprintf("%s %s: %s after %s", time.Now().Format("15:04:05.000"), name, result, result.Elapsed))
		}
	})
}

// expectNoLoss expects that no client has had to send anything again.
func (t *traffic) expectNoLoss() {
	GinkgoHelper()
	if flushed := t.settle(); !t.countOnly {
		Expect(flushed).To(BeEmpty(), "these had to ask again")
	}
}

// expectOnlyAFlush is for a step that deletes a UDP row. OVN then flushes that row's conntrack entries,
// even if another row has the same VIP, so each UDP client may lose the one reply that was on its way.
func (t *traffic) expectOnlyAFlush() {
	GinkgoHelper()
	if flushed := t.settle(); len(flushed) > 0 {
		AddReportEntry("UDP clients that asked again after a flush", flushed)
	}
}

// settle waits until the nodes have caught up and every client has had a few more answers.
func (t *traffic) settle() (flushed []string) {
	GinkgoHelper()
	Do(l.Sync())
	t.mu.Lock()
	before := maps.Clone(t.answered)
	t.mu.Unlock()
	Eventually(func() (waiting []string) {
		t.mu.Lock()
		defer t.mu.Unlock()
		for name, count := range t.answered {
			if count < before[name]+3 && len(t.lost) == 0 {
				waiting = append(waiting, name)
			}
		}
		return waiting
	}).Should(BeEmpty())
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.countOnly {
		Expect(t.lost).To(BeEmpty())
	}
	flushed = slices.Sorted(maps.Keys(t.flushed))
	clear(t.flushed)
	return flushed
}

func (t *traffic) total() (n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, count := range t.answered {
		n += count
	}
	return n
}

// gapDuring starts a UDP exchange every 10 ms while disturb runs, and returns the time from the first that got no answer to the last.
func gapDuring(from *lab.Host, request lab.Request, disturb func()) time.Duration {
	const period = 10 * time.Millisecond
	t := newTraffic()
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
	t.stop()
	if len(failed) == 0 {
		return 0
	}
	return slices.MaxFunc(failed, time.Time.Compare).Sub(slices.MinFunc(failed, time.Time.Compare)) + period
}
