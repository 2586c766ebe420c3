package lab

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
)

// vipAllocator gives Vip objects their addresses, as Kube-OVN does even with its own balancer off.
type vipAllocator struct {
	lab    *Lab
	store  cache.Store
	wake   chan struct{}
	paused atomic.Bool
	leases map[types.UID]vipLease
}

type vipLease struct {
	subnet *Subnet
	ips    Addrs
	mac    string
	// port is set for the type switch_lb_vip, which has a logical port that answers ARP.
	port string
}

// PauseVips leaves new Vip objects without an address, until it is called with false.
func (l *Lab) PauseVips(paused bool) {
	if l.vips != nil {
		l.vips.paused.Store(paused)
		l.vips.kick()
	}
}

func (l *Lab) startVipAllocator() error {
	if !l.hasCRD("Vip") {
		return nil
	}
	informer := dynamicinformer.NewFilteredDynamicInformer(l.Dynamic, Vips, "", 0, nil, nil).Informer()
	a := &vipAllocator{lab: l, store: informer.GetStore(), wake: make(chan struct{}, 1), leases: map[types.UID]vipLease{}}
	l.vips = a
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { a.kick() },
		UpdateFunc: func(_, _ any) { a.kick() },
		DeleteFunc: func(any) { a.kick() },
	})
	// Tests take the API server away on purpose.
	if err := errors.Join(err, informer.SetWatchErrorHandlerWithContext(func(context.Context, *cache.Reflector, error) {})); err != nil {
		return err
	}
	var running sync.WaitGroup
	running.Go(a.run)
	go informer.RunWithContext(l.ctx)
	l.onClose(func() error { running.Wait(); return nil })
	return nil
}

func (a *vipAllocator) kick() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

func (a *vipAllocator) run() {
	for {
		select {
		case <-a.lab.ctx.Done():
			return
		case <-a.wake:
			if !a.paused.Load() && a.sync() != nil {
				time.AfterFunc(200*time.Millisecond, a.kick)
			}
		}
	}
}

func (a *vipAllocator) sync() error {
	vips := map[types.UID]*unstructured.Unstructured{}
	for _, item := range a.store.List() {
		if vip, ok := item.(*unstructured.Unstructured); ok {
			vips[vip.GetUID()] = vip
		}
	}
	var errs []error
	for uid, lease := range a.leases {
		if vips[uid] != nil {
			continue
		}
		if lease.port != "" {
			if _, err := a.lab.NBCtl("--if-exists", "lsp-del", lease.port); err != nil {
				return err
			}
		}
		lease.subnet.release(lease.ips)
		delete(a.leases, uid)
	}
	for _, vip := range vips {
		if textAt(vip, "status", "v4ip")+textAt(vip, "status", "v6ip") == "" {
			errs = append(errs, a.fill(vip))
		}
	}
	return errors.Join(errs...)
}

func (a *vipAllocator) fill(vip *unstructured.Unstructured) (err error) {
	lease, found := a.leases[vip.GetUID()]
	if !found {
		if lease, err = a.grant(vip); err != nil {
			return err
		}
		a.leases[vip.GetUID()] = lease
	}
	v4, v6 := textOrEmpty(lease.ips.V4()), textOrEmpty(lease.ips.V6())
	patch, err := json.Marshal(fields{
		"metadata": fields{"uid": vip.GetUID(), "labels": fields{"ovn.kubernetes.io/subnet": lease.subnet.Name, "ovn.kubernetes.io/ip_reserved": ""}},
		"spec":     fields{"v4ip": v4, "v6ip": v6, "macAddress": lease.mac},
		"status":   fields{"v4ip": v4, "v6ip": v6, "mac": lease.mac, "type": textAt(vip, "spec", "type")},
	})
	if err != nil {
		return err
	}
	ctx, cancel := a.lab.bounded()
	defer cancel()
	_, err = a.lab.Dynamic.Resource(Vips).Patch(ctx, vip.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
	return ignoreNotFound(err)
}

func (a *vipAllocator) grant(vip *unstructured.Unstructured) (lease vipLease, err error) {
	if lease.subnet = a.lab.Subnet(textAt(vip, "spec", "subnet")); lease.subnet == nil {
		return lease, fmt.Errorf("the subnet of Vip %s does not exist", vip.GetName())
	}
	for _, field := range []string{"v4ip", "v6ip"} {
		if addr, err := netip.ParseAddr(textAt(vip, "spec", field)); err == nil {
			lease.ips = append(lease.ips, addr)
		}
	}
	if lease.ips != nil {
		lease.subnet.reserve(lease.ips)
	} else if lease.ips, err = lease.subnet.allocate(); err != nil {
		return lease, err
	}
	lease.mac = a.lab.newMAC().String()
	if textAt(vip, "spec", "type") != "switch_lb_vip" {
		return lease, nil
	}
	lease.port, lease.mac = vip.GetName()+"."+textAt(vip, "spec", "namespace"), lease.subnet.RouterMAC.String()
	// Some builds of Kube-OVN give the port a MAC of its own. Here the spec asks for that.
	lease.mac = cmp.Or(textAt(vip, "spec", "macAddress"), lease.mac)
	mac, err := net.ParseMAC(lease.mac)
	if err != nil {
		lease.subnet.release(lease.ips)
		return lease, err
	}
	var c commands
	c.addPort(lease.subnet, lease.port, mac, lease.ips, "options:arp_proxy=true")
	if _, err = a.lab.NBCtl(c...); err != nil {
		lease.subnet.release(lease.ips)
	}
	return lease, err
}

// textAt returns "" for a field that is missing or is not a string.
func textAt(object *unstructured.Unstructured, path ...string) string {
	text, _, _ := unstructured.NestedString(object.Object, path...)
	return text
}
