package kube

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

const manyServices = 10_000

// nthIP returns the i-th address of a documentation range.
func nthIP(i int) netip.Addr {
	return netip.AddrFrom16([16]byte{0: 0x20, 1: 0x01, 2: 0x0d, 3: 0xb8, 13: byte(i >> 16), 14: byte(i >> 8), 15: byte(i)})
}

func serviceName(i int) cluster.Name {
	return cluster.Name{Namespace: "default", Name: fmt.Sprint("web-", i)}
}

// manySlices gives each Service one slice, whose name and endpoints differ between generations.
func manySlices(generation int) []cluster.Object {
	var list []cluster.Object
	for i := range manyServices {
		slice := &cluster.Slice{Namespace: "default", Name: fmt.Sprint("web-", i, "-", generation), Service: serviceName(i).Name}
		for j := range 5 {
			slice.Endpoints = append(slice.Endpoints, cluster.Endpoint{IP: nthIP(5*i + j + generation)})
		}
		list = append(list, slice)
	}
	return list
}

func manyServicesOnPort(port uint16) []cluster.Object {
	var list []cluster.Object
	for i := range manyServices {
		list = append(list, &cluster.Service{
			Identity: cluster.Identity{Namespace: "default", Name: serviceName(i).Name},
			VIPs:     []cluster.VIP{{IP: nthIP(1<<20 + i)}}, Ports: []cluster.ServicePort{{Number: port, Protocol: lb.TCP}},
		})
	}
	return list
}

// The benchmark's shape "tenants" measures how long the lock is held.
func TestARelistThatChangesEverythingLetsGoOfTheLock(t *testing.T) {
	store := NewStore(cluster.NewState(cluster.Options{}), nil)
	store.replace(t.Context(), cluster.KindService, manyServicesOnPort(80))
	store.replace(t.Context(), cluster.KindSlice, manySlices(0))
	notified, mostAtOnce := map[lb.Owner]bool{}, 0
	store.Listen(func(_ *cluster.State, impact *cluster.Impact, _ Cause) {
		before := len(notified)
		for _, owner := range impact.Owners {
			notified[owner] = true
		}
		mostAtOnce = max(mostAtOnce, len(notified)-before)
	})
	store.replace(t.Context(), cluster.KindSlice, manySlices(1))
	if len(notified) != manyServices {
		t.Fatalf("the listener heard of %d Services, want %d", len(notified), manyServices)
	}
	if mostAtOnce == manyServices {
		t.Error("all Services were updated under one hold of the lock")
	}
}

func TestARelistNeverLeavesAServiceWithoutItsEndpoints(t *testing.T) {
	store := NewStore(cluster.NewState(cluster.Options{}), nil)
	store.replace(t.Context(), cluster.KindSlice, manySlices(0))
	updates := 0
	store.Listen(func(c *cluster.State, impact *cluster.Impact, _ Cause) {
		updates++
		for _, owner := range impact.Owners {
			set := c.SlicesOf(cluster.Name{Namespace: owner.Namespace, Name: owner.Name})
			if len(set.Slices) != 1 {
				t.Fatalf("in update %d, %s has %d slices", updates, owner, len(set.Slices))
			}
		}
	})
	store.replace(t.Context(), cluster.KindSlice, manySlices(1))
	if updates < 2 {
		t.Errorf("the list took %d updates, and so nothing was seen between them", updates)
	}
}
