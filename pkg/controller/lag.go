package controller

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/controller/leader"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn/southbound"
)

// Each chassis reports the nb_cfg that its flows have reached. Raising that number recomputes nothing, but every chassis
// answers with a southbound write. So it is raised only after changes, at an interval that grows with the cluster.
const lagInterval, lagIntervalPerNode = 5 * time.Second, 50 * time.Millisecond

// watchLag counts the nodes that have not applied, within one interval, what was written before it. It runs until ctx ends.
func (c *Controller) watchLag(ctx context.Context, term *leader.Term) {
	defer c.metrics.lagging.Set(0)
	var nodes []lb.Node
	var sequence int64
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(lagInterval + time.Duration(len(nodes))*lagIntervalPerNode):
		}
		c.store.Read(func(state *cluster.State) { nodes = state.Nodes() })
		c.countLagging(ctx, nodes, sequence)
		sequence = c.markWrites(ctx, term)
	}
}

// countLagging keeps the last count while it cannot know better.
func (c *Controller) countLagging(ctx context.Context, nodes []lb.Node, sequence int64) {
	conn, _ := c.southConn.get()
	if conn == nil || sequence == 0 {
		return
	}
	lagging, err := southbound.Lagging(ctx, conn, nodes, sequence)
	if err != nil {
		klog.V(2).InfoS("Cannot tell which nodes lag", "err", err)
		return
	}
	c.metrics.lagging.Set(float64(len(lagging)))
}

// markWrites raises nb_cfg if anything was written since it last did, and returns nb_cfg, or zero without a session.
func (c *Controller) markWrites(ctx context.Context, term *leader.Term) int64 {
	session, _ := c.session.get()
	if session == nil {
		return 0
	}
	if !term.Expired() && c.metrics.unmarked.Swap(false) {
		if err := session.Mark(ctx); err != nil {
			klog.V(2).InfoS("Cannot raise nb_cfg", "err", err)
			c.metrics.unmarked.Store(true)
		}
	}
	return session.Sequence()
}
