package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ovnlb/ovnlb/pkg/node/host"
)

// ipvsLink has the Services' addresses in kube-proxy's IPVS mode. The kernel then makes such an address the source of
// the node's own connections to it, also of those that our table translates. They all break when the link goes.
const ipvsLink = "kube-ipvs0"

// readIPVS adds to a Status what still depends on kube-proxy's IPVS mode.
func readIPVS(status *host.Status) error {
	link, err := netlink.LinkByName(ipvsLink)
	if errors.As(err, &netlink.LinkNotFoundError{}) {
		return nil
	}
	if err != nil {
		return err
	}
	routes, err := localRoutes(link)
	if err != nil {
		return err
	}
	status.KubeProxyRules = append(status.KubeProxyRules, "link "+ipvsLink)
	status.IPVSSources = slices.ContainsFunc(routes, isOwnSource)
	connections, _ := os.ReadFile("/proc/net/ip_vs_conn") // A kernel without IPVS has no such file.
	status.IPVSConnections = bytes.Count(connections, []byte(" ESTABLISHED "))

	onLink := map[string]bool{}
	for _, route := range routes {
		onLink[route.Dst.IP.String()] = true
	}
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		sockets, _ := netlink.SocketDiagTCP(family) // A kernel may lack IPv6.
		for _, socket := range sockets {
			if socket.State == netlink.TCP_ESTABLISHED && onLink[socket.ID.Source.String()] {
				status.IPVSConnections++
			}
		}
	}
	return nil
}

// localRoutes returns the routes that make a link's addresses local.
func localRoutes(link netlink.Link) ([]netlink.Route, error) {
	local := &netlink.Route{LinkIndex: link.Attrs().Index, Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL}
	routes, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, local, netlink.RT_FILTER_OIF|netlink.RT_FILTER_TABLE|netlink.RT_FILTER_TYPE)
	return slices.DeleteFunc(routes, func(route netlink.Route) bool { return route.Dst.IP.IsLinkLocalUnicast() }), err
}

func isOwnSource(route netlink.Route) bool { return route.Src == nil || route.Src.Equal(route.Dst.IP) }

// LeaveIPVS gives the node's new connections to Services the source that they will have without the ipvsLink.
// The routes that it writes go with that link.
func LeaveIPVS() error {
	link, err := netlink.LinkByName(ipvsLink)
	if err != nil {
		return fmt.Errorf("find the link %s: %w", ipvsLink, err)
	}
	// kube-proxy leaves it down, and only a link that is up takes IPv6 routes.
	if err := netlink.LinkSetUp(link); err != nil {
		return fmt.Errorf("bring %s up: %w", ipvsLink, err)
	}
	routes, err := localRoutes(link)
	if err != nil {
		return err
	}
	for _, route := range routes {
		if !isOwnSource(route) {
			continue
		}
		if err := setSource(route); err != nil {
			return fmt.Errorf("choose a source for %s: %w", route.Dst.IP, err)
		}
	}
	return nil
}

func setSource(old netlink.Route) error {
	// These documentation addresses stand for any that the default route leads to. Nothing is sent to them.
	beyond := net.ParseIP("192.0.2.0")
	if old.Family == netlink.FAMILY_V6 {
		beyond = net.ParseIP("2001:db8::")
	}
	outward, err := netlink.RouteGet(beyond)
	if err != nil {
		return fmt.Errorf("look up the default route: %w", err)
	}
	// The kernel's IPv6 route has a metric that no program can ask for, so it cannot be replaced in one step.
	route := old
	route.Src, route.Priority, route.Protocol = outward[0].Src, 1, unix.RTPROT_STATIC
	if err := netlink.RouteReplace(&route); err != nil {
		return err
	}
	return netlink.RouteDel(&old)
}
