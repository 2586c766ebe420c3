package ovs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Links are the host's network interfaces.
type Links []netlink.Link

// ReadLinks lists the interfaces through netlink.
func ReadLinks() (Links, error) {
	links, err := netlink.LinkList()
	for retries := 0; errors.Is(err, netlink.ErrDumpInterrupted) && retries < 5; retries++ {
		links, err = netlink.LinkList()
	}
	if err != nil {
		return nil, fmt.Errorf("list the host's interfaces: %w", err)
	}
	return links, nil
}

// macsOn returns the MACs of the named interfaces and of the VLAN interfaces on them.
func (links Links) macsOn(names []string) []lb.MAC {
	var parents []int
	for _, link := range links {
		if slices.Contains(names, link.Attrs().Name) {
			parents = append(parents, link.Attrs().Index)
		}
	}
	var macs []lb.MAC
	for _, link := range links {
		a := link.Attrs()
		own := slices.Contains(parents, a.Index) || link.Type() == "vlan" && slices.Contains(parents, a.ParentIndex)
		if own && len(a.HardwareAddr) == len(lb.MAC{}) {
			macs = append(macs, lb.MAC(a.HardwareAddr))
		}
	}
	slices.SortFunc(macs, func(a, b lb.MAC) int { return bytes.Compare(a[:], b[:]) })
	return slices.Compact(macs)
}

// WatchLinks calls changed whenever an interface may have changed, until ctx ends.
// If a subscription cannot be made, it calls failed and tries again.
func WatchLinks(ctx context.Context, changed func(), failed func(error)) {
	for {
		round, cancel := context.WithCancel(ctx)
		updates := make(chan netlink.LinkUpdate, 16)
		if err := netlink.LinkSubscribe(updates, round.Done()); err != nil {
			failed(fmt.Errorf("watch the host's interfaces: %w", err))
		} else {
			changed()
			for range updates { // The channel also closes when the netlink buffer overruns.
				changed()
			}
		}
		cancel()
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
	}
}
