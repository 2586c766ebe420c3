package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	execs "github.com/ovnlb/ovnlb/test/e2e/kubelet"
	"github.com/ovnlb/ovnlb/test/lab"
)

// kubelet stands in for those of all nodes.
type kubelet struct {
	lab      *lab.Lab
	objects  listers.PodLister
	resolver resolver

	// started holds the UIDs of the pods that have been taken up, and containers holds each by NAMESPACE/POD/CONTAINER.
	started, containers sync.Map
}

// startKubelets runs the pods that are bound to the lab's nodes, until ctx ends.
func startKubelets(ctx context.Context, l *lab.Lab) error {
	factory := informers.NewSharedInformerFactory(l.Kube, 0)
	k := &kubelet{lab: l, objects: factory.Core().V1().Pods().Lister(), resolver: resolver{factory.Core().V1().Services().Lister()}}
	server := httptest.NewUnstartedServer(k)
	_ = server.Listener.Close() // It is on the loopback, which the control plane does not share with a guest.
	var err error
	if server.Listener, err = net.Listen("tcp4", net.JoinHostPort(lab.AddressForControlPlane().String(), "0")); err != nil {
		return err
	}
	server.StartTLS()
	context.AfterFunc(ctx, server.Close)
	for i, node := range l.Nodes {
		if err := k.register(ctx, node, fmt.Sprint("zone-", 1+i%zones), server.Listener.Addr().(*net.TCPAddr)); err != nil {
			return err
		}
	}
	takeUp := func(object any) { k.takeUp(ctx, object.(*corev1.Pod)) }
	_, err = factory.Core().V1().Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: takeUp, UpdateFunc: func(_, object any) { takeUp(object) }})
	factory.StartWithContext(ctx)
	return err
}

// register gives a Node what the scheduler and the API server need. That looks for the kubelet at the InternalDNS address.
func (k *kubelet) register(ctx context.Context, node *lab.Node, zone string, at *net.TCPAddr) error {
	const room = `{"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "250"}`
	patch := fmt.Appendf(nil, `[{"op": "add", "path": "/status/addresses/-", "value": {"type": "InternalDNS", "address": "%s"}},
		{"op": "add", "path": "/status/addresses/-", "value": {"type": "Hostname", "address": "%s"}},
		{"op": "add", "path": "/status/daemonEndpoints", "value": {"kubeletEndpoint": {"Port": %d}}},
		{"op": "add", "path": "/status/capacity", "value": %[4]s}, {"op": "add", "path": "/status/allocatable", "value": %[4]s}]`, at.IP, node.Name, at.Port, room)
	if _, err := k.lab.Kube.CoreV1().Nodes().Patch(ctx, node.Name, types.JSONPatchType, patch, metav1.PatchOptions{}, "status"); err != nil {
		return err
	}
	// The zone comes last, since only a change to that makes the EndpointSlice controller read the capacity again.
	_, err := k.lab.Kubectl("label", "--overwrite", "node", node.Name, corev1.LabelTopologyZone+"="+zone)
	return errors.Join(err, k.resolver.serveIn(ctx, node.Host))
}

func (k *kubelet) takeUp(ctx context.Context, object *corev1.Pod) {
	at := slices.IndexFunc(k.lab.Nodes, func(n *lab.Node) bool { return n.Name == object.Spec.NodeName })
	if at < 0 {
		return
	}
	if _, known := k.started.LoadOrStore(object.UID, true); !known {
		go (&pod{kubelet: k, node: k.lab.Nodes[at], object: object}).run(ctx)
	}
}

// ServeHTTP answers the API server's requests for logs and exec.
func (k *kubelet) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	verb, name, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	found, exists := k.containers.Load(name)
	if !exists {
		http.Error(w, "no container "+name, http.StatusNotFound)
		return
	}
	c := found.(*container)
	if verb == "containerLogs" {
		http.ServeFile(w, r, c.logPath())
		return
	}
	execs.ServeExec(w, r, func(cmd *exec.Cmd) error { return c.exec(cmd) })
}
