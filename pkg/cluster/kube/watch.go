package kube

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
)

const absentPoll = 3 * time.Second

// retryBackoff is shorter than client-go's, which leaves backends stale for up
// to a minute after the API server has come back.
func retryBackoff() wait.Backoff {
	return wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 10, Cap: 2 * time.Second}
}

// Watch keeps a Resource's objects in the store until ctx ends, through any
// failure. One that the server does not have counts as empty until it appears.
func (c *Client) Watch(ctx context.Context, r Resource, store *Store) {
	w := &watcher{client: c, resource: r, store: store}
	options := cache.ReflectorOptions{Name: r.Plural, TypeDescription: r.Plural, Backoff: new(retryBackoff())}
	source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: w.ListWithContext, WatchFuncWithContext: w.WatchWithContext}, w)
	reflector := cache.NewReflectorWithOptions(source, nil, w, options)
	backoff := retryBackoff()
	for {
		began := time.Now()
		err := reflector.ListAndWatchWithContext(ctx)
		if time.Since(began) > time.Minute {
			backoff = retryBackoff()
		}
		delay := backoff.Step()
		if errors.Is(err, ErrNotServed) {
			delay = wait.Jitter(absentPoll, 0.2)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

// watcher is both the ListerWatcher and the store of a Reflector. It puts a list straight into the Store, converted,
// and gives the Reflector only the resource version.
type watcher struct {
	client   *Client
	resource Resource
	store    *Store
	absent   bool
}

// IsWatchListSemanticsUnSupported keeps the Reflector from gathering a list by itself.
func (*watcher) IsWatchListSemanticsUnSupported() bool { return true }

func (w *watcher) ListWithContext(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	objects, version, err := w.client.List(ctx, w.resource, w.store.options)
	absent := errors.Is(err, ErrNotServed)
	if err != nil && !absent {
		w.store.setReachable(ctx, w.resource.Kind, err)
		return nil, err
	}
	switch name := w.resource.Plural + "." + w.resource.Group.Group; {
	case absent == w.absent:
	case absent:
		klog.InfoS("Doing without a resource that the API server does not have", "resource", name, "effect", w.resource.Without)
	default:
		klog.InfoS("The API server now has a resource", "resource", name)
	}
	if absent && w.absent {
		w.store.setReachable(ctx, w.resource.Kind, nil) // It is still absent, which must not cause a resync.
	} else {
		w.store.replace(ctx, w.resource.Kind, objects)
	}
	w.absent = absent
	return &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: version}}, err
}

func (w *watcher) WatchWithContext(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	request := w.client.selected(w.resource).Param("watch", "true").Param("allowWatchBookmarks", "true")
	request.Param("resourceVersion", options.ResourceVersion)
	if options.TimeoutSeconds != nil {
		request.Param("timeoutSeconds", strconv.FormatInt(*options.TimeoutSeconds, 10))
	}
	// Without retries of its own, a request fails soon enough for the readiness probe to show it.
	stream, err := request.MaxRetries(0).Watch(ctx)
	// client-go turns a timeout or a broken connection into an empty watch and no error.
	if reflect.TypeOf(stream) == reflect.TypeOf(watch.NewEmptyWatch()) {
		stream, err = nil, fmt.Errorf("watch %s: the connection timed out or broke", w.resource.Plural)
	}
	w.store.setReachable(ctx, w.resource.Kind, err)
	return stream, err
}

func (w *watcher) Add(item any) error { return w.apply(item, true) }

func (w *watcher) Update(item any) error { return w.apply(item, true) }

func (w *watcher) Delete(item any) error { return w.apply(item, false) }

func (*watcher) Replace([]any, string) error { return nil }

func (*watcher) Resync() error { return nil }

func (w *watcher) apply(item any, present bool) error {
	in, _ := item.(runtime.Object)
	o := cluster.Convert(in)
	if o == nil {
		return fmt.Errorf("a watch of %s sent a %T", w.resource.Plural, item)
	}
	cause := Cause{Kind: o.Kind(), Name: o.Key()}
	if present {
		cause.Triggered = cluster.TriggerTime(in)
	}
	w.store.Update(cause, func(c *cluster.State, impact *cluster.Impact) {
		if present {
			c.Put(o, impact)
		} else {
			c.Delete(o.Kind(), o.Key(), impact)
		}
	})
	return nil
}
