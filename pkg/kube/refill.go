package kube

import (
	"context"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/source"
)

// refill reads anew, until ctx ends, the slices of each Service that is back within
// the limit on endpoints. Their members were dropped, and no event will bring them.
func (c *Client) refill(ctx context.Context, store *Store) {
	backoff := retryBackoff()
	for {
		select {
		case <-ctx.Done():
			return
		case <-store.refillNeeded:
		}
		var services []object.Name
		store.Read(func(cluster *source.Cluster) { services = cluster.Refills() })
		failed := false
		for _, service := range services {
			err := c.refillService(ctx, store, service)
			if err != nil && ctx.Err() == nil {
				klog.ErrorS(err, "Cannot read the endpoints of a Service that is back within the limit; retrying", "service", service)
				store.askForRefill()
				failed = true
			}
		}
		if !failed {
			backoff = retryBackoff()
		}
		// The pause also bounds what a Service that hovers at the limit costs the API server.
		select {
		case <-ctx.Done():
			return
		case <-time.After(backoff.Step()):
		}
	}
}

// refillService replaces only the slices that nothing has touched since before its
// request was sent. What it reads of those is at least as new as what the store has seen.
func (c *Client) refillService(ctx context.Context, store *Store, service object.Name) error {
	shed := map[*object.Slice]bool{}
	var listsBefore int
	store.Read(func(cluster *source.Cluster) {
		listsBefore = store.lists[object.KindSlice]
		for _, slice := range cluster.SlicesOf(service).Slices {
			if slice.IsShed() {
				shed[slice] = true
			}
		}
	})
	r := ResourceOf(object.KindSlice)
	r.namespace, r.Selector = service.Namespace, discoveryv1.LabelServiceName+"="+service.Name
	listed, _, err := c.list(ctx, r)
	if err != nil {
		return err
	}
	inTurns(store, Cause{Other: "Service " + service.String() + " is back within the limit on endpoints"}, listed,
		func(cluster *source.Cluster, slice object.Object, impact *source.Impact) {
			// A list leaves a slice that it sheds untouched, even if its members have changed.
			if store.lists[object.KindSlice] == listsBefore && shed[object.Get[*object.Slice](cluster, slice.Key())] {
				cluster.Put(slice, impact)
			}
		})
	return nil
}
