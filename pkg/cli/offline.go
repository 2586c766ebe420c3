package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/ovnlb/ovnlb/pkg/cli/manifest"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/controller/vpcdns"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/program/config"
)

// planFiles plans manifests against an empty database.
func (a *app) planFiles(paths []string, recursive bool) error {
	settings := config.DefaultController(func(string) string { return "" })
	if _, err := settings.Inspect(a.overrides(), nil); err != nil {
		return err
	}
	s := newPlanner(cluster.NewState(settings.ClusterOptions()), northbound.NewMirror(), settings.RenderOptions(lb.NewestSchema()))
	s.inputs.Observations = ovn.AssumeHealthy{Index: s.cluster}
	l := newLoader(a, s.cluster)
	if err := l.read(paths, recursive); err != nil {
		return err
	}
	l.addEIPs()
	dnsWork := l.addVpcDNSRules()
	if addPlaceholderNodes(s.cluster) {
		a.notef("nodes that only the EndpointSlices name are given a chassis of the same name")
	}
	hasSlices := s.cluster.Count(cluster.KindSlice) > 0
	if !hasSlices {
		a.notef("the files hold no EndpointSlice, so selectors find no backends")
	}
	// Files seldom hold the pods that would show an owner's VPC, so start from the default VPC.
	for _, owner := range s.owners() {
		s.inputs.Addresses.Restore(owner, lb.Served{VPC: settings.ClusterRouter, Assumed: true})
	}
	if settings.Locality == lb.ModeAuto && s.hasLocality() {
		a.notef("locality is planned as keyed rows, which work on any OVN; a cluster may use an option of its OVN instead")
	}

	common := s.assess(ovn.ClusterOwner())
	v := s.preview("", common, s.reader(common))
	for _, work := range dnsWork {
		v.addVpcDNS(work)
	}
	v.Problems = slices.DeleteFunc(v.Problems, func(r remark) bool {
		return r.Reason == lb.HealthCheckLacking || r.Reason == lb.NoBackends && !hasSlices
	})
	refusals := []lb.Reason{lb.InvalidSpec, lb.InvalidAnnotation, lb.LimitExceeded, lb.AddressConflict, lb.AddressRefused, lb.ServiceNameTaken}
	found := false
	for i, problem := range v.Problems {
		v.Problems[i].Position, found = l.positions[problem.Owner], found || slices.Contains(refusals, problem.Reason)
	}
	return foundIf(found, a.print(v, func(p *page) { p.preview(v, a.output == "wide") }))
}

func (s *planner) hasLocality() bool {
	return slices.ContainsFunc(s.owners(), func(owner lb.Owner) bool {
		return slices.ContainsFunc(s.inputs.Decide(owner).Uses, func(use ovn.Use) bool { return use.Why == ovn.WhyNoSouthbound })
	})
}

// loader does what the API server and Kube-OVN would on applying objects.
type loader struct {
	*app
	state *cluster.State
	// positions says where each object is defined.
	positions map[string]string
	// lastStandIn holds the last address that was made up, in each family.
	lastStandIn map[corev1.IPFamily]netip.Addr

	// These depend on objects that may come after them.
	newEIPs      []*apis.OvnEip
	vpcDNSes     map[string]*apis.VpcDNS
	vpcDNSConfig *corev1.ConfigMap
}

func newLoader(a *app, state *cluster.State) *loader {
	// 240.0.0.0/4 is reserved and 100::/64 is for discarding, so these collide with nothing.
	standIns := map[corev1.IPFamily]netip.Addr{corev1.IPv4Protocol: netip.MustParseAddr("240.0.0.0"), corev1.IPv6Protocol: netip.MustParseAddr("100::")}
	return &loader{app: a, state: state, positions: map[string]string{}, lastStandIn: standIns, vpcDNSes: map[string]*apis.VpcDNS{}}
}

