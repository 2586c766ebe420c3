package locality_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/format"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// path is where one client connects to, and who may answer. If nobody may, it is to be dropped.
type path struct {
	from     *lab.Host
	requests Requests
	allowed  []string
	// tolerated may answer too, also on a path that is to be dropped.
	tolerated string
}

// stray is a connection that did not end as its path allows.
type stray struct {
	began time.Time
	what  string
	// Server is empty if nobody answered.
	Server string
	// path is the path's index. unansweredUDP means that a datagram got no reply.
	path          int
	unansweredUDP bool
}

func (s stray) GomegaString() string { return s.began.Format("15:04:05.000 ") + s.what }

// traffic is a steady run of new connections along some paths.
type traffic struct {
	paths []path
	stop  func()

	mu     sync.Mutex
	strays []stray
	// streaks counts, for each path, the good connections since its last stray.
	streaks []int
}

const (
	pause = 40 * time.Millisecond
	// streak is how many good connections in a row show that a path is right, in all its requests.
	streak = 24
	// lossless waits so long for an answer that a timeout means a lost packet, even on a busy machine.
	lossless = 5 * time.Second
)

// send starts traffic, which waits for each answer up to the timeout.
func send(timeout time.Duration, paths []path) *traffic {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	t := &traffic{paths: paths, streaks: make([]int, len(paths)), stop: func() {
		cancel()
		running.Wait()
	}}
	DeferCleanup(t.stop)
	for i, p := range paths {
		running.Go(func() {
			for turn := 0; ctx.Err() == nil; turn++ {
				t.connect(i, p.requests[turn%len(p.requests)].Once().Within(timeout))
				time.Sleep(pause)
			}
		})
	}
	return t
}

func (t *traffic) connect(i int, request lab.Request) {
	p, began := t.paths[i], time.Now()
	if len(p.allowed) == 0 {
		request = request.Within(pause)
	}
	result := p.from.Connect(request)
	good := len(p.allowed) == 0 && result.Outcome == lab.TimedOut
	if result.Outcome == lab.Answered {
		good = slices.Contains(p.allowed, result.Server) || result.Server == p.tolerated
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if good {
		t.streaks[i]++
		return
	}
	t.streaks[i] = 0
	t.strays = append(t.strays, stray{
		began: began, what: fmt.Sprintf("%s to %s/%s: %s", p.from.Name, request.To, request.Protocol, result), Server: result.Server,
		path: i, unansweredUDP: request.Protocol == lab.UDP && result.Outcome == lab.TimedOut,
	})
}

// awaitSteady waits until every path has made so many more good connections in a row.
func (t *traffic) awaitSteady(connections int) {
	GinkgoHelper()
	t.mu.Lock()
	clear(t.streaks)
	t.mu.Unlock()
	Eventually(func() int {
		t.mu.Lock()
		defer t.mu.Unlock()
		return slices.Min(t.streaks)
	}).Should(BeNumerically(">=", connections), func() string {
		t.mu.Lock()
		defer t.mu.Unlock()
		return "the last strays: " + format.Object(t.strays[max(0, len(t.strays)-8):], 1)
	})
}

// flowing waits until each request of every path has been made, and has ended well.
func (t *traffic) flowing() *traffic {
	GinkgoHelper()
	t.awaitSteady(len(t.paths[0].requests))
	return t
}

// finish ends the traffic, and returns its strays.
func (t *traffic) finish() []stray {
	t.stop()
	return t.strays
}

// expectNoConnectionLost ends traffic whose rows were replaced so many times. When a UDP row is deleted, OVN flushes its
// conntrack entries even if a new row has the VIP. So each time, one reply on each path may have been caught on its way.
func (t *traffic) expectNoConnectionLost(replacements int) {
	GinkgoHelper()
	caught := make([]int, len(t.paths))
	for _, s := range t.finish() {
		Expect(s.unansweredUDP).To(BeTrue(), s.what)
		caught[s.path]++
	}
	Expect(caught).To(HaveEach(BeNumerically("<=", replacements)), "UDP replies lost on each path")
}

// wrongFor waits until the paths are right, and returns how long after a moment the last stray began.
func (t *traffic) wrongFor(since time.Time) time.Duration {
	GinkgoHelper()
	t.awaitSteady(streak)
	var longest time.Duration
	for _, s := range t.finish() {
		longest = max(longest, s.began.Sub(since))
	}
	return longest
}

// hold opens a TCP connection and a UDP flow to each address of the paths. The function that it returns
// expects each to be answered still, and the connection by the backend that answered it first.
func hold(paths []path) (expectAlive func()) {
	GinkgoHelper()
	servers := map[*lab.Conn][]string{}
	for _, p := range paths {
		for _, request := range p.requests {
			if len(p.allowed) == 0 {
				continue
			}
			conn := Must(p.from.Open(request))
			DeferCleanup(conn.Close)
			first := conn.Ask().Server
			Expect(first).To(BeElementOf(p.allowed))
			servers[conn] = []string{first}
			if request.Protocol == lab.UDP {
				servers[conn] = p.allowed
			}
		}
	}
	return func() {
		GinkgoHelper()
		for conn, server := range servers {
			Expect(conn.Ask().Server).To(BeElementOf(server))
		}
	}
}
