package harness

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/onsi/ginkgo/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	// connections leaves out one of three backends by chance once in about 30,000 samples.
	connections = 30
	// Glance is the timeout of a connection that is looking for a change to take effect.
	Glance = 400 * time.Millisecond
)

// Requests are several ways to one place, all of which are to fare alike.
type Requests []lab.Request

// Port80 is port 80 of each address, by each protocol, or by TCP if none is given.
func Port80(addrs []netip.Addr, protocols ...corev1.Protocol) Requests {
	if len(protocols) == 0 {
		protocols = []corev1.Protocol{lab.TCP}
	}
	var requests Requests
	for _, addr := range addrs {
		for _, protocol := range protocols {
			requests = append(requests, lab.To(protocol, addr, 80))
		}
	}
	return requests
}

// AllProtocols is Port80 for a Service with AllPorts.
func AllProtocols(addrs []netip.Addr) Requests { return Port80(addrs, lab.TCP, lab.UDP, lab.SCTP) }

// As has the requests come from the address of their family.
func (requests Requests) As(sources lab.Addrs) Requests {
	return requests.with(func(r *lab.Request) {
		r.From = sources.V4()
		if r.To.Addr().Is6() {
			r.From = sources.V6()
		}
	})
}

// Padded has each request take so many bytes.
func (requests Requests) Padded(size int) Requests {
	return requests.with(func(r *lab.Request) { r.Size = size })
}

// OnPort sends the requests to another port.
func (requests Requests) OnPort(port uint16) Requests {
	return requests.with(func(r *lab.Request) { r.To = netip.AddrPortFrom(r.To.Addr(), port) })
}

func (requests Requests) with(change func(*lab.Request)) Requests {
	requests = slices.Clone(requests)
	for i := range requests {
		change(&requests[i])
	}
	return requests
}

// Check is an expectation about a client's new connections.
type Check struct {
	client   *lab.Host
	requests Requests
	count    int
	// silent checks pass before anything is programmed, so they are made last.
	silent bool
	// allowed, unless empty, holds all that judge accepts in a sample.
	allowed []string
	judge   func(lab.Sample) error
}

// From starts a Check, which one of its methods completes.
func From(client *lab.Host, requests Requests) Check {
	return Check{client: client, requests: requests, count: connections}
}

// Briefly makes few connections. That is enough where only one server can be right.
func (c Check) Briefly() Check {
	c.count = 3
	return c
}

// Reaches expects answers from all of the pods, and nothing else.
func (c Check) Reaches(pods ...*lab.Pod) Check { return c.AnsweredBy(lab.Names(pods...)...) }

// AnsweredBy is Reaches for the sorted names of any hosts.
func (c Check) AnsweredBy(names ...string) Check {
	c.allowed = names
	c.judge = func(s lab.Sample) error {
		if !slices.Equal(s.Servers(), names) {
			return fmt.Errorf("got %s, want %v", s, names)
		}
		return nil
	}
	return c
}

// SticksToOneOf expects all answers from a single one of the pods.
func (c Check) SticksToOneOf(pods ...*lab.Pod) Check {
	c.allowed = lab.Names(pods...)
	c.judge = func(s lab.Sample) error {
		if servers := s.Servers(); len(servers) != 1 || !slices.Contains(lab.Names(pods...), servers[0]) {
			return fmt.Errorf("got %s, want one of %v", s, lab.Names(pods...))
		}
		return nil
	}
	return c
}

// IsRefused expects every connection to be refused.
func (c Check) IsRefused() Check {
	c.count = 2
	return c.AnsweredBy(string(lab.Refused))
}

// IsDropped expects no reply of any kind.
func (c Check) IsDropped() Check {
	c.silent = true
	return c.AnsweredBy(string(lab.TimedOut))
}

// Misses expects that none of the pods answers, whatever else happens.
func (c Check) Misses(pods ...*lab.Pod) Check {
	c.silent, c.count = true, 3
	c.judge = func(s lab.Sample) error {
		if slices.ContainsFunc(lab.Names(pods...), func(name string) bool { return s.Counts()[name] > 0 }) {
			return fmt.Errorf("got %s, want none of %v", s, lab.Names(pods...))
		}
		return nil
	}
	return c
}

// SeenAs also expects that the servers saw the client's address as one of sources.
func (c Check) SeenAs(sources lab.Addrs) Check {
	judge := c.judge
	c.judge = func(s lab.Sample) error {
		if err := judge(s); err != nil {
			return err
		}
		if seen := s.Sources(); len(seen) != 1 || !slices.Contains(sources, seen[0]) {
			return fmt.Errorf("the servers saw %v, want %s", seen, sources)
		}
		return nil
	}
	return c
}

// Await waits until each check passes, and then verifies them, so that an occasional wrong answer is not retried away.
// Those that expect silence start once the others have passed and the nodes have caught up.
func (l *Lab) Await(checks ...Check) {
	ginkgo.GinkgoHelper()
	Do(run(checks, false, lab.Stretch(Patience), lab.Stretch(Glance)))
	if slices.ContainsFunc(checks, func(c Check) bool { return c.silent }) {
		Do(l.Sync())
		// Silence is slow to observe, and a first try that passes is a verification already.
		if run(checks, true, 0, lab.Stretch(Glance)) == nil {
			Do(run(checks, false, 0, 0))
			return
		}
		Do(run(checks, true, lab.Stretch(Patience), lab.Stretch(Glance)))
	}
	Verify(checks...)
}

// Verify allows no second try: every connection must be right already.
func Verify(checks ...Check) {
	ginkgo.GinkgoHelper()
	Do(run(checks, false, 0, 0))
	Do(run(checks, true, 0, lab.Stretch(Glance)))
}

// run makes the silent checks or the others, all at once. A timeout of zero is the lab's default.
func run(checks []Check, silent bool, patience, timeout time.Duration) error {
	var (
		running sync.WaitGroup
		mu      sync.Mutex
		errs    []error
	)
	for _, c := range checks {
		if c.silent != silent {
			continue
		}
		for _, request := range c.requests {
			running.Go(func() {
				take := func() lab.Sample { return c.client.SampleAmong(request.Within(timeout), c.count, c.allowed) }
				first := take()
				err := c.judge(first)
				if err != nil && patience > 0 {
					err = lab.Poll(patience, func() error { return c.judge(take()) })
				} else if err != nil {
					// More connections can find a backend that chance left out. A wrong answer stays in the sample.
					err = c.judge(append(first, take()...))
				}
				if err != nil {
					mu.Lock()
					defer mu.Unlock()
					errs = append(errs, fmt.Errorf("%s to %s/%s: %w", c.client.Name, request.To, request.Protocol, err))
				}
			})
		}
	}
	running.Wait()
	return errors.Join(errs...)
}
