package events

import (
	"cmp"
	"container/list"
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	recordutil "k8s.io/client-go/tools/record/util"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/lru"
)

const (
	eventSource  = "ovnlb-controller"
	eventWorkers = 4
	eventTimeout = 10 * time.Second
	// eventBacklog is the length of a namespace's backlog past which the Events of resolved problems are dropped.
	eventBacklog = 100
	// eventsRemembered is how many sent Events are remembered, so that a repeat raises a count and makes no new object.
	eventsRemembered = 4096
)

// event is what an Event says. Equal ones share an object in the API server.
type event struct {
	object                     corev1.ObjectReference
	eventType, reason, message string
}

// waitingEvent is an event that has yet to be stored.
type waitingEvent struct {
	event
	// at is unique, and makes the name of the object. A retry after a lost reply therefore makes no second one.
	at time.Time
}

// sentEvent is the object that an event was last stored in.
type sentEvent struct {
	name  string
	count int32
}

// Client is the part of a namespace's client that a Queue uses.
type Client interface {
	Create(context.Context, *corev1.Event, metav1.CreateOptions) (*corev1.Event, error)
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (*corev1.Event, error)
}

// Queue sends Events. Unlike client-go's broadcaster, it drops none in a burst or during an outage of the API server.
// It serves namespaces round robin, one Event each, so a flood or a failure in one does not hold up the others.
type Queue struct {
	client func(namespace string) Client
	// namespaces holds each namespace that has a backlog.
	namespaces workqueue.TypedRateLimitingInterface[string]
	// sent maps an event to its sentEvent.
	sent *lru.Cache

	mu sync.Mutex
	// backlogs holds each namespace's waitingEvents, in order. Cluster-scoped objects share the namespace "".
	backlogs map[string]*list.List
	waiting  map[event]*list.Element
	last     time.Time
}

// StartQueue starts to send Events, until the function that it returns is called.
func StartQueue(client func(namespace string) Client) (q *Queue, stop func()) {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](100*time.Millisecond, 10*time.Second)
	q = &Queue{
		client: client, namespaces: workqueue.NewTypedRateLimitingQueue(backoff), sent: lru.New(eventsRemembered),
		backlogs: map[string]*list.List{}, waiting: map[event]*list.Element{},
	}
	ctx, cancel := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	for range eventWorkers {
		workers.Go(func() { q.work(ctx) })
	}
	return q, func() {
		cancel()
		q.namespaces.ShutDown()
		workers.Wait()
	}
}

// Event queues an Event, unless an equal one is waiting.
func (q *Queue) Event(object *corev1.ObjectReference, eventType, reason, message string) {
	e := event{*object, eventType, reason, message}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting[e] != nil {
		return
	}
	namespace := e.object.Namespace
	if q.backlogs[namespace] == nil {
		q.backlogs[namespace] = list.New()
		q.namespaces.Add(namespace)
	}
	now := time.Now()
	if !now.After(q.last) {
		now = q.last.Add(time.Nanosecond)
	}
	q.last = now
	q.waiting[e] = q.backlogs[namespace].PushBack(waitingEvent{e, now})
}

// withdraw says that an event is no longer true. If it is waiting in a long backlog it is dropped,
// so that a backlog grows with the problems that there are now, and not with those that there have been.
func (q *Queue) withdraw(e event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting[e] != nil && q.backlogs[e.object.Namespace].Len() > eventBacklog {
		q.remove(e)
	}
}

// remove needs mu to be held.
func (q *Queue) remove(e event) {
	if element := q.waiting[e]; element != nil {
		q.backlogs[e.object.Namespace].Remove(element)
		delete(q.waiting, e)
	}
}

func (q *Queue) work(ctx context.Context) {
	for ctx.Err() == nil {
		namespace, closed := q.namespaces.Get()
		if closed {
			return
		}
		q.sendNext(ctx, namespace)
		q.namespaces.Done(namespace)
	}
}

// sendNext tries to send a namespace's first Event.
func (q *Queue) sendNext(ctx context.Context, namespace string) {
	next, found := q.first(namespace)
	if !found {
		return
	}
	err := q.send(ctx, next)
	if ctx.Err() != nil {
		return
	}
	object := klog.KRef(namespace, next.object.Name)
	if err != nil && !isPermanent(err) {
		if q.namespaces.NumRequeues(namespace) == 0 {
			klog.ErrorS(err, "Cannot send an Event; retrying", "object", object, "reason", next.reason)
		}
		q.postpone(next.event)
		q.namespaces.AddRateLimited(namespace)
		return
	}
	if err != nil {
		klog.ErrorS(err, "The API server will not take an Event", "object", object, "reason", next.reason)
	}
	q.mu.Lock()
	q.remove(next.event)
	q.mu.Unlock()
	q.namespaces.Forget(namespace)
	q.namespaces.Add(namespace)
}

// first returns the head of a namespace's backlog, and forgets a namespace that has none.
func (q *Queue) first(namespace string) (next waitingEvent, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if backlog := q.backlogs[namespace]; backlog != nil && backlog.Len() > 0 {
		return backlog.Front().Value.(waitingEvent), true
	}
	delete(q.backlogs, namespace)
	return waitingEvent{}, false
}

// postpone moves an event behind the others of its namespace, in case it alone causes the failure.
func (q *Queue) postpone(e event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if element := q.waiting[e]; element != nil {
		q.backlogs[e.object.Namespace].MoveToBack(element)
	}
}

// isPermanent reports whether no retry can succeed: the Event is malformed, or its namespace is gone or going.
func isPermanent(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err) ||
		apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}

// send increments the count of an equal Event that was sent earlier, or else creates a new one.
func (q *Queue) send(ctx context.Context, e waitingEvent) error {
	ctx, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	namespace := cmp.Or(e.object.Namespace, metav1.NamespaceDefault)
	client := q.client(namespace)

	if remembered, found := q.sent.Get(e.event); found {
		sent := remembered.(sentEvent)
		sent.count++
		patch := fmt.Appendf(nil, `{"count": %d, "lastTimestamp": %q}`, sent.count, e.at.UTC().Format(time.RFC3339))
		_, err := client.Patch(ctx, sent.name, types.MergePatchType, patch, metav1.PatchOptions{})
		if err == nil {
			q.sent.Add(e.event, sent)
		}
		// The API server deletes an Event after an hour.
		if !apierrors.IsNotFound(err) {
			return err
		}
	}

	name := recordutil.GenerateEventName(e.object.Name, e.at.UnixNano())
	_, err := client.Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: namespace, Name: name},
		InvolvedObject: e.object, Type: e.eventType, Reason: e.reason, Message: e.message,
		FirstTimestamp: metav1.NewTime(e.at), LastTimestamp: metav1.NewTime(e.at), Count: 1,
		Source: corev1.EventSource{Component: eventSource}, ReportingController: eventSource,
	}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	q.sent.Add(e.event, sentEvent{name, 1})
	return nil
}
