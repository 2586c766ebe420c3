package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/test/lab"
)

// The documentation ranges hold 768 IPv4 addresses, so the VIPs come from the
// range reserved for benchmarks (RFC 2544). No packet is sent to them.
const (
	serviceCIDR = "198.18.0.0/15"
	namespace   = "default"
	backendsPer = 5
)

func offset(base string, n int) netip.Addr {
	ip := netip.MustParseAddr(base).As4()
	binary.BigEndian.PutUint32(ip[:], binary.BigEndian.Uint32(ip[:])+uint32(n))
	return netip.AddrFrom4(ip)
}

type pod struct {
	name, node, subnet string
	ip                 netip.Addr
}

// app is a Service with one hand-written EndpointSlice, and its pods' IP objects.
type app struct {
	name string
	vip  netip.Addr
	pods []pod
	// uid is set once the API server has the Service.
	uid     types.UID
	feature feature
	// ingress is set with source ranges.
	ingress netip.Addr
}

func newApp(i int) app {
	a := app{name: fmt.Sprintf("app-%d", i), vip: offset("198.18.1.0", i)}
	for k := range backendsPer {
		n := backendsPer*i + k
		a.pods = append(a.pods, pod{fmt.Sprintf("%s-5d78c9869d-%05x", a.name, k), fmt.Sprintf("node-%d", n%3+1), lab.DefaultSubnet, offset("10.16.1.0", n)})
	}
	return a
}

func newApps(from, to int) []app {
	var apps []app
	for i := from; i < to; i++ {
		apps = append(apps, newApp(i))
	}
	return apps
}

// key is the app's key in a row's vips.
func (a app) key() string { return a.vip.String() + ":80" }

func (a app) service() *corev1.Service {
	s := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: a.name, Labels: map[string]string{"app": a.name}},
		Spec: corev1.ServiceSpec{
			ClusterIP: a.vip.String(),
			Ports:     []corev1.ServicePort{{Name: "http", Port: 80, TargetPort: intstr.FromInt32(8080), Protocol: corev1.ProtocolTCP}},
		},
	}
	a.addFeature(&s.Spec)
	return s
}

// fedService has what the API server would have added.
func (a app) fedService() *corev1.Service {
	s := a.service()
	s.UID = types.UID(stableID(a.name).String())
	return s
}

func (a app) slice() *discoveryv1.EndpointSlice {
	s := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: namespace, Name: a.name, Labels: map[string]string{discoveryv1.LabelServiceName: a.name}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080)), Protocol: new(corev1.ProtocolTCP)}},
	}
	for _, p := range a.pods {
		s.Endpoints = append(s.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{p.ip.String()}, NodeName: &p.node,
			Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: namespace, Name: p.name},
		})
	}
	return s
}

// replaced returns the app with its first backend at the nth of some addresses
// that no other has, and how that backend reads in a row.
func (a app) replaced(n int) (app, string) {
	first := a.pods[0]
	first.ip = offset("10.128.0.0", n)
	if a.feature == withRanges {
		first.ip = offset("10.33.0.0", n%(1<<16-1))
	}
	a.pods = append([]pod{first}, a.pods[1:]...)
	return a, first.ip.String() + ":8080"
}

func (p pod) ipObject() *unstructured.Unstructured {
	return custom("IP", p.name+"."+namespace, map[string]any{apis.LabelSubnet: p.subnet, "ovn.kubernetes.io/node-name": p.node}, map[string]any{
		"podName": p.name, "namespace": namespace, "subnet": p.subnet, "nodeName": p.node,
		"ipAddress": p.ip.String(), "v4IpAddress": p.ip.String(), "v6IpAddress": "", "macAddress": "02:00:00:00:00:01",
	})
}

func custom(kind, name string, labels, spec map[string]any) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": apis.KubeOVN.String(), "kind": kind, "metadata": map[string]any{"name": name, "labels": labels}, "spec": spec,
	}}
}

// api writes to a lab's API server.
type api struct {
	*lab.Lab
	kube kubernetes.Interface
}

// newAPI also stops kube-controller-manager: the benchmark writes the slices itself.
func newAPI(l *lab.Lab) api {
	check(l.ControllerManager.Kill())
	config := rest.CopyConfig(l.Config)
	config.ContentType, config.DisableCompression = "application/vnd.kubernetes.protobuf", true
	return api{l, must(kubernetes.NewForConfig(config))}
}

func (c api) createService(s *corev1.Service) *corev1.Service {
	return must(c.kube.CoreV1().Services(namespace).Create(context.Background(), s, metav1.CreateOptions{}))
}

func (c api) deleteService(name string) {
	check(c.kube.CoreV1().Services(namespace).Delete(context.Background(), name, metav1.DeleteOptions{}))
}

func (c api) updateSlice(s *discoveryv1.EndpointSlice) {
	must(c.kube.DiscoveryV1().EndpointSlices(namespace).Update(context.Background(), s, metav1.UpdateOptions{}))
}

func (c api) createCustom(plural string, object *unstructured.Unstructured) {
	must(c.Dynamic.Resource(apis.KubeOVN.WithResource(plural)).Create(context.Background(), object, metav1.CreateOptions{}))
}

// createBackends makes everything of an app but its Service.
func (c api) createBackends(a app) {
	for _, p := range a.pods {
		c.createCustom("ips", p.ipObject())
	}
	c.createSliceOf(a)
}

func (c api) createApps(apps []app) {
	inParallel(len(apps), func(i int) {
		c.createBackends(apps[i])
		apps[i].uid = c.createService(apps[i].service()).UID
		if apps[i].ingress.IsValid() {
			check(c.SetIngress(namespace, apps[i].name, apps[i].ingress))
		}
	})
}

const workers = 16

func inParallel(n int, f func(i int)) {
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(workers)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		group.Go(func() error { return attempt(func() { f(i) }) })
	}
	check(group.Wait())
}
