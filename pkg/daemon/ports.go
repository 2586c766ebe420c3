package daemon

import (
	"context"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/kube"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/source"
)

// portWatch follows the IP objects of the steerable Subnets alone. They keep
// the daemon from steering a pod's own address; a cluster's other IP objects
// would cost every node their memory and the API server their traffic.
type portWatch struct {
	selector string
	stop     func()
	// listed is closed once the objects of selector are in the store.
	listed <-chan struct{}
	// current is what follow last returned.
	current bool
}

// follow moves the watch to today's Subnets, and reports whether their objects have been listed.
func (p *portWatch) follow(ctx context.Context, d *Daemon, background *sync.WaitGroup) bool {
	var subnets []string
	d.store.Read(func(c *source.Cluster) {
		for s := range object.All[*object.Subnet](c) {
			if s.Steerable() && len(content.IsLabelValue(s.Name)) == 0 {
				subnets = append(subnets, s.Name)
			}
		}
	})
	slices.Sort(subnets)
	selector := ""
	if len(subnets) > 0 {
		selector = apis.LabelSubnet + " in (" + strings.Join(subnets, ",") + ")"
	}
	if selector != p.selector {
		p.restart(ctx, d, background, selector)
	}
	select {
	case <-p.listed:
		p.current = true
	default:
		p.current = selector == ""
	}
	return p.current
}

func (p *portWatch) restart(ctx context.Context, d *Daemon, background *sync.WaitGroup, selector string) {
	if p.stop != nil {
		p.stop()
	}
	*p = portWatch{selector: selector}
	if selector == "" {
		d.store.Forget(ctx, object.KindPort)
		return
	}
	resource := kube.ResourceOf(object.KindPort)
	resource.Selector = selector
	watch, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	p.listed = d.store.NextList(object.KindPort)
	p.stop = func() {
		cancel()
		<-done
	}
	background.Go(func() {
		defer close(done)
		d.client.Watch(watch, resource, d.store)
	})
}
