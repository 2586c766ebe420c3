// Package rules maintains the Kubernetes objects that rules need: their Services, Endpoints and status. It
// also keeps the Subnets' router-mac annotations. Pure functions decide the writes, and a Writer makes them.
package rules

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// RuleWork is the writes that a rule's generated objects need. A refused rule's keep their spec.
type RuleWork struct {
	// Rule is nil if the rule is gone.
	Rule *cluster.Rule
	// Stale are the generated Services of a rule that is gone, is replaced or has moved to another namespace.
	Stale []*corev1.Service
	// Service is set if it must be created or updated. Have is the one to update.
	Service *corev1.Service
	Have    *cluster.RuleService
	// Endpoints is set if they must be written.
	Endpoints *cluster.EndpointsObject
}

// ForRule compares a rule's generated objects with what they should be.
func ForRule(index cluster.Index, result *resolve.Result) RuleWork {
	owner, work := result.Owner, RuleWork{Rule: result.Rule}
	// A rule whose address has been taken away needs its Service no more.
	idle := work.Rule == nil || owner.Kind.Info().BorrowsAddress && len(work.Rule.VIPs)+len(result.Frontends) == 0
	if result.Refused && !idle {
		// The generated objects hold the last accepted spec.
		work.updateFailing(index, result)
		return work
	}
	for _, s := range index.ServicesOf(owner) {
		if s.ForRule.Generated() && (idle || s.Namespace != work.Rule.BackendNamespace) {
			work.Stale = append(work.Stale, s.ForRule.Object)
		}
	}
	if idle {
		return work
	}

	spec := work.Rule.Headless()
	maps.Copy(spec.Annotations, cluster.TuningOf(index, work.Rule, new(lb.Problems)).Annotations)
	if owner.Kind == lb.Rule && len(cluster.SteeredAround(index, work.Rule.VIPs)) > 0 {
		spec.Annotations[apis.AnnotationVPC] = result.VPC
	}
	if failing := failingOf(index, result); failing != "" {
		spec.Annotations[apis.AnnotationFailing] = failing
	}
	work.Have = cluster.ServiceOf(index, work.Rule)
	switch {
	case work.Have == nil:
		work.Service = spec.Service(nil)
	case !work.Have.Serves(work.Rule):
		return work
	case work.Have.LeftBehind(work.Rule):
		// If it were adopted, its slices would be taken for this rule's until Kubernetes had rewritten them.
		work.Stale = append(work.Stale, work.Have.Object)
		return work
	default:
		want := spec.Service(work.Have.Object)
		if !equality.Semantic.DeepEqual(want, work.Have.Object) {
			work.Service = want
		}
	}
	endpoints := spec.ListedEndpoints()
	if endpoints != nil && !cluster.Get[*cluster.RuleEndpoints](index, spec.Name).Matches(endpoints) {
		work.Endpoints = endpoints
	}
	return work
}

// failingOf returns the value of apis.AnnotationFailing. It is empty unless proxies serve the rule.
func failingOf(index cluster.Index, result *resolve.Result) string {
	if options := index.Options(); !options.KubeProxyReplacement || result.VPC != options.DefaultVPC {
		return ""
	}
	return cluster.FormatFailing(&result.Balancer)
}

// updateFailing changes only apis.AnnotationFailing, on the Service that a refused rule already has.
func (work *RuleWork) updateFailing(index cluster.Index, result *resolve.Result) {
	have, failing := cluster.GeneratedFor(index, work.Rule), failingOf(index, result)
	if have == nil || have.Annotations[apis.AnnotationFailing] == failing {
		return
	}
	work.Have = cluster.Get[*cluster.Service](index, cluster.Name{Namespace: have.Namespace, Name: have.Name}).ForRule
	work.Service = have.DeepCopy()
	delete(work.Service.Annotations, apis.AnnotationFailing)
	if failing != "" {
		metav1.SetMetaDataAnnotation(&work.Service.ObjectMeta, apis.AnnotationFailing, failing)
	}
}
