package daemon

import (
	"context"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
)

// portWatch watches only the IP objects of steerable Subnets, which are all that the flows
// depend on. Watching the others would cost memory on every node, and traffic at the API server.
type portWatch struct {
	// subnets are the steerable ones, sorted.
	subnets []string
	stop    func()
	// listed is closed once the objects of the Subnets are in the store. It is nil if there are none to list.
	listed <-chan struct{}
}

// follow moves the watch to the steerable Subnets, and reports whether their objects have been listed.
func (p *portWatch) follow(ctx context.Context, d *Daemon, background *sync.WaitGroup) bool {
	var subnets []string
	d.store.View(func(index cluster.Index) {
		for subnet := range cluster.All[*cluster.Subnet](index) {
			if subnet.Steerable() && len(content.IsLabelValue(subnet.Name)) == 0 {
				subnets = append(subnets, subnet.Name)
			}
		}
	})
	slices.Sort(subnets)
	if !slices.Equal(subnets, p.subnets) {
		p.restart(ctx, d, background, subnets)
	}
	select {
	case <-p.listed:
		return true
	default:
		return p.listed == nil
	}
}

func (p *portWatch) restart(ctx context.Context, d *Daemon, background *sync.WaitGroup, subnets []string) {
	if p.stop != nil {
		p.stop()
	}
	*p = portWatch{subnets: subnets}
	if len(subnets) == 0 {
		d.store.Forget(ctx, cluster.KindSwitchPort)
		return
	}
	resource := kube.ResourceOf(cluster.KindSwitchPort)
	resource.Selector = apis.LabelSubnet + " in (" + strings.Join(subnets, ",") + ")"
	listed := d.store.NextList(cluster.KindSwitchPort)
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
			d.wakeUp()
		case <-watch.Done():
		}
	})
}
