package controller

import (
	"context"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/southbound"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// southboundGrace is how long the southbound cache is still used after the connection is lost. An election or a restart
// is over sooner, and so changes no row and no status.
const southboundGrace = 15 * time.Second

// Southbound is what the controller knows of the southbound database.
type Southbound interface {
	lb.Observations
	Features() ovn.Features
	// Holds reports whether a chassis must keep its template row.
	Holds(chassis string) bool
	// Registered returns, sorted, the chassis that need flows.
	Registered() []lb.Registration
}

// noSouthbound is the view of a controller that was given no address for it.
type noSouthbound struct{ lb.Observed }

func (noSouthbound) Features() ovn.Features { return ovn.Features{} }

func (noSouthbound) Registered() []lb.Registration { return nil }

// Holds always returns true: the answer is unknown, and an empty row does no harm.
func (noSouthbound) Holds(string) bool { return true }

func (c *Controller) newSouthbound() Southbound {
	if c.settings.OVN.SouthboundAddress == "" {
		return noSouthbound{}
	}
	return southbound.NewMirror(c.noteSouthbound)
}

// followSouthbound closes southTried when the first connection succeeds or fails. Waiting for that keeps a restart from
// rewriting every owner with locality only because OVN's features are not known yet.
func (c *Controller) followSouthbound(ctx context.Context) {
	tried := sync.OnceFunc(func() {
		c.renderings.log(c.south.Features())
		close(c.southTried)
	})
	mirror, configured := c.south.(*southbound.Mirror)
	if !configured {
		klog.InfoS("Doing without the southbound database", "effect", "backends are where their IP objects say, and locality uses keyed rows", "flag", "--ovn-sb-addr")
		tried()
		return
	}
	// stopGrace cancels the pending mirror.Forget, or waits for it if it has begun.
	stopGrace := func() {}
	defer func() { stopGrace() }()
	client := c.databaseClient(southbound.Database, c.settings.OVN.SouthboundAddress, "ovn-sb")
	// A failure says nothing about the database if the attempt began before its members were known.
	informed := c.knowsMembers()
	client.Follow(ctx, func(conn *ovsdb.Conn) error {
		stopGrace()
		defer func() { stopGrace = after(southboundGrace, mirror.Forget) }()
		err := mirror.Watch(ctx, conn)
		if err != nil {
			return err
		}
		c.southConn.set(conn)
		defer c.southConn.set(nil)
		c.southbound.Up(conn.Endpoint)
		tried()
		<-conn.Context().Done()
		return context.Cause(conn.Context())
	}, func(err error) {
		c.southbound.Down(err)
		if informed {
			tried()
		}
		informed = c.knowsMembers()
	})
}

// after calls f after a delay. The function that it returns prevents that, or waits until f is done.
func after(delay time.Duration, f func()) (stop func()) {
	done := make(chan struct{})
	timer := time.AfterFunc(delay, func() {
		defer close(done)
		f()
	})
	return sync.OnceFunc(func() {
		if !timer.Stop() {
			<-done
		}
	})
}

func (c *Controller) noteSouthbound(changed southbound.Changed) {
	if changed.Features {
		c.renderings.log(c.south.Features())
	}
	if loop := c.loop.Load(); loop != nil {
		loop.NoteSouthbound(changed)
	}
}
