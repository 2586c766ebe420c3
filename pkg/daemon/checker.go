package daemon

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/node/healthcheck"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
	"github.com/ovnlb/ovnlb/pkg/node/ovs"
)

// checker runs the node's health checks. It outlives every connection to the switch, and so do its verdicts.
type checker struct {
	metrics *metrics
	// wakeIntegration and wakeReport tell those loops of new flows and of new verdicts.
	wakeIntegration chan<- struct{}
	wakeReport      chan struct{}
	// wakeTicker ends the pause of a node that had no checks.
	wakeTicker chan struct{}
	// flowsVersion changes whenever flows may have a new answer.
	flowsVersion atomic.Uint64

	mu     sync.Mutex
	prober *healthcheck.Prober
	idle   bool
	// channel is nil while there is no connection to the bridge.
	channel *ovs.Channel
	// installed is our flows on the bridge, or nil while they are not known.
	installed openflow.Table
	restoring bool
	// ticked is the time of the last tick.
	ticked time.Time
}

func newChecker(m *metrics, wakeIntegration chan<- struct{}) *checker {
	c := &checker{metrics: m, wakeIntegration: wakeIntegration, wakeReport: make(chan struct{}, 1), wakeTicker: make(chan struct{}, 1), idle: true}
	c.prober = healthcheck.New(c)
	return c
}

// Probed implements healthcheck.Observer.
func (c *checker) Probed(result healthcheck.Result) {
	c.metrics.probes.WithLabelValues(string(result)).Inc()
}

// VerdictsChanged implements healthcheck.Observer.
func (c *checker) VerdictsChanged() { signal(c.wakeReport) }

// FlowsChanged implements healthcheck.Observer.
func (c *checker) FlowsChanged() {
	c.flowsVersion.Add(1)
	signal(c.wakeIntegration)
}

func (c *checker) locked(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

func (c *checker) setChecks(object *cluster.NodeCheck) {
	c.locked(func() {
		c.prober.SetChecks(object.Checks, time.Now())
		c.idle = len(object.Checks) == 0
	})
	signal(c.wakeTicker)
}

func (c *checker) flows() (flows openflow.Table) {
	c.locked(func() { flows = c.prober.Flows() })
	return flows
}

func (c *checker) setLayout(layout *ovs.Layout) {
	ports, restoring := layout.LogicalPorts(), layout.IsRestoring()
	c.locked(func() {
		c.prober.SetPorts(ports)
		c.restoring = restoring
		c.followBridge()
	})
}

func (c *checker) setInstalled(flows openflow.Table) {
	c.locked(func() {
		c.installed = flows
		c.followBridge()
	})
}

func (c *checker) setChannel(channel *ovs.Channel) {
	c.locked(func() {
		c.channel = channel
		c.followBridge()
	})
}

func (c *checker) followBridge() {
	if c.channel == nil || c.restoring {
		c.prober.SetInstalled(nil)
	} else {
		c.prober.SetInstalled(c.installed)
	}
}

// listen keeps a connection to a bridge until ctx ends.
func (c *checker) listen(ctx context.Context, flows ovs.Flows, bridge string) {
	for ctx.Err() == nil {
		connected, disconnect := context.WithCancel(ctx)
		channel, err := flows.Dial(connected, bridge, healthcheck.ControllerID)
		if err == nil {
			c.setChannel(channel)
			err = channel.Receive(c)
			c.setChannel(nil)
		}
		disconnect()
		klog.V(1).InfoS("Health checks have no connection to the bridge; retrying", "bridge", bridge, "err", err)
		select {
		case <-ctx.Done():
		case <-time.After(retryInterval):
		}
	}
}

// Frame implements ovs.Receiver.
func (c *checker) Frame(port int, frame []byte, answers *ovs.Batch) {
	c.locked(func() { c.prober.Receive(time.Now(), port, frame, answers) })
}

// LoopedBack implements ovs.Receiver.
func (c *checker) LoopedBack(serial uint32) { c.locked(func() { c.prober.LoopedBack(serial) }) }

// probe sends the probes that are due, until ctx ends.
func (c *checker) probe(ctx context.Context) {
	ticker := time.NewTicker(healthcheck.TickInterval)
	defer ticker.Stop()
	var batch ovs.Batch
	for {
		channel, idle := c.tick(&batch)
		if channel != nil {
			_ = channel.Send(&batch) // The receiver sees the same failure, and connects again.
		}
		batch.Reset()
		ticks, woken := ticker.C, c.wakeTicker
		if idle {
			ticks = nil
		} else {
			woken = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		case <-woken:
		}
	}
}

func (c *checker) tick(batch *ovs.Batch) (channel *ovs.Channel, idle bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if now.Sub(c.ticked) > healthcheck.StallTime {
		c.prober.Doubt()
	}
	c.ticked = now
	batch.Loopback(healthcheck.ControllerID, c.prober.NextLoopback())
	c.prober.Tick(now, batch)
	return c.channel, c.idle
}
