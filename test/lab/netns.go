package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"unsafe"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// namespace is a network namespace that `ip netns` can see. Nil stands for the lab's own.
type namespace struct {
	name string
}

func (l *Lab) newNamespace(name string) (*namespace, error) {
	err := onOwnThread(func() error {
		handle, err := netns.NewNamed(name)
		if err != nil {
			return err
		}
		return errors.Join(
			handle.Close(),
			// Addresses must work at once, and come only from the lab.
			sysctl("ipv6/conf/default/accept_dad", "0"),
			sysctl("ipv6/conf/default/accept_ra", "0"),
			sysctl("ipv6/conf/default/router_solicitations", "0"),
			sysctl("ipv4/conf/all/rp_filter", "0"),
			sysctl("ipv4/conf/default/rp_filter", "0"),
			sysctl("ipv4/conf/all/arp_ignore", "1"),
			// The ports above are Host.Open's to hand out.
			sysctl("ipv4/ip_local_port_range", fmt.Sprintf("15000 %d", firstSourcePort-1)),
			stretchSCTP(),
			linkUp("lo"),
		)
	})
	if err != nil {
		return nil, fmt.Errorf("making network namespace %s: %w", name, err)
	}
	ns := &namespace{name: name}
	l.onClose(ns.remove)
	return ns, nil
}

func (n *namespace) remove() error {
	if _, err := os.Stat("/run/netns/" + n.name); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return netns.DeleteNamed(n.name)
}

// do runs f in the namespace. Sockets and processes that f makes stay there; goroutines do not.
func (n *namespace) do(f func() error) error {
	if n == nil {
		return f()
	}
	return onOwnThread(func() error {
		handle, err := netns.GetFromName(n.name)
		if err != nil {
			return fmt.Errorf("entering network namespace %s: %w", n.name, err)
		}
		if err := errors.Join(netns.Set(handle), handle.Close()); err != nil {
			return err
		}
		return f()
	})
}

// onOwnThread lets f change its thread's network namespace. A thread that
// cannot be brought back stays locked, so the runtime discards it.
func onOwnThread(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := netns.Get()
		if err != nil {
			done <- err
			return
		}
		err = f()
		back := netns.Set(home)
		if back == nil {
			runtime.UnlockOSThread()
		}
		done <- errors.Join(err, back, home.Close())
	}()
	return <-done
}

// cableEnd is one end of a veth pair.
type cableEnd struct {
	ns   *namespace
	name string
	// mac is set on an end that a kernel uses. An end without one is for a switch.
	mac net.HardwareAddr
}

func cable(a, b cableEnd, mtu int) error {
	peer, err := netns.GetFromName(b.ns.name)
	if err != nil {
		return err
	}
	err = a.ns.do(func() error {
		veth := netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.HardwareAddr, veth.MTU = a.name, a.mac, mtu
		veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = b.name, b.mac, netlink.NsFd(peer)
		return netlink.LinkAdd(veth)
	})
	if err := errors.Join(err, peer.Close()); err != nil {
		return fmt.Errorf("making veth pair %s and %s: %w", a.name, b.name, err)
	}
	return errors.Join(a.bringUp(), b.bringUp())
}

func (e cableEnd) bringUp() error {
	return e.ns.do(func() error {
		if e.mac == nil {
			// The userspace datapath only copies frames, so the kernel sees them too and must not answer.
			err := errors.Join(sysctl("ipv6/conf/"+e.name+"/disable_ipv6", "1"), onLink(e.name, netlink.LinkSetARPOff))
			if err != nil {
				return err
			}
		}
		if InKernel() {
			return linkUp(e.name)
		}
		return errors.Join(disableChecksumOffload(e.name), linkUp(e.name))
	})
}

// disableChecksumOffload makes the kernel finish checksums, as the userspace datapath does not.
func disableChecksumOffload(link string) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	type ethtoolValue struct{ command, data uint32 }
	request := struct {
		name  [unix.IFNAMSIZ]byte
		value *ethtoolValue
		_     [16]byte
	}{value: &ethtoolValue{command: unix.ETHTOOL_STXCSUM, data: 0}}
	copy(request.name[:], link)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		err = fmt.Errorf("turning off checksum offload on %s: %w", link, errno)
	}
	return errors.Join(err, unix.Close(fd))
}

// The functions below act on the calling thread's namespace.

func sysctl(key, value string) error {
	return os.WriteFile("/proc/sys/net/"+key, []byte(value), 0)
}

func enableForwarding() error {
	return errors.Join(sysctl("ipv4/ip_forward", "1"), sysctl("ipv6/conf/all/forwarding", "1"))
}

func onLink(name string, f func(netlink.Link) error) error {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = f(link)
	}
	if err != nil {
		return fmt.Errorf("link %s: %w", name, err)
	}
	return nil
}

func linkUp(name string) error { return onLink(name, netlink.LinkSetUp) }

func addAddress(name string, prefixes ...netip.Prefix) error {
	return onLink(name, func(link netlink.Link) error {
		for _, prefix := range prefixes {
			address := &netlink.Addr{IPNet: ipNet(prefix)}
			if prefix.Addr().Is6() {
				address.Flags = unix.IFA_F_NODAD
			}
			if err := netlink.AddrReplace(link, address); err != nil {
				return fmt.Errorf("adding %s: %w", prefix, err)
			}
		}
		return nil
	})
}

// addRoute routes a prefix through the gateway of its family, if there is one. Table 0 is the main one.
func addRoute(name string, to netip.Prefix, gateways Addrs, table int) error {
	gateway := gateways.like(to.Addr())
	if !gateway.IsValid() {
		return nil
	}
	return onLink(name, func(link netlink.Link) error {
		return netlink.RouteReplace(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(to), Gw: gateway.AsSlice(), Table: table})
	})
}

func addDefaultRoutes(name string, gateways Addrs, table int) error {
	return errors.Join(addRoute(name, anyIPv4, gateways, table), addRoute(name, anyIPv6, gateways, table))
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

// addSecondary adds addresses that the kernel does not choose as a source by itself.
func addSecondary(name string, prefixes ...netip.Prefix) error {
	return onLink(name, func(link netlink.Link) error {
		for _, prefix := range prefixes {
			address := &netlink.Addr{IPNet: ipNet(prefix)}
			if prefix.Addr().Is6() {
				// With no preferred lifetime it is deprecated from the start.
				address.Flags, address.ValidLft = unix.IFA_F_NODAD, 1<<30
			}
			if err := netlink.AddrReplace(link, address); err != nil {
				return fmt.Errorf("adding %s: %w", prefix, err)
			}
		}
		return nil
	})
}

func removeAddress(name string, prefixes ...netip.Prefix) error {
	return onLink(name, func(link netlink.Link) error {
		var errs []error
		for _, prefix := range prefixes {
			errs = append(errs, netlink.AddrDel(link, &netlink.Addr{IPNet: ipNet(prefix)}))
		}
		return errors.Join(errs...)
	})
}

func addLinkRoutes(name string, onLinkRanges ranges, table int) error {
	return onLink(name, func(link netlink.Link) error {
		var errs []error
		for _, prefix := range onLinkRanges {
			route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(prefix), Scope: netlink.SCOPE_LINK, Table: table}
			errs = append(errs, netlink.RouteReplace(route))
		}
		return errors.Join(errs...)
	})
}
