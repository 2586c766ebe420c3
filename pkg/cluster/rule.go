package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Rule is a rule of any kind.
type Rule struct {
	Identity
	kind lb.OwnerKind
	// Gateway is set for a RouterLBRule.
	Gateway    *Gateway
	Generation int64
	// BackendNamespace holds the backends and the generated Service.
	BackendNamespace string
	VIPs             []VIP
	Ports            []ServicePort
	// Targets has the backend port of each of Ports.
	Targets []uint16
	// Selector is nil if the rule has Endpoints.
	Selector  map[string]string
	Endpoints []netip.Addr
	// listIsValid means that there are Endpoints, and that nothing is wrong with them.
	listIsValid   bool
	Affinity      time.Duration
	HashAffinity  bool
	BackendSubnet string
	// Annotations are the ones that Kube-OVN defines for a rule.
	Annotations map[string]string
	// Tuning is what the annotations for the health check and the weights say. TuningOf is what applies.
	Tuning Tuning
	Status apis.RuleStatus
	// Problems, if there are any, refuse the whole rule.
	Problems lb.Problems
}

func newRule(in *apis.SwitchLBRule) *Rule {
	r := beginRule(lb.Rule, &in.ObjectMeta, in.Spec.Namespace, in.Status)
	ips, err := ParseVIPs(in.Spec.VIP)
	if err != nil {
		r.invalid("spec.vip: %v", err)
	}
	for _, ip := range ips {
		r.VIPs = append(r.VIPs, VIP{ip, lb.RuleVIP})
	}
	r.finish(&in.Spec)
	return r
}

// beginRule reads the metadata, the namespace and the status, which every kind of rule has.
func beginRule(kind lb.OwnerKind, meta *metav1.ObjectMeta, namespace string, status apis.RuleStatus) *Rule {
	r := &Rule{
		Identity:         identityOf(meta),
		kind:             kind,
		Generation:       meta.Generation,
		BackendNamespace: cmp.Or(strings.TrimSpace(namespace), corev1.NamespaceDefault),
		Annotations:      map[string]string{},
		Status:           status,
		HashAffinity:     isTrue(meta.Annotations[apis.AnnotationHashAffinity]),
		BackendSubnet:    backendSubnet(meta),
		Tuning:           parseTuning(meta.Annotations),
	}
	r.Namespace = ""
	for _, key := range CopiedAnnotations() {
		if value := strings.TrimSpace(meta.Annotations[key]); value != "" {
			r.Annotations[key] = value
		}
	}
	if service := r.ServiceName().Name; len(content.IsDNS1123Label(service)) > 0 {
		r.invalid("metadata.name: %s cannot name a Service; use at most 59 lower-case letters, digits and dashes", service)
	}
	if len(content.IsDNS1123Label(r.BackendNamespace)) > 0 {
		r.invalid("spec.namespace: %.64q is not a namespace's name", namespace)
	}
	return r
}

// finish reads the ports and the backends.
func (r *Rule) finish(spec *apis.RuleSpec) {
	r.readPorts(spec.Ports)
	var err error
	if len(spec.Endpoints) > 0 {
		before := len(r.Problems)
		r.readEndpoints(spec.Endpoints)
		r.listIsValid = len(r.Problems) == before
	} else if r.Selector, err = ParseSelector(spec.Selector); err != nil {
		r.invalid("spec.selector%v", err)
	}
	switch strings.ToLower(strings.TrimSpace(spec.SessionAffinity)) {
	case "", "none":
	case "clientip":
		r.Affinity = defaultAffinity
	default:
		r.invalid("spec.sessionAffinity: %.64q is not ClientIP or None", spec.SessionAffinity)
	}
}

func (r *Rule) invalid(format string, args ...any) { r.Problems.Addf(lb.InvalidSpec, format, args...) }

// ParseVIPs reads a rule's spec.vip: one address, or one of each family with a
// comma between them. IPv4 comes first in the result.
func ParseVIPs(text string) ([]netip.Addr, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("an address is required")
	}
	var ips []netip.Addr
	for part := range strings.SplitSeq(text, ",") {
		ip, err := lb.ParseIP(part)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(ips, func(other netip.Addr) bool { return other.Is4() == ip.Is4() }) {
			return nil, fmt.Errorf("%.100q has two addresses of one family", text)
		}
		ips = append(ips, ip)
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	return ips, nil
}

// ParseSelector reads items of the form key:value or key=value. One bad item
// fails them all, since dropping it would select more pods. The error is worded
// to follow the field's name.
func ParseSelector(items []string) (map[string]string, error) {
	if len(items) == 0 {
		return nil, errors.New(": a selector or spec.endpoints is required")
	}
	selector := map[string]string{}
	for i, item := range items {
		at := strings.IndexAny(item, ":=")
		if at < 0 {
			return nil, fmt.Errorf("[%d]: %.100q is not key:value or key=value", i, item)
		}
		key, value := strings.TrimSpace(item[:at]), strings.TrimSpace(item[at+1:])
		if len(content.IsLabelKey(key)) > 0 {
			return nil, fmt.Errorf("[%d]: %.100q is not a label key", i, key)
		}
		if len(content.IsLabelValue(value)) > 0 {
			return nil, fmt.Errorf("[%d]: %.100q is not a label value", i, value)
		}
		if earlier, repeated := selector[key]; repeated && earlier != value {
			return nil, fmt.Errorf("[%d]: %s cannot be both %q and %q", i, key, earlier, value)
		}
		selector[key] = value
	}
	return selector, nil
}

