package cluster

import (
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

const (
	labelProxyName  = "service.kubernetes.io/service-proxy-name"
	defaultAffinity = time.Duration(corev1.DefaultClientIPServiceAffinitySeconds) * time.Second
)

// Service is a Kubernetes Service. One that ovnlb does not balance has no VIPs.
type Service struct {
	Identity
	VIPs  []VIP
	Ports []ServicePort
	// NodePorts holds those of the Ports that have one.
	NodePorts map[ServicePort]uint16
	// HealthPort is spec.healthCheckNodePort, or zero.
	HealthPort uint16
	// ExcessIngress are the ingress IPs for which lb.MaxFrontends leaves no room.
	ExcessIngress                []VIP
	InternalLocal, ExternalLocal bool
	HashAffinity                 bool
	// AwaitsAddress marks a LoadBalancer Service that has not been given an address.
	AwaitsAddress bool
	// WantsHints means that Kubernetes gives its ready endpoints topology hints.
	WantsHints bool
	Affinity   time.Duration
	// SourceRanges lacks those that are invalid or past the limits, for which the Service is refused.
	SourceRanges []netip.Prefix
	// HasSourceRanges is set even if the ranges are invalid or too many.
	HasSourceRanges bool
	BackendSubnet   string
	// Ignored says why the Service is not balanced, if it is not.
	Ignored string
	// ForRule is set if the Service has the name of a rule's generated Service.
	ForRule  *RuleService
	Refused  bool
	Problems lb.Problems
}

func newService(in *corev1.Service) *Service {
	s := &Service{Identity: identityOf(&in.ObjectMeta), ForRule: newRuleService(in)}
	_, otherProxy := in.Labels[labelProxyName]
	switch {
	case otherProxy:
		s.Ignored = "it has the label " + labelProxyName
	case in.Spec.Type == corev1.ServiceTypeExternalName:
		s.Ignored = "it is of type ExternalName"
	case in.Spec.ClusterIP == corev1.ClusterIPNone || slices.Contains(in.Spec.ClusterIPs, corev1.ClusterIPNone):
		s.Ignored = "it is headless"
	case in.Spec.ClusterIP == "" && len(in.Spec.ClusterIPs) == 0:
		s.Ignored = "it has no cluster IP"
	}
	if s.Ignored != "" {
		return s
	}
	s.InternalLocal = in.Spec.InternalTrafficPolicy != nil && *in.Spec.InternalTrafficPolicy == corev1.ServiceInternalTrafficPolicyLocal
	s.ExternalLocal = in.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
	s.WantsHints = in.Spec.TrafficDistribution != nil || in.Annotations[corev1.AnnotationTopologyMode] != ""
	s.AwaitsAddress = in.Spec.Type == corev1.ServiceTypeLoadBalancer && len(in.Status.LoadBalancer.Ingress) == 0
	s.readVIPs(in)
	s.readPorts(in.Spec.Ports)
	s.HealthPort, _ = portNumber(int64(in.Spec.HealthCheckNodePort))
	s.HashAffinity = isTrue(in.Annotations[apis.AnnotationHashAffinity])
	s.BackendSubnet = backendSubnet(&in.ObjectMeta)
	s.readAffinity(&in.Spec)
	s.readSourceRanges(in.Spec.LoadBalancerSourceRanges)
	s.limitFrontends()
	return s
}

// limitFrontends refuses a Service whose spec makes too many Frontends. A load balancer may give it an
// ingress IP for every Node, so only the first of each family counts. The others are served while there is room.
func (s *Service) limitFrontends() {
	most := lb.MaxFrontends / max(1, len(s.Ports))
	hasIngress := map[bool]bool{}
	var further []int
	for i, vip := range s.VIPs {
		if vip.Origin == lb.IngressIP && hasIngress[vip.IP.Is4()] {
			further = append(further, i)
		}
		hasIngress[vip.IP.Is4()] = hasIngress[vip.IP.Is4()] || vip.Origin == lb.IngressIP
	}
	if counted := len(s.VIPs) - len(further); counted > most {
		s.refuse(lb.LimitExceeded, "spec.ports: %d ports on %d IPs make %d frontends; the limit is %d",
			len(s.Ports), counted, counted*len(s.Ports), lb.MaxFrontends)
		return
	}
	for _, at := range slices.Backward(further) {
		if len(s.VIPs) > most {
			s.ExcessIngress = append(s.ExcessIngress, s.VIPs[at])
			s.VIPs = slices.Delete(s.VIPs, at, at+1)
		}
	}
}

func (s *Service) refuse(reason lb.Reason, format string, args ...any) {
	s.Refused = true
	s.Problems.Addf(reason, format, args...)
}

func (s *Service) readVIPs(in *corev1.Service) {
	seen := map[netip.Addr]bool{}
	// Endpoints exist only in the families of the cluster IPs. The key is an address's length.
	families := map[int]bool{}
	add := func(field, text string, origin lb.Origin) {
		ip, err := lb.ParseIP(text)
		if err != nil {
			s.Problems.Addf(lb.InvalidSpec, "%s: %v", field, err)
			return
		}
		if origin == lb.ClusterIP {
			families[ip.BitLen()] = true
		}
		if !seen[ip] && families[ip.BitLen()] {
			seen[ip] = true
			s.VIPs = append(s.VIPs, VIP{ip, origin})
		}
	}
	if len(in.Spec.ClusterIPs) == 0 {
		add("spec.clusterIP", in.Spec.ClusterIP, lb.ClusterIP)
	}
	for _, text := range in.Spec.ClusterIPs {
		add("spec.clusterIPs", text, lb.ClusterIP)
	}
	if in.Spec.Type == corev1.ServiceTypeLoadBalancer {
		for _, ingress := range in.Status.LoadBalancer.Ingress {
			if ingress.IP != "" && (ingress.IPMode == nil || *ingress.IPMode == corev1.LoadBalancerIPModeVIP) {
				add("status.loadBalancer.ingress", ingress.IP, lb.IngressIP)
			}
		}
	}
	for _, text := range in.Spec.ExternalIPs {
		add("spec.externalIPs", text, lb.ExternalIP)
	}
}

func (s *Service) readPorts(ports []corev1.ServicePort) {
	seen := map[ServicePort]bool{}
	for i, in := range ports {
		protocol, err := lb.ParseProtocol(string(in.Protocol))
		number, ok := portNumber(int64(in.Port))
		key := ServicePort{Number: number, Protocol: protocol}
		switch {
		case err != nil:
			s.Problems.Addf(lb.InvalidSpec, "spec.ports[%d].protocol: %v", i, err)
		case !ok:
			s.Problems.Addf(lb.InvalidSpec, "spec.ports[%d].port: %d is not between 1 and 65535", i, in.Port)
		case seen[key]:
			s.Problems.Addf(lb.InvalidSpec, "spec.ports[%d]: %d/%s is listed twice", i, number, protocol.Upper())
		default:
			seen[key] = true
			s.addPort(ServicePort{shared(in.Name), number, protocol}, in.NodePort)
		}
	}
}

func (s *Service) addPort(port ServicePort, nodePort int32) {
	s.Ports = append(s.Ports, port)
	number, allocated := portNumber(int64(nodePort))
	if !allocated {
		return
	}
	if s.NodePorts == nil {
		s.NodePorts = map[ServicePort]uint16{}
	}
	s.NodePorts[port] = number
}

func (s *Service) readAffinity(spec *corev1.ServiceSpec) {
	if spec.SessionAffinity != corev1.ServiceAffinityClientIP {
		return
	}
	s.Affinity = defaultAffinity
	if c := spec.SessionAffinityConfig; c != nil && c.ClientIP != nil && c.ClientIP.TimeoutSeconds != nil && *c.ClientIP.TimeoutSeconds > 0 {
		s.Affinity = time.Duration(*c.ClientIP.TimeoutSeconds) * time.Second
	}
	if s.Affinity > lb.MaxAffinity && !s.HashAffinity {
		s.Problems.Addf(lb.AffinityClamped, "spec.sessionAffinityConfig.clientIP.timeoutSeconds: %.0f is more than OVN allows; using %.0f",
			s.Affinity.Seconds(), lb.MaxAffinity.Seconds())
		s.Affinity = lb.MaxAffinity
	}
}

func (s *Service) readSourceRanges(texts []string) {
	s.HasSourceRanges = len(texts) > 0
	if len(texts) > lb.MaxSourceRanges || len(texts)*len(s.Ports) > lb.MaxSourceRules {
		s.refuse(lb.LimitExceeded, "spec.loadBalancerSourceRanges: %d ranges on %d ports; the limits are %d ranges, and %d ranges times ports",
			len(texts), len(s.Ports), lb.MaxSourceRanges, lb.MaxSourceRules)
		texts = texts[:min(len(texts), lb.MaxSourceRanges)]
	}
	for i, text := range texts {
		prefix, err := lb.ParseRange(text)
		if err != nil {
			// Skipping the range could leave its family open to everyone.
			s.refuse(lb.InvalidSpec, "spec.loadBalancerSourceRanges[%d]: %v", i, err)
			continue
		}
		s.SourceRanges = append(s.SourceRanges, prefix)
	}
	slices.SortFunc(s.SourceRanges, netip.Prefix.Compare)
	s.SourceRanges = slices.Compact(s.SourceRanges)
}

// SourcesFor returns the ranges that restrict an ingress IP. A family with none is open.
func (s *Service) SourcesFor(ip netip.Addr) []netip.Prefix {
	ranges := s.RangesOfFamily(ip)
	if slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Bits() == 0 }) {
		return nil
	}
	return ranges
}

