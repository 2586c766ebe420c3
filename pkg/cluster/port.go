package cluster

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// SwitchPort is a logical switch port, as Kube-OVN's IP object of the same name describes it.
type SwitchPort struct {
	Name string
	// Pod is the name of the pod or VM.
	Namespace, Pod string
	Subnet, Node   string
	IPs            []netip.Addr
	MAC            lb.MAC
	VM             bool
}

func newSwitchPort(in *apis.IP) *SwitchPort {
	p := &SwitchPort{
		Name: in.Name, Namespace: shared(in.Spec.Namespace), Pod: in.Spec.PodName,
		Subnet: shared(in.Spec.Subnet), VM: in.Spec.PodType == "VirtualMachine",
	}
	if isName(in.Spec.NodeName) {
		p.Node = shared(in.Spec.NodeName)
	}
	if strings.HasPrefix(p.Name, p.Pod) {
		p.Pod = p.Name[:len(p.Pod)] // The two strings now share their bytes.
	}
	first, second, _ := strings.Cut(in.Spec.IPAddress, ",")
	p.IPs = parseIPs(in.Spec.V4IPAddress, in.Spec.V6IPAddress, first, second)
	p.MAC, _ = lb.ParseMAC(in.Spec.MACAddress) // A MAC that does not parse stays unknown.
	return p
}

// parseIPs returns the distinct addresses among texts.
func parseIPs(texts ...string) []netip.Addr {
	var ips []netip.Addr
	for _, text := range texts {
		if text == "" {
			continue
		}
		if ip, err := lb.ParseIP(text); err == nil && !slices.Contains(ips, ip) {
			ips = append(ips, ip)
		}
	}
	return ips
}

// Kind implements Object.
func (*SwitchPort) Kind() Kind { return KindSwitchPort }

// Key implements Object.
func (p *SwitchPort) Key() Name { return Name{Name: p.Name} }

// backendSubnet cuts off what is too long to be a name, so that an annotation cannot fill memory.
func backendSubnet(meta *metav1.ObjectMeta) string {
	return fmt.Sprintf("%.254s", strings.TrimSpace(meta.Annotations[apis.AnnotationBackendSubnet]))
}
