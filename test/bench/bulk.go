package main

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/ovnlb/ovnlb/test/lab"
)

// bulk stands in front of the lab's API server, and begins its lists with objects that
// never change and would take minutes to create. All else is the API server's own.
type bulk struct {
	lab    *lab.Lab
	server *httptest.Server
	proxy  *httputil.ReverseProxy
	apps   []app
	pods   []pod
}

const bulkToken = "bulk-"

// newBulk adds the apps, and the IP objects of their pods and of some others.
func (c api) newBulk(apps []app, others []pod) *bulk {
	target := must(url.Parse(c.Config.Host))
	b := &bulk{lab: c.Lab, proxy: httputil.NewSingleHostReverseProxy(target), apps: apps}
	b.pods = append(b.pods, others...)
	for _, a := range apps {
		b.pods = append(b.pods, a.pods...)
	}
	b.proxy.Transport, b.proxy.FlushInterval = must(rest.TransportFor(c.Config)), -1
	// A program that stops breaks its watches, which is no news.
	b.proxy.ErrorLog = log.New(io.Discard, "", 0)
	// The nodes can reach the API server's address, and no other of this namespace.
	listener := must(net.Listen("tcp", net.JoinHostPort(target.Hostname(), "0")))
	b.server = &httptest.Server{Listener: listener, Config: &http.Server{Handler: b}}
	b.server.Start()
	return b
}

func (b *bulk) close() {
	// With the listener closed first, no program can open a watch that Close would wait for.
	check(b.server.Listener.Close())
	b.server.CloseClientConnections()
	b.server.Close()
}

// args are the flags that point a program at the bulk.
func (b *bulk) args() []string {
	return []string{"--kubeconfig=" + kubeconfigFor(b.lab, b.server.URL), "--enable-pprof"}
}

func (b *bulk) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query, plural := r.URL.Query(), path.Base(r.URL.Path)
	total := map[string]int{"services": len(b.apps), "endpointslices": len(b.apps), "ips": len(b.pods)}[plural]
	place, ours := strings.CutPrefix(query.Get("continue"), bulkToken)
	// The daemon asks for the IP objects of underlays alone, and the bulk has none.
	narrowed := query.Has("watch") || plural == "ips" && query.Has("labelSelector")
	if r.Method != http.MethodGet || narrowed || place != "" && !ours {
		b.proxy.ServeHTTP(w, r)
		return
	}
	from, _ := strconv.Atoi(place) // The first page has none.
	if from >= total {
		query.Del("continue")
		r.URL.RawQuery = query.Encode()
		b.proxy.ServeHTTP(w, r)
		return
	}
	to := min(total, from+feederPage)
	// ovnlb watches from the version of the last page, which is the API server's.
	p := b.page(plural, from, to, metav1.ListMeta{Continue: bulkToken + strconv.Itoa(to)})
	w.Header().Set("Content-Type", p.contentType)
	_, _ = w.Write(p.body) // The program may have been stopped.
}

func (b *bulk) page(plural string, from, to int, meta metav1.ListMeta) page {
	switch plural {
	case "services":
		list := &corev1.ServiceList{ListMeta: meta}
		for _, a := range b.apps[from:to] {
			list.Items = append(list.Items, *a.fedService())
		}
		return protobufPage(list)
	case "endpointslices":
		list := &discoveryv1.EndpointSliceList{ListMeta: meta}
		for _, a := range b.apps[from:to] {
			list.Items = append(list.Items, *a.slice())
		}
		return protobufPage(list)
	default:
		var objects []*unstructured.Unstructured
		for _, p := range b.pods[from:to] {
			objects = append(objects, p.ipObject())
		}
		return jsonPage(objects, meta)
	}
}
