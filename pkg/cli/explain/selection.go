package explain

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Selection is the Service through which an owner finds its backends, and the pods that its selector matches.
type Selection struct {
	Service *corev1.Service
	Pods    []corev1.Pod
}

// whyNoEndpoints repeats how Kubernetes fills a Service's EndpointSlices, and returns the step that finds nothing.
func (d *diagnosis) whyNoEndpoints(address lb.Address) Fault {
	unknown := Fault{"the cause was not found", "Check that the selector matches running pods, and that they have the target port and this address family."}
	if d.Selection == nil {
		return unknown
	}
	service := d.Selection.Service
	at := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
		return p.Port == int32(address.Port()) && string(p.Protocol) == address.Protocol.Upper()
	})
	if at < 0 {
		return unknown
	}
	var cause *Fault
	if len(service.Spec.Selector) == 0 {
		cause = d.whyNoneListed(&service.Spec.Ports[at], address.Addr())
	} else {
		cause = d.Selection.whyNoneSelected(&service.Spec.Ports[at], address.Addr())
	}
	if cause == nil {
		return unknown
	}
	return *cause
}

func (s *Selection) whyNoneSelected(port *corev1.ServicePort, vip netip.Addr) *Fault {
	selector := labels.Set(s.Service.Spec.Selector).String()
	if len(s.Pods) == 0 {
		return &Fault{
			fmt.Sprintf("the selector %q matches no pod in namespace %s", selector, s.Service.Namespace),
			"Correct the selector or the pods' labels; kubectl get pods --show-labels lists those.",
		}
	}
	var pods, portNames []string
	running, hasFamily := false, false
	for i := range s.Pods {
		pod := &s.Pods[i]
		pods, portNames = append(pods, pod.Name), append(portNames, namedPorts(pod, port.Protocol)...)
		if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		for _, given := range pod.Status.PodIPs {
			ip, err := netip.ParseAddr(given.IP)
			running, hasFamily = true, hasFamily || err == nil && ip.Is4() == vip.Is4()
		}
	}
	switch target := port.TargetPort; {
	case !running:
		return &Fault{
			fmt.Sprintf("the selector %q matches %s, but none of them runs with an address", selector, doctor.Some(pods)),
			"kubectl describe pod says why they do not run.",
		}
	case !hasFamily:
		return &Fault{
			fmt.Sprintf("no pod of %s has an address of this family", doctor.Some(pods)),
			"Run the pods in a dual-stack Subnet, or drop that family from the Service.",
		}
	case target.Type == intstr.String && !slices.Contains(portNames, target.StrVal):
		return &Fault{
			fmt.Sprintf("the targetPort %q names no %s port of the pods, which have %s", target.StrVal, port.Protocol, quoted(portNames)),
			"Set targetPort to one of those names, or to the port's number.",
		}
	}
	return nil
}

func namedPorts(pod *corev1.Pod, protocol corev1.Protocol) []string {
	var names []string
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		for _, port := range container.Ports {
			if port.Name != "" && port.Protocol == protocol {
				names = append(names, port.Name)
			}
		}
	}
	return names
}

func (d *diagnosis) whyNoneListed(port *corev1.ServicePort, vip netip.Addr) *Fault {
	service := d.Selection.Service
	var portNames []string
	listed := false
	for _, slice := range d.Cluster.SlicesOf(cluster.Name{Namespace: service.Namespace, Name: service.Name}).Slices {
		if len(slice.Endpoints) == 0 || slice.Endpoints[0].IP.Is4() != vip.Is4() {
			continue
		}
		listed = true
		for _, p := range slice.Ports {
			if p.Protocol.Upper() == string(port.Protocol) {
				portNames = append(portNames, p.Name)
			}
		}
	}
	switch {
	case !listed:
		return &Fault{
			"the Service has no selector, and no Endpoints or EndpointSlice lists an address of this family for it",
			"Add a selector, or write an EndpointSlice with the label kubernetes.io/service-name=" + service.Name + ".",
		}
	case !slices.Contains(portNames, port.Name):
		return &Fault{
			fmt.Sprintf("the Service's port is named %q, and the %s ports of its hand-written endpoints have %s", port.Name, port.Protocol, quoted(portNames)),
			"Give the endpoints' port the same name and protocol as the Service's.",
		}
	}
	return nil
}

func quoted(names []string) string {
	var texts []string
	for _, name := range names {
		if name != "" {
			texts = append(texts, strconv.Quote(name))
		}
	}
	if len(texts) == 0 {
		return "no name"
	}
	return doctor.Some(texts)
}

func (s *Selection) podAt(ip netip.Addr) *corev1.Pod {
	at := slices.IndexFunc(s.Pods, func(pod corev1.Pod) bool { return slices.Contains(pod.Status.PodIPs, corev1.PodIP{IP: ip.String()}) })
	if at < 0 {
		return nil
	}
	return &s.Pods[at]
}

// mayRoute reports whether the pod at an address is known to have the means to route by more than the main table.
func (s *Selection) mayRoute(ip netip.Addr) bool {
	return s != nil && s.podAt(ip) != nil && s.mayForward(ip) != ""
}

// mayForward returns why the pod at an address can serve a port on which nothing listens, or "".
func (s *Selection) mayForward(ip netip.Addr) string {
	if s == nil {
		return "its pod could not be read"
	}
	pod := s.podAt(ip)
	if pod == nil {
		return "no selected pod has that address"
	}
	spec := &pod.Spec
	if spec.RuntimeClassName != nil {
		return "its runtime may keep its sockets elsewhere"
	}
	for _, container := range slices.Concat(spec.Containers, spec.InitContainers) {
		security := container.SecurityContext
		if security == nil {
			continue
		}
		privileged := security.Privileged != nil && *security.Privileged
		if privileged || security.Capabilities != nil && slices.Contains(security.Capabilities.Add, "NET_ADMIN") {
			return "it has the privilege to forward the port"
		}
	}
	return ""
}
