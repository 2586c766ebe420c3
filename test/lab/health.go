package lab

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
)

// NodeChecks is ovnlb's own resource, for Lab.Dynamic.
var NodeChecks = schema.GroupVersionResource{Group: "ovnlb.io", Version: "v1", Resource: "nodechecks"}

// Check is a health check that the controller has given to a node.
type Check struct {
	Node, Port, Protocol string
	Backend              netip.AddrPort
	// Verdict and Reason are empty until the daemon has reported.
	Verdict, Reason string
}

// Checks returns those of every node.
func (l *Lab) Checks() ([]Check, error) {
	ctx, cancel := l.bounded()
	defer cancel()
	list, err := l.Dynamic.Resource(NodeChecks).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	var checks []Check
	for _, item := range list.Items {
		object := apis.NodeCheck{}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &object); err != nil {
			return nil, err
		}
		verdicts := map[string]apis.Verdict{}
		for i := 0; object.Status != nil && i < len(object.Status.Verdicts); i++ {
			verdicts[object.Status.Verdicts[i].ID] = object.Status.Verdicts[i]
		}
		for _, probe := range object.Spec.Probes {
			for _, b := range probe.Backends {
				checks = append(checks, Check{object.Name, b.Port, probe.Protocol, netip.MustParseAddrPort(b.Address), verdicts[b.ID].Verdict, verdicts[b.ID].Reason})
			}
		}
	}
	return checks, nil
}

// SetReady gives the Node the condition that Kubernetes would. Its programs and pods run on.
func (n *Node) SetReady(ready bool) error {
	ctx, cancel := n.lab.bounded()
	defer cancel()
	status := map[bool]corev1.ConditionStatus{true: corev1.ConditionTrue, false: corev1.ConditionUnknown}[ready]
	patch := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, status)
	_, err := n.lab.Kube.CoreV1().Nodes().Patch(ctx, n.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

// SetSilent pulls the pod's cables, or puts them back. Its status and its ports stay as they are.
func (p *Pod) SetSilent(silent bool) error {
	change := map[bool]func(netlink.Link) error{true: netlink.LinkSetDown, false: netlink.LinkSetUp}[silent]
	return p.Node.ns.do(func() error {
		var errs []error
		for _, i := range p.Interfaces {
			errs = append(errs, onLink(i.hostLink, change))
		}
		return errors.Join(errs...)
	})
}

// UseHostRoutes leaves the pod's primary addresses as /32 and /128, with all else behind its gateway, as on a routed Subnet.
func (p *Pod) UseHostRoutes() error {
	subnet, name := p.Interfaces[0].Subnet, podLink(0)
	return p.ns.do(func() error {
		var errs []error
		for i, prefix := range subnet.ranges.withLength(p.IPs) {
			remove := func(link netlink.Link) error { return netlink.AddrDel(link, &netlink.Addr{IPNet: ipNet(prefix)}) }
			gateway := subnet.podGateway().like(p.IPs[i])
			errs = append(errs, onLink(name, remove), addAddress(name, hostPrefix(p.IPs[i])),
				addLinkRoutes(name, ranges{hostPrefix(gateway)}, 0), addDefaultRoutes(name, Addrs{gateway}, 0))
		}
		return errors.Join(errs...)
	})
}

// AskForGateway broadcasts so many ARP requests for the pod's gateway, at once.
func (p *Pod) AskForGateway(count int) error {
	i := p.Interfaces[0]
	frame := gratuitousARP(i.MAC, i.IPs.V4())
	copy(frame[len(frame)-net.IPv4len:], i.Subnet.podGateway().V4().AsSlice())
	return p.SendFrame(podLink(0), slices.Repeat([][]byte{frame}, count)...)
}

// RemoveGateway leaves nothing on an underlay that answers for its gateway.
func (s *Subnet) RemoveGateway() error {
	return s.lab.lan.router.Do(func() error { return onLink(s.link, netlink.LinkSetDown) })
}

// Hang is the status of an HTTPServer that takes requests and never answers.
const Hang = 0

// HTTPServer answers every request with one status.
type HTTPServer struct {
	status, requests atomic.Int64
	last             atomic.Pointer[string]
}

// ServeHTTP answers with 200 on a port of all the pod's addresses.
func (p *Pod) ServeHTTP(port uint16) (*HTTPServer, error) {
	s := &HTTPServer{}
	s.SetStatus(http.StatusOK)
	server := &http.Server{Handler: http.HandlerFunc(s.answer)}
	p.lab.onClose(server.Close)
	return s, p.Do(func() error {
		for _, all := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
			listener, err := net.Listen(network(TCP, all), netip.AddrPortFrom(all, port).String())
			if err != nil {
				return err
			}
			go server.Serve(listener) //nolint:errcheck // It ends only when the lab closes it.
		}
		return nil
	})
}

func (s *HTTPServer) answer(w http.ResponseWriter, r *http.Request) {
	s.last.Store(new(r.Host + r.RequestURI))
	s.requests.Add(1)
	if status := s.status.Load(); status == Hang {
		<-r.Context().Done()
	} else {
		w.WriteHeader(int(status))
	}
}

// SetStatus changes the answer to later requests.
func (s *HTTPServer) SetStatus(status int) { s.status.Store(int64(status)) }

// Requests counts those so far.
func (s *HTTPServer) Requests() int64 { return s.requests.Load() }

// LastRequest returns the host and the path of the last request, or "".
func (s *HTTPServer) LastRequest() string { return *cmp.Or(s.last.Load(), new("")) }
