package events

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

const eventLatency = 10 * time.Millisecond

var (
	errEventServerAway = errors.New("connection refused")
	eventResource      = corev1.Resource("events")
)

// eventServer is an API server that knows only Events, and a reporter that sends to it.
type eventServer struct {
	*Reporter
	queue *Queue

	mu     sync.Mutex
	stored []corev1.Event
	tries  int
	// refuse fails a creation before it is stored, and loseReplies fails that many afterwards.
	refuse      func(*corev1.Event) error
	loseReplies int
}

func withEventServer(t *testing.T, test func(*testing.T, *eventServer)) {
	synctest.Test(t, func(t *testing.T) {
		s := &eventServer{}
		queue, stop := StartQueue(func(string) Client { return s })
		defer stop()
		problems := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "problems"}, []string{"reason"})
		s.queue, s.Reporter = queue, NewReporter(queue, problems)
		test(t, s)
	})
}

func (s *eventServer) index(name string) int {
	return slices.IndexFunc(s.stored, func(e corev1.Event) bool { return e.Name == name })
}

func (s *eventServer) Create(_ context.Context, e *corev1.Event, _ metav1.CreateOptions) (*corev1.Event, error) {
	time.Sleep(eventLatency)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tries++
	if s.refuse != nil {
		if err := s.refuse(e); err != nil {
			return nil, err
		}
	}
	if s.index(e.Name) >= 0 {
		return nil, apierrors.NewAlreadyExists(eventResource, e.Name)
	}
	s.stored = append(s.stored, *e)
	if s.loseReplies > 0 {
		s.loseReplies--
		return nil, errEventServerAway
	}
	return e, nil
}

func (s *eventServer) Patch(
	_ context.Context, name string, _ types.PatchType, patch []byte, _ metav1.PatchOptions, _ ...string,
) (*corev1.Event, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := s.index(name)
	if i < 0 {
		return nil, apierrors.NewNotFound(eventResource, name)
	}
	return nil, json.Unmarshal(patch, &s.stored[i])
}

func (s *eventServer) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
}

func (s *eventServer) refuseAll(err error) {
	s.change(func() { s.refuse = func(*corev1.Event) error { return err } })
}

// after lets time pass, and returns "namespace/name message xCount" for each stored Event.
func (s *eventServer) after(d time.Duration) []string {
	time.Sleep(d)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	var lines []string
	for _, e := range s.stored {
		lines = append(lines, fmt.Sprintf("%s/%s %s x%d", e.Namespace, e.InvolvedObject.Name, e.Message, e.Count))
	}
	return lines
}

func (s *eventServer) expect(t *testing.T, d time.Duration, want ...string) {
	t.Helper()
	if got := s.after(d); !slices.Equal(got, want) {
		t.Fatalf("got Events %q, want %q", got, want)
	}
}

// complain gives a Service one problem, or none if message is empty.
func (s *eventServer) complain(namespace, name, message string) {
	var problems lb.Problems
	if message != "" {
		problems.Addf(lb.InvalidSpec, "%s", message)
	}
	s.Report(lb.ServiceOwner(namespace, name), "uid", problems)
}

func (s *eventServer) flood(namespace string, n int) {
	for i := range n {
		s.complain(namespace, fmt.Sprint("s", i), "bad")
	}
}

func TestEventsOutlastAFloodAndAnOutage(t *testing.T) {
	withEventServer(t, func(t *testing.T, s *eventServer) {
		s.refuseAll(errEventServerAway)
		s.flood("a", 3000)
		s.expect(t, time.Hour)
		s.change(func() {
			if s.tries > 400 {
				t.Errorf("an hour's outage cost %d requests", s.tries)
			}
		})
		s.refuseAll(nil)
		got := s.after(time.Minute)
		if distinct := len(slices.Compact(slices.Sorted(slices.Values(got)))); len(got) != 3000 || distinct != 3000 {
			t.Errorf("got %d Events, of which %d differ, want 3000", len(got), distinct)
		}
		s.queue.mu.Lock()
		defer s.queue.mu.Unlock()
		if len(s.queue.backlogs)+len(s.queue.waiting) != 0 {
			t.Errorf("%d backlogs and %d Events are left", len(s.queue.backlogs), len(s.queue.waiting))
		}
	})
}