func (l *loader) read(paths []string, recursive bool) error {
	scheme, err := kube.NewScheme()
	if err != nil {
		return err
	}
	scheme.AddKnownTypeWithName(apis.KubeOVN.WithKind(vpcdns.Kind), &vpcDNS{})
	reader := manifest.Reader{
		Scheme: scheme, Validate: validate, Take: l.take, Strict: []string{vpcdns.Kind}, Only: map[string]string{"ConfigMap": vpcdns.ConfigMap},
		Kinds: []schema.GroupVersionKind{apis.KubeOVN.WithKind(vpcdns.Kind), corev1.SchemeGroupVersion.WithKind("ConfigMap")},
	}
	for _, info := range lb.OwnerKinds() {
		reader.Strict = append(reader.Strict, info.Name)
	}
	for _, kind := range kube.ControllerKinds() {
		reader.Kinds = append(reader.Kinds, kube.ResourceOf(kind).Group.WithKind(kind.String()))
	}
	for _, path := range paths {
		reader.ReadPath(path, recursive, l.In)
	}
	for _, warning := range reader.Warnings {
		l.notef("%s", warning)
	}
	if len(reader.Errors) > 0 {
		return errors.Join(reader.Errors...)
	}
	if len(l.positions)+len(reader.Skipped) == 0 {
		return errors.New("the files hold no Kubernetes object")
	}
	skipped := 0
	for _, n := range reader.Skipped {
		skipped += n
	}
	if skipped > 0 {
		l.notef("skipped %s of other kinds: %s", count(skipped, "object"), doctor.Some(slices.Collect(maps.Keys(reader.Skipped))))
	}
	return nil
}

// validate repeats those checks of the API server that the rest of the code relies on.
func validate(object runtime.Object) (path, problem string) {
	s, ok := object.(*corev1.Service)
	meta := object.(metav1.Object)
	const notName = "%.64q is not a valid name: use lower-case letters, digits and dashes"
	if name := meta.GetName(); len(content.IsDNS1123Subdomain(name)) > 0 || ok && len(content.IsDNS1123Label(name)) > 0 {
		return "metadata.name", fmt.Sprintf(notName, name)
	}
	if namespace := meta.GetNamespace(); namespace != "" && len(content.IsDNS1123Label(namespace)) > 0 {
		return "metadata.namespace", fmt.Sprintf(notName, namespace)
	}
	if !ok {
		return "", ""
	}
	for _, field := range []struct {
		name, value string
		allowed     []string
	}{
		{"type", string(s.Spec.Type), []string{"ClusterIP", "NodePort", "LoadBalancer", "ExternalName"}},
		{"sessionAffinity", string(s.Spec.SessionAffinity), []string{"None", "ClientIP"}},
		{"externalTrafficPolicy", string(s.Spec.ExternalTrafficPolicy), []string{"Cluster", "Local"}},
		{"internalTrafficPolicy", string(ptr.Deref(s.Spec.InternalTrafficPolicy, "")), []string{"Cluster", "Local"}},
	} {
		if field.value != "" && !slices.Contains(field.allowed, field.value) {
			return "spec." + field.name, fmt.Sprintf("%.64q is not one of %s", field.value, strings.Join(field.allowed, ", "))
		}
	}
	headless := s.Spec.ClusterIP == corev1.ClusterIPNone || slices.Contains(s.Spec.ClusterIPs, corev1.ClusterIPNone)
	if len(s.Spec.Ports) == 0 && !headless && s.Spec.Type != corev1.ServiceTypeExternalName {
		return "spec.ports", "at least one port is required"
	}
	return "", ""
}

func (l *loader) take(o manifest.Object) {
	switch object := o.Object.(type) {
	case *vpcDNS:
		l.vpcDNSes[object.Name] = &object.VpcDNS
		l.notePosition(vpcdns.Kind+"/"+object.Name, o.Position)
		return
	case *corev1.ConfigMap:
		l.vpcDNSConfig = object
		l.notePosition("ConfigMap/"+object.Name, o.Position)
		return
	case *corev1.Service:
		l.allocate(&object.Spec)
	case *apis.OvnEip:
		if object.Status == (apis.EIPStatus{}) {
			l.newEIPs = append(l.newEIPs, object)
		}
	case *apis.Vip:
		// Kube-OVN gives it the addresses that it asks for.
		object.Status = cmp.Or(object.Status, apis.VipStatus{V4IP: object.Spec.V4IP, V6IP: object.Spec.V6IP})
	}
	kind := cluster.Convert(o.Object).Kind()
	meta := o.Object.(metav1.Object)
	if slices.Contains([]cluster.Kind{cluster.KindService, cluster.KindSlice, cluster.KindRuleEndpoints, cluster.KindAnnouncement, cluster.KindPool}, kind) {
		meta.SetNamespace(cmp.Or(meta.GetNamespace(), *l.kube.Namespace, metav1.NamespaceDefault))
	}
	parsed := cluster.Convert(o.Object)
	l.notePosition(path.Join(kind.String(), parsed.Key().Namespace, meta.GetName()), o.Position)
	l.state.Put(parsed, nil)
}