// RangesOfFamily returns the source ranges that are of an IP's family.
func (s *Service) RangesOfFamily(ip netip.Addr) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(s.SourceRanges), func(r netip.Prefix) bool { return r.Addr().Is4() != ip.Is4() })
}

// OriginOf returns the field that has an IP. For an IP that the Service lacks, it returns the weakest: ExternalIP.
func (s *Service) OriginOf(ip netip.Addr) lb.Origin {
	// External IPs come last, and may be many.
	for _, vip := range s.VIPs {
		if vip.IP == ip || vip.Origin == lb.ExternalIP {
			return vip.Origin
		}
	}
	return lb.ExternalIP
}

// Has reports whether the Service has an IP of that origin.
func (s *Service) Has(origin lb.Origin) bool {
	return slices.ContainsFunc(s.VIPs, func(v VIP) bool { return v.Origin == origin })
}

func portNumber(n int64) (uint16, bool) {
	if n < 1 || n > 65535 {
		return 0, false
	}
	return uint16(n), true
}

// Kind implements Object.
func (*Service) Kind() Kind { return KindService }

// Owner names the Service.
func (s *Service) Owner() lb.Owner { return lb.ServiceOwner(s.Namespace, s.Name) }

// Request implements Claimant.
func (s *Service) Request() Request {
	return Request{
		Identity: &s.Identity, Owner: s.Owner(), VIPs: s.VIPs, Ports: s.Ports,
		Affinity: s.Affinity, HashAffinity: s.HashAffinity, Refused: s.Refused, Problems: s.Problems, Service: s,
		BackendSubnet: s.BackendSubnet,
	}
}

// APIServerService names the Service whose endpoints are the API servers.
func APIServerService() Name { return Name{Namespace: corev1.NamespaceDefault, Name: "kubernetes"} }
