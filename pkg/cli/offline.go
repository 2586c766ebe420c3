package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/config"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/manifest"
	"github.com/ovnlb/ovnlb/pkg/northbound"
	"github.com/ovnlb/ovnlb/pkg/source"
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
	s := &state{cluster: source.NewCluster(settings.SourceOptions()), mirror: northbound.NewMirror(), options: settings.PlanOptions(true)}
	// Files seldom hold the pods that would tell a rule's VPC.
	s.home = func(lb.Owner) string { return settings.ClusterRouter }
	s.cluster.SetHealth(source.HealthLive, nil, nil)
	positions, hasSlices := a.load(s.cluster, objects)

	v := s.preview("", doctor.LocalityUnknown)
	v.Problems = slices.DeleteFunc(v.Problems, func(r remark) bool {
		return r.Reason == lb.HealthCheckLacking || r.Reason == lb.NoBackends && !hasSlices
	})
	refusals := []lb.Reason{lb.InvalidSpec, lb.LimitExceeded, lb.AddressConflict, lb.AddressRefused, lb.ServiceNameTaken}
	found := false
	for i, problem := range v.Problems {
		v.Problems[i].Position, found = positions[problem.Owner], found || slices.Contains(refusals, problem.Reason)
	}
	return foundIf(found, a.print(v, func(p *page) { p.preview(v) }))
}

func (a *app) readManifests(paths []string, recursive bool) ([]manifest.Object, error) {
	scheme, err := kube.NewScheme()
	if err != nil {
		return nil, err
	}
	reader := manifest.Reader{Scheme: scheme, Strict: []string{source.KindService.String(), source.KindRule.String()}}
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

// load does what the API server would on applying objects. It returns where each owner is defined.
func (a *app) load(cluster *source.Cluster, objects []manifest.Object) (positions map[string]string, hasSlices bool) {
	positions = map[string]string{}
	// 240.0.0.0/4 is reserved and 100::/64 is for discarding, so these collide with nothing.
	standIns := map[corev1.IPFamily]netip.Addr{corev1.IPv4Protocol: netip.MustParseAddr("240.0.0.0"), corev1.IPv6Protocol: netip.MustParseAddr("100::")}
	invented := false
	for _, o := range objects {
		kind := source.Convert(o.Object).Kind()
		meta := o.Object.(metav1.Object)
		if slices.Contains([]source.Kind{source.KindService, source.KindSlice, source.KindRuleEndpoints, source.KindAnnouncement}, kind) {
			meta.SetNamespace(cmp.Or(meta.GetNamespace(), *a.kube.Namespace, metav1.NamespaceDefault))
		}
		if service, ok := o.Object.(*corev1.Service); ok {
			invented = allocate(&service.Spec, standIns) || invented
		}
		object := source.Convert(o.Object)
		name := fmt.Sprintf("%s/%s", kind, object.Key())
		if object.Key().Namespace == "" {
			name = fmt.Sprintf("%s/%s", kind, meta.GetName())
		}
		if earlier, repeated := positions[name]; repeated {
			a.notef("%s: %s replaces the one at %s", o.Position, name, earlier)
		}
		positions[name], hasSlices = o.Position.String(), hasSlices || kind == source.KindSlice
		cluster.Put(object, nil)
	}
	if invented {
		a.notef("addresses in 240.0.0.0/4 and 100::/64 stand for cluster IPs that are not allocated yet")
	}
	if !hasSlices {
		a.notef("the files hold no EndpointSlice, so selectors find no backends")
	}
	return positions, hasSlices
}

// allocate gives a Service the next stand-in of each of its families, if it needs cluster IPs.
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