func TestEventsOfFloodingNamespacesHoldUpNoOther(t *testing.T) {
	withEventServer(t, func(t *testing.T, s *eventServer) {
		for i := range 2 * eventWorkers {
			s.flood(fmt.Sprint("flood-", i), 50)
		}
		s.complain("quiet", "web", "bad")
		if got := s.after(3 * eventLatency); !slices.Contains(got, "quiet/web bad x1") {
			t.Errorf("after one round, got only %q", got)
		}
	})
}

func TestEventThatIsRefusedHoldsUpNoOther(t *testing.T) {
	terminating := apierrors.NewForbidden(eventResource, "", errors.New("terminating"))
	terminating.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
	for name, c := range map[string]struct {
		err     error
		retried bool
	}{
		"quota":                 {apierrors.NewForbidden(eventResource, "", errors.New("exceeded quota")), true},
		"throttled":             {apierrors.NewTooManyRequests("later", 1), true},
		"namespace gone":        {apierrors.NewNotFound(corev1.Resource("namespaces"), "a"), false},
		"namespace terminating": {terminating, false},
		"malformed":             {apierrors.NewBadRequest("no"), false},
	} {
		t.Run(name, func(t *testing.T) {
			withEventServer(t, func(t *testing.T, s *eventServer) {
				s.refuse = func(e *corev1.Event) error {
					if e.InvolvedObject.Name == "refused" {
						return c.err
					}
					return nil
				}
				s.complain("a", "refused", "bad")
				s.complain("a", "web", "bad")
				want := []string{"a/web bad x1"}
				s.expect(t, time.Second, want...)
				s.refuseAll(nil)
				if c.retried {
					want = append(want, "a/refused bad x1")
				}
				s.expect(t, time.Minute, want...)
			})
		})
	}
}

func TestEventBacklogFollowsCurrentProblems(t *testing.T) {
	withEventServer(t, func(t *testing.T, s *eventServer) {
		s.refuseAll(errEventServerAway)
		for i := range 1000 {
			s.complain("a", "web", fmt.Sprint("mistake-", i))
		}
		s.complain("b", "brief", "bad")
		s.complain("b", "brief", "")
		s.expect(t, time.Second)
		s.refuseAll(nil)
		got := s.after(time.Minute)
		if len(got) > eventBacklog+2 || !slices.Contains(got, "a/web mistake-999 x1") || !slices.Contains(got, "b/brief bad x1") {
			t.Errorf("want a short backlog with the current problem and the brief one, got %q", got)
		}
	})
}

func TestEventIsStoredOnceAndCountsItsRepeats(t *testing.T) {
	withEventServer(t, func(t *testing.T, s *eventServer) {
		s.loseReplies = 1
		s.complain("a", "web", "bad")
		s.expect(t, time.Second, "a/web bad x1")
		s.complain("a", "web", "bad")
		s.expect(t, time.Second, "a/web bad x1")

		s.complain("a", "web", "")
		s.complain("a", "web", "bad")
		s.expect(t, time.Second, "a/web bad x2")

		s.change(func() { s.stored = nil })
		s.complain("a", "web", "")
		s.complain("a", "web", "bad")
		s.expect(t, time.Second, "a/web bad x1")
	})
}

func TestEventOfAProblemThatMustSettleWaits(t *testing.T) {
	withEventServer(t, func(t *testing.T, s *eventServer) {
		problems := lb.Problems{{Reason: lb.NoBackends, Message: "empty"}}
		for _, name := range []string{"lasting", "passing", "replaced"} {
			s.Report(lb.Owner{Kind: lb.Rule, Name: name}, "uid", problems)
		}
		s.expect(t, SettleTime/2)
		s.Report(lb.Owner{Kind: lb.Rule, Name: "lasting"}, "uid", problems)
		s.Report(lb.Owner{Kind: lb.Rule, Name: "passing"}, "uid", nil)
		s.Report(lb.Owner{Kind: lb.Rule, Name: "replaced"}, "another", problems)
		s.expect(t, SettleTime/2+eventLatency, "default/lasting empty x1")
		s.expect(t, time.Minute, "default/lasting empty x1", "default/replaced empty x1")
	})
}
