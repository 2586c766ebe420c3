package proxy

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/node/host"
)

// sweepInterval is the least time between two readings of the conntrack table.
const sweepInterval = 500 * time.Millisecond

// sweeper deletes stale UDP flows. Reading conntrack can be slow, so it has a goroutine of its own.
type sweeper struct {
	metrics   *metrics
	frontends atomic.Pointer[host.UDPFrontends]
	wake      chan struct{}
}

func newSweeper(m *metrics) *sweeper { return &sweeper{metrics: m, wake: make(chan struct{}, 1)} }

// follow asks for a sweep by Frontends that the table already has.
func (s *sweeper) follow(frontends *host.UDPFrontends) {
	s.frontends.Store(frontends)
	signal(s.wake)
}

func (s *sweeper) run(ctx context.Context) {
	failing := false
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		}
		err := s.sweep()
		if err != nil && !failing {
			klog.ErrorS(err, "Cannot delete stale UDP flows; retrying")
		}
		if failing = err != nil; failing {
			signal(s.wake)
		}
		select {
		case <-ctx.Done():
		case <-time.After(sweepInterval):
		}
	}
}

func (s *sweeper) sweep() error {
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		return err
	}
	filter := staleFilter{frontends: s.frontends.Load(), own: map[netip.Addr]bool{}}
	for _, address := range addresses {
		if network, isIP := address.(*net.IPNet); isIP {
			filter.own[addrOf(network.IP)] = true
		}
	}
	var errs []error
	for _, family := range []netlink.InetFamily{unix.AF_INET, unix.AF_INET6} {
		deleted, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, filter)
		s.metrics.staleFlows.Add(float64(deleted))
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

type staleFilter struct {
	frontends *host.UDPFrontends
	own       map[netip.Addr]bool
}

// MatchConntrackFlow implements netlink.CustomConntrackFilter. Zones other than 0 are Open vSwitch's.
func (f staleFilter) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	if flow.Zone != 0 || flow.Forward.Protocol != unix.IPPROTO_UDP {
		return false
	}
	return f.frontends.IsStale(host.UDPFlow{
		Client:  addrOf(flow.Forward.SrcIP),
		To:      netip.AddrPortFrom(addrOf(flow.Forward.DstIP), flow.Forward.DstPort),
		Backend: netip.AddrPortFrom(addrOf(flow.Reverse.SrcIP), flow.Reverse.SrcPort),
		Mark:    flow.Mark,
	}, f.own)
}

func addrOf(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}
