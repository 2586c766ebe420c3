package kube

import (
	"fmt"
	"net/http"
	"runtime"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/cluster"
)

// usualSlice is what Kubernetes writes for the i-th Service, which selects a Deployment of five pods.
func usualSlice(i int) discoveryv1.EndpointSlice {
	service := serviceName(i)
	owner := metav1.OwnerReference{Kind: "Service", Name: service.Name, UID: types.UID(fmt.Sprintf("%036d", i)), Controller: new(true)}
	slice := discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: service.Namespace, Name: service.Name + "-x7k2p",
			Labels: map[string]string{discoveryv1.LabelServiceName: service.Name}, OwnerReferences: []metav1.OwnerReference{owner},
		},
		AddressType: discoveryv1.AddressTypeIPv6,
		Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080))}},
	}
	for j := range 5 {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{nthIP(5*i + j).String()}, NodeName: new(fmt.Sprint("worker-", (i+31*j)%100)),
			TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: fmt.Sprintf("%s-5d78c9869d-%dk2p7", service.Name, j)},
		})
	}
	return slice
}

func liveHeap() int {
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestTheDaemonsSlicesTakeLittleMemory(t *testing.T) {
	const services = 2_500
	var items []discoveryv1.EndpointSlice
	for i := range services {
		items = append(items, usualSlice(i))
	}
	page := encodePage(t, asProto, "", items...)
	client := clientOf(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(page) })
	state := cluster.NewState(cluster.Options{SteeringOnly: true})

	before := liveHeap()
	objects, _, err := client.List(t.Context(), ResourceOf(cluster.KindSlice), state.Options())
	if err != nil {
		t.Fatal(err)
	}
	// The list counts too, since the peak is at the start.
	listed := (liveHeap() - before) / services
	state.Replace(cluster.KindSlice, objects, nil)
	stored := (liveHeap() - before) / services

	t.Logf("a slice takes %d bytes in a list, and %d in the State", listed, stored)
	if listed > 350 || stored > 500 {
		t.Error("want at most 350 and 500")
	}
	if got := state.SlicesOf(serviceName(7)).Size.IPv6; got != 5 {
		t.Errorf("a Service has %d endpoints, want 5", got)
	}
}