func (r *Rule) readPorts(ports []apis.RulePort) {
	if len(ports) == 0 {
		r.invalid("spec.ports: at least one port is required")
	}
	if n := len(ports) * max(1, len(r.VIPs)); n > lb.MaxFrontends {
		r.Problems.Addf(lb.LimitExceeded, "spec.ports: %d ports make %d frontends; the limit is %d", len(ports), n, lb.MaxFrontends)
		return
	}
	seen := map[ServicePort]bool{}
	for i, in := range ports {
		protocol, err := lb.ParseProtocol(in.Protocol)
		number, numberOK := portNumber(in.Port)
		target, targetOK := portNumber(cmp.Or(in.TargetPort, in.Port))
		key := ServicePort{Number: number, Protocol: protocol}
		switch {
		case err != nil:
			r.invalid("spec.ports[%d].protocol: %v", i, err)
		case !numberOK:
			r.invalid("spec.ports[%d].port: %d is not between 1 and 65535", i, in.Port)
		case !targetOK:
			r.invalid("spec.ports[%d].targetPort: %d is not between 1 and 65535", i, in.TargetPort)
		case seen[key]:
			r.invalid("spec.ports[%d]: %d/%s is listed twice", i, number, protocol.Upper())
		default:
			seen[key] = true
			r.Ports = append(r.Ports, ServicePort{strings.TrimSpace(in.Name), number, protocol})
			r.Targets = append(r.Targets, target)
		}
	}
	r.namePorts()
}

// namePorts renames the ports if a Service would not accept their names, which
// a rule's schema neither requires nor checks.
func (r *Rule) namePorts() {
	names := map[string]bool{}
	for _, port := range r.Ports {
		if len(content.IsDNS1123Label(port.Name)) == 0 || port.Name == "" && len(r.Ports) == 1 {
			names[port.Name] = true
		}
	}
	if len(names) == len(r.Ports) {
		return
	}
	for i, port := range r.Ports {
		r.Ports[i].Name = fmt.Sprintf("%s-%d", port.Protocol, port.Number)
	}
}

func (r *Rule) readEndpoints(texts []string) {
	if len(texts) > 2*lb.MaxEndpoints {
		r.Problems.Addf(lb.LimitExceeded, "spec.endpoints: %d addresses; the limit is %d", len(texts), 2*lb.MaxEndpoints)
		return
	}
	for i, text := range texts {
		ip, err := lb.ParseIP(text)
		switch {
		case err != nil:
			r.invalid("spec.endpoints[%d]: %v", i, err)
		case len(r.VIPs) == 1 && r.VIPs[0].IP.Is4() != ip.Is4():
			r.invalid("spec.endpoints[%d]: %s is not of the family of spec.vip", i, ip)
		default:
			r.Endpoints = append(r.Endpoints, ip)
		}
	}
	slices.SortFunc(r.Endpoints, netip.Addr.Compare)
	r.Endpoints = slices.Compact(r.Endpoints)
}

// HealthChecked reports whether the rule asks for health checks.
func (r *Rule) HealthChecked() bool {
	return !strings.EqualFold(r.Annotations[apis.AnnotationHealthCheck], "false")
}

// Kind implements Object. Get and All call it on a nil Rule, and so find SwitchLBRules only.
func (r *Rule) Kind() Kind {
	if r == nil {
		return KindRule
	}
	kind, _ := KindOf(r.Owner().Kind)
	return kind
}

// Pinned reports whether annotations name the rule's VPC.
func (r *Rule) Pinned() bool {
	return r.Annotations[apis.AnnotationRouter] != "" || r.Annotations[apis.AnnotationSwitch] != ""
}

// Owner names the rule.
func (r *Rule) Owner() lb.Owner { return lb.Owner{Kind: r.kind, Name: r.Name} }

// ServiceName names the Service through which Kubernetes finds the rule's endpoints.
func (r *Rule) ServiceName() Name {
	return Name{Namespace: r.BackendNamespace, Name: r.Owner().Kind.Info().ServicePrefix + r.Name}
}

// Request implements Claimant.
func (r *Rule) Request() Request {
	return Request{
		Identity: &r.Identity, Owner: r.Owner(), Generation: r.Generation, VIPs: r.VIPs, Ports: r.Ports,
		Affinity: r.Affinity, HashAffinity: r.HashAffinity, Refused: len(r.Problems) > 0, Problems: r.Problems, Rule: r,
		BackendSubnet: r.BackendSubnet,
	}
}
