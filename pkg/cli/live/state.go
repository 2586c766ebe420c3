package live

import (
	"context"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/doctor"
)

// Lease is the controllers' Lease.
type Lease struct {
	// Object is nil if there is none.
	Object *coordinationv1.Lease
	// Leader is empty unless a controller keeps renewing it.
	Leader string
}

// Version returns the leader's version, or "" if there is no leader or the Lease has no such label.
func (l Lease) Version() string {
	if l.Leader == "" {
		return ""
	}
	return strings.ReplaceAll(l.Object.Labels[apis.LabelVersion], "_", "+")
}

// Lease reads the Lease. If it looks expired, it is read again after two retry
// periods, since this machine's clock may be ahead.
func (f *Finder) Lease(ctx context.Context, c *Controller) (Lease, error) {
	election := c.Settings.LeaderElection
	leases := f.Kube.CoordinationV1().Leases(election.ResourceNamespace)
	first, err := leases.Get(ctx, election.ResourceName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Lease{}, nil
	}
	if err != nil {
		return Lease{}, err
	}
	spec := first.Spec
	if ptr.Deref(spec.HolderIdentity, "") == "" {
		return Lease{Object: first}, nil
	}
	if spec.RenewTime != nil && spec.LeaseDurationSeconds != nil && time.Since(spec.RenewTime.Time) < time.Duration(*spec.LeaseDurationSeconds)*time.Second {
		return Lease{first, *spec.HolderIdentity}, nil
	}
	select {
	case <-ctx.Done():
		return Lease{}, ctx.Err()
	case <-time.After(2 * election.RetryPeriod.Duration):
	}
	second, err := leases.Get(ctx, election.ResourceName, metav1.GetOptions{})
	if err != nil || second.ResourceVersion == first.ResourceVersion {
		return Lease{Object: first}, err
	}
	return Lease{second, ptr.Deref(second.Spec.HolderIdentity, "")}, nil
}

// Workloads returns the state of ovnlb's programs.
func (f *Finder) Workloads(ctx context.Context, c *Controller) (*doctor.Workloads, error) {
	w := &doctor.Workloads{Daemons: map[string]bool{}}
	if c.Settings.LeaderElection.LeaderElect {
		lease, err := f.Lease(ctx, c)
		if err != nil {
			return nil, err
		}
		w.Leading = lease.Leader != ""
	} else {
		w.Leading = c.Deployment != nil && c.Deployment.Status.ReadyReplicas > 0
	}
	pods, err := f.Kube.CoreV1().Pods(f.Namespace).List(ctx, metav1.ListOptions{LabelSelector: daemonLabels})
	if err != nil {
		return nil, err
	}
	for i := range pods.Items {
		pod := &pods.Items[i]
		w.Daemons[pod.Spec.NodeName] = w.Daemons[pod.Spec.NodeName] || IsReady(pod) && !isCleanup(&pod.Spec)
	}
	return w, nil
}

// list returns no objects and no error for a resource that the API server does not have.
func (f *Finder) list(ctx context.Context, resource schema.GroupVersionResource) ([]unstructured.Unstructured, error) {
	list, err := f.Dynamic.Resource(resource).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil, kube.CheckReady(ctx, f.Kube.Discovery().RESTClient())
	}
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// Names returns the names of Kube-OVN's objects of one resource.
func (f *Finder) Names(ctx context.Context, plural string) ([]string, error) {
	items, err := f.list(ctx, apis.KubeOVN.WithResource(plural))
	var names []string
	for _, item := range items {
		names = append(names, item.GetName())
	}
	return names, err
}

// Leftovers returns the Services for which Kube-OVN's daemon keeps flows.
func (f *Finder) Leftovers(ctx context.Context) ([]string, error) {
	list, err := f.Kube.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	var names []string
	for i := range list.Items {
		if s := &list.Items[i]; s.Annotations[doctor.AnnotationLeftover] != "" {
			names = append(names, s.Namespace+"/"+s.Name)
		}
	}
	return names, nil
}
