package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ovnlb/ovnlb/test/lab"
)

// feeder stands in for the API server where creating the objects would take too
// long. It serves lists that are encoded beforehand, and a watch of slices.
type feeder struct {
	*httptest.Server
	pages  map[string][]page
	events chan *discoveryv1.EndpointSlice
}

type page struct {
	contentType string
	body        []byte
}

// feed is what a feeder serves.
type feed struct {
	apps []app
	// subnets holds each one's VPC.
	subnets map[string]string
	// idle are pods behind no Service.
	idle []pod
}

const feederPage = 1000

func newFeeder(in feed) *feeder {
	f := &feeder{pages: map[string][]page{}, events: make(chan *discoveryv1.EndpointSlice)}
	pods := slices.Clone(in.idle)
	var services []corev1.Service
	var endpointSlices []discoveryv1.EndpointSlice
	for _, a := range in.apps {
		pods, services = append(pods, a.pods...), append(services, *a.fedService())
		endpointSlices = append(endpointSlices, a.splitSlices()...)
	}
	addPages(f, "services", services, func(items []corev1.Service, meta metav1.ListMeta) page {
		return protobufPage(&corev1.ServiceList{ListMeta: meta, Items: items})
	})
	addPages(f, "endpointslices", endpointSlices, func(items []discoveryv1.EndpointSlice, meta metav1.ListMeta) page {
		return protobufPage(&discoveryv1.EndpointSliceList{ListMeta: meta, Items: items})
	})
	f.pages["nodes"] = []page{protobufPage(&corev1.NodeList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}})}
	f.pages["endpoints"] = []page{protobufPage(&corev1.EndpointsList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}})}
	addPages(f, "ips", pods, func(items []pod, meta metav1.ListMeta) page {
		var objects []*unstructured.Unstructured
		for _, p := range items {
			objects = append(objects, p.ipObject())
		}
		return jsonPage(objects, meta)
	})
	var subnets []*unstructured.Unstructured
	for name, vpc := range in.subnets {
		subnets = append(subnets, custom("Subnet", name, nil, object{"vpc": vpc, "cidrBlock": "10.0.0.0/8"}))
	}
	addPages(f, "subnets", subnets, jsonPage)
	f.Server = httptest.NewServer(f)
	return f
}

// splitSlices gives an app slices of 100 endpoints, as Kubernetes does.
func (a app) splitSlices() []discoveryv1.EndpointSlice {
	var out []discoveryv1.EndpointSlice
	for pods := range slices.Chunk(a.pods, 100) {
		slice := app{name: a.name, pods: pods}.slice()
		slice.Name = fmt.Sprintf("%s-%d", a.name, len(out))
		out = append(out, *slice)
	}
	return out
}

func addPages[T any](f *feeder, plural string, all []T, encode func([]T, metav1.ListMeta) page) {
	for items := range slices.Chunk(all, feederPage) {
		meta := metav1.ListMeta{ResourceVersion: "1"}
		if next := len(f.pages[plural]) + 1; next*feederPage < len(all) {
			meta.Continue = strconv.Itoa(next)
		}
		f.pages[plural] = append(f.pages[plural], encode(items, meta))
	}
}

func protobufPage(list runtime.Object) page {
	info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	kinds, _, err := scheme.Scheme.ObjectKinds(list)
	check(err)
	list.GetObjectKind().SetGroupVersionKind(kinds[0])
	return page{info.MediaType, must(runtime.Encode(info.Serializer, list))}
}

func jsonPage(items []*unstructured.Unstructured, meta metav1.ListMeta) page {
	return page{runtime.ContentTypeJSON, must(json.Marshal(object{"metadata": meta, "items": items}))}
}

func (f *feeder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	plural := path.Base(r.URL.Path)
	pages, known := f.pages[plural]
	switch {
	case plural == "readyz":
	case !known:
		http.NotFound(w, r)
	case r.URL.Query().Has("watch"):
		f.watch(w, r, plural)
	default:
		n, _ := strconv.Atoi(r.URL.Query().Get("continue")) // The first page has none.
		w.Header().Set("Content-Type", pages[n].contentType)
		_, _ = w.Write(pages[n].body) // The controller may have been stopped.
	}
}

func (f *feeder) watch(w http.ResponseWriter, r *http.Request, plural string) {
	events := f.events
	if plural != "endpointslices" {
		events = nil
	}
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	for http.NewResponseController(w).Flush() == nil {
		select {
		case <-r.Context().Done():
			return
		case slice := <-events:
			slice.APIVersion, slice.Kind, slice.ResourceVersion = discoveryv1.SchemeGroupVersion.String(), "EndpointSlice", "2"
			if json.NewEncoder(w).Encode(object{"type": "MODIFIED", "object": slice}) != nil {
				return
			}
		}
	}
}

// args are the flags that point a controller at the feeder.
func (f *feeder) args(l *lab.Lab) []string {
	return []string{"--kubeconfig=" + kubeconfigFor(l, f.URL), "--leader-elect=false", "--enable-pprof"}
}

// kubeconfigFor writes a file that names a stand-in for the API server, and returns its path.
func kubeconfigFor(l *lab.Lab, server string) string {
	file := filepath.Join(l.Dir, "feeder.kubeconfig")
	check(clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"feeder": {Server: server}},
		Contexts: map[string]*clientcmdapi.Context{"feeder": {Cluster: "feeder"}}, CurrentContext: "feeder",
	}, file))
	return file
}