func (l *loader) notePosition(name string, at manifest.Position) {
	if earlier, repeated := l.positions[name]; repeated {
		l.notef("%s: %s replaces the one at %s", at, name, earlier)
	}
	l.positions[name] = at.String()
}

// addEIPs gives each new OvnEip the addresses that it asks for, or else one of each family of its Subnet.
func (l *loader) addEIPs() {
	for _, eip := range l.newEIPs {
		eip.Status = apis.EIPStatus{V4IP: eip.Spec.V4IP, V6IP: eip.Spec.V6IP, Ready: true}
		if eip.Spec.V4IP+eip.Spec.V6IP == "" {
			var ranges []netip.Prefix
			if subnet := cluster.Get[*cluster.Subnet](l.state, cluster.Name{Name: eip.Spec.ExternalSubnet}); subnet != nil {
				ranges = subnet.Ranges
			}
			if len(ranges) == 0 || slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Addr().Is4() }) {
				eip.Status.V4IP = l.standIn(corev1.IPv4Protocol)
			}
			if slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Addr().Is6() }) {
				eip.Status.V6IP = l.standIn(corev1.IPv6Protocol)
			}
		}
		l.state.Put(cluster.Convert(eip), nil)
		// Kube-OVN makes the OvnEip of a router's own port, so only a dump of a cluster can show that it is missing.
		for _, rule := range slices.Clone(l.state.RulesOf(eip.Name)) {
			if cluster.Get[*cluster.EIP](l.state, cluster.Name{Name: rule.RouterPort()}) == nil {
				l.notef("a RouterLBRule's Vpc is assumed to have the Subnet of its OvnEip in extraExternalSubnets")
				l.state.Put(&cluster.EIP{Name: rule.RouterPort(), Subnet: rule.Gateway.Subnet, Type: apis.EIPTypeRouterPort, Ready: true}, nil)
			}
		}
	}
}

func (l *loader) standIn(family corev1.IPFamily) string {
	l.notef("addresses in 240.0.0.0/4 and 100::/64 stand for those that are not allocated yet")
	l.lastStandIn[family] = l.lastStandIn[family].Next()
	return l.lastStandIn[family].String()
}

// addPlaceholderNodes adds the nodes that only EndpointSlices name. A Local Service would otherwise be planned for no nodes.
func addPlaceholderNodes(state *cluster.State) (invented bool) {
	for slice := range cluster.All[*cluster.Slice](state) {
		for _, m := range slice.Endpoints {
			if m.Node != "" && cluster.Get[*cluster.Node](state, cluster.Name{Name: m.Node}) == nil {
				state.Put(&cluster.Node{Node: lb.Node{Name: m.Node, ChassisID: m.Node}}, nil)
				invented = true
			}
		}
	}
	return invented
}

// allocate gives a Service that needs cluster IPs a stand-in address of each of its families.
func (l *loader) allocate(spec *corev1.ServiceSpec) {
	if spec.ClusterIP != "" || len(spec.ClusterIPs) > 0 || spec.Type == corev1.ServiceTypeExternalName {
		return
	}
	families := []corev1.IPFamily{corev1.IPv4Protocol}
	if len(spec.IPFamilies) > 1 || spec.IPFamilyPolicy != nil && *spec.IPFamilyPolicy != corev1.IPFamilyPolicySingleStack {
		families = append(families, corev1.IPv6Protocol)
	} else if slices.Contains(spec.IPFamilies, corev1.IPv6Protocol) {
		families[0] = corev1.IPv6Protocol
	}
	for _, family := range families {
		spec.ClusterIPs = append(spec.ClusterIPs, l.standIn(family))
	}
}
