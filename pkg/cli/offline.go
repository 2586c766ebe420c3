package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/ovnlb/ovnlb/pkg/cli/manifest"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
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
	objects, err := a.readManifests(paths, recursive)
	if err != nil {
		return err
	}
	s := newPlanner(cluster.NewState(settings.ClusterOptions()), northbound.NewMirror(), settings.RenderOptions(lb.NewestSchema()))
	s.inputs.Observations = ovn.AssumeHealthy{Index: s.cluster}
	positions, hasSlices := a.load(s.cluster, objects)
	// Files seldom hold the pods that would show an owner's VPC, so start from the default VPC.
	for _, owner := range s.owners() {
		s.inputs.Addresses.Restore(owner, lb.Served{VPC: settings.ClusterRouter, Assumed: true})
	}
	if settings.Locality == lb.ModeAuto && s.hasLocality() {
		a.notef("locality is planned as keyed rows, which work on any OVN; a cluster may use an option of its OVN instead")
	}

	common := s.assess(ovn.ClusterOwner())
	v := s.preview("", common, s.reader(common))
	v.Problems = slices.DeleteFunc(v.Problems, func(r remark) bool {
		return r.Reason == lb.HealthCheckLacking || r.Reason == lb.NoBackends && !hasSlices
	})
	refusals := []lb.Reason{lb.InvalidSpec, lb.InvalidAnnotation, lb.LimitExceeded, lb.AddressConflict, lb.AddressRefused, lb.ServiceNameTaken}
	found := false
	for i, problem := range v.Problems {
		v.Problems[i].Position, found = positions[problem.Owner], found || slices.Contains(refusals, problem.Reason)
	}
	return foundIf(found, a.print(v, func(p *page) { p.preview(v, a.output == "wide") }))
}

func (s *planner) hasLocality() bool {
	return slices.ContainsFunc(s.owners(), func(owner lb.Owner) bool {
		return slices.ContainsFunc(s.inputs.Decide(owner).Uses, func(use ovn.Use) bool { return use.Why == ovn.WhyNoSouthbound })
	})
}

func (a *app) readManifests(paths []string, recursive bool) ([]manifest.Object, error) {
	scheme, err := kube.NewScheme()
	if err != nil {
		return nil, err
	}
	reader := manifest.Reader{Scheme: scheme, Validate: validate}
	for _, info := range lb.OwnerKinds() {
		reader.Strict = append(reader.Strict, info.Name)
	}
	for _, kind := range kube.ControllerKinds() {
		reader.Kinds = append(reader.Kinds, kube.ResourceOf(kind).Group.WithKind(kind.String()))
	}
	for _, path := range paths {
		reader.ReadPath(path, recursive, a.In)
	}
	for _, warning := range reader.Warnings {
		a.notef("%s", warning)
	}
	if len(reader.Errors) > 0 {
		return nil, errors.Join(reader.Errors...)
	}
	if len(reader.Objects)+reader.Skipped == 0 {
		return nil, errors.New("the files hold no Kubernetes object")
	}
	if reader.Skipped > 0 {
		a.notef("skipped %s of other kinds", count(reader.Skipped, "object"))
	}
	return reader.Objects, nil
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

// load does what the API server would on applying objects. It returns where each owner is defined.
func (a *app) load(state *cluster.State, objects []manifest.Object) (positions map[string]string, hasSlices bool) {
	positions = map[string]string{}
	// 240.0.0.0/4 is reserved and 100::/64 is for discarding, so these collide with nothing.
	placeholders := map[corev1.IPFamily]netip.Addr{
		corev1.IPv4Protocol: netip.MustParseAddr("240.0.0.0"), corev1.IPv6Protocol: netip.MustParseAddr("100::"),
	}
	invented := false
	for _, o := range objects {
		kind := cluster.Convert(o.Object).Kind()
		meta := o.Object.(metav1.Object)
		if slices.Contains([]cluster.Kind{cluster.KindService, cluster.KindSlice, cluster.KindRuleEndpoints, cluster.KindAnnouncement, cluster.KindPool}, kind) {
			meta.SetNamespace(cmp.Or(meta.GetNamespace(), *a.kube.Namespace, metav1.NamespaceDefault))
		}
		// Kube-OVN gives an OvnEip or a Vip the addresses that it asks for.
		switch o := o.Object.(type) {
		case *corev1.Service:
			invented = allocate(&o.Spec, placeholders) || invented
		case *apis.OvnEip:
			o.Status = cmp.Or(o.Status, apis.EIPStatus{V4IP: o.Spec.V4IP, V6IP: o.Spec.V6IP, Ready: true})
		case *apis.Vip:
			o.Status = cmp.Or(o.Status, apis.VipStatus{V4IP: o.Spec.V4IP, V6IP: o.Spec.V6IP})
		}
		parsed := cluster.Convert(o.Object)
		name := fmt.Sprintf("%s/%s", kind, parsed.Key())
		if parsed.Key().Namespace == "" {
			name = fmt.Sprintf("%s/%s", kind, meta.GetName())
		}
		if earlier, repeated := positions[name]; repeated {
			a.notef("%s: %s replaces the one at %s", o.Position, name, earlier)
		}
		positions[name], hasSlices = o.String(), hasSlices || kind == cluster.KindSlice
		state.Put(parsed, nil)
	}
	if addPlaceholderNodes(state) {
		a.notef("nodes that only the EndpointSlices name are given a chassis of the same name")
	}
	if invented {
		a.notef("addresses in 240.0.0.0/4 and 100::/64 stand for cluster IPs that are not allocated yet")
	}
	if !hasSlices {
		a.notef("the files hold no EndpointSlice, so selectors find no backends")
	}
	return positions, hasSlices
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

// allocate gives a Service that needs cluster IPs the next placeholder address of each of its families.
func allocate(spec *corev1.ServiceSpec, last map[corev1.IPFamily]netip.Addr) bool {
	if spec.ClusterIP != "" || len(spec.ClusterIPs) > 0 || spec.Type == corev1.ServiceTypeExternalName {
		return false
	}
	families := []corev1.IPFamily{corev1.IPv4Protocol}
	if len(spec.IPFamilies) > 1 || spec.IPFamilyPolicy != nil && *spec.IPFamilyPolicy != corev1.IPFamilyPolicySingleStack {
		families = append(families, corev1.IPv6Protocol)
	} else if slices.Contains(spec.IPFamilies, corev1.IPv6Protocol) {
		families[0] = corev1.IPv6Protocol
	}
	for _, family := range families {
		last[family] = last[family].Next()
		spec.ClusterIPs = append(spec.ClusterIPs, last[family].String())
	}
	return true
}
