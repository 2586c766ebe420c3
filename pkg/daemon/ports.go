package daemon

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/flow"
	"github.com/ovnlb/ovnlb/pkg/kube"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// portWatch follows only the IP objects that the flows depend on. A cluster's
// others would cost every node their memory and the API server their traffic.
type portWatch struct {
	scope flow.PortScope
	stop  func()
	// listed is closed once the objects of scope are in the store. It is nil if there are none to list.
	listed <-chan struct{}
}

// follow moves the watch to a scope, and reports whether its objects have been listed.
func (p *portWatch) follow(ctx context.Context, d *Daemon, background *sync.WaitGroup, scope flow.PortScope) bool {
	scope.Contests = false // It makes no difference to the watch.
	if !reflect.DeepEqual(scope, p.scope) {
		p.restart(ctx, d, background, scope)
	}
	select {
	case <-p.listed:
		return true
	default:
		return p.listed == nil
	}
}

func (p *portWatch) restart(ctx context.Context, d *Daemon, background *sync.WaitGroup, scope flow.PortScope) {
	if p.stop != nil {
		p.stop()
	}
	*p = portWatch{scope: scope}
	subnets := slices.DeleteFunc(slices.Concat(scope.Steerable, scope.Contested), func(name string) bool { return len(content.IsLabelValue(name)) > 0 })
	if len(subnets) == 0 {
		d.store.Forget(ctx, object.KindPort)
		return
	}
	resource := kube.ResourceOf(object.KindPort)
	resource.Selector = apis.LabelSubnet + " in (" + strings.Join(subnets, ",") + ")"
	resource.Keep = func(o object.Object) bool {
		port, isPort := o.(*object.Port)
		return isPort && scope.Needs(port)
	}
	listed := d.store.NextList(object.KindPort)
	watch, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	p.listed = listed
	p.stop = func() {
		cancel()
		<-done
	}
	background.Go(func() {
		defer close(done)
		d.client.Watch(watch, resource, d.store)
	})
	background.Go(func() {
		select {
		case <-listed:
			d.poke()
		case <-watch.Done():
		}
	})
}
