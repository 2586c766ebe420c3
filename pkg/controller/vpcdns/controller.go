package vpcdns

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/controller/events"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

const (
	syncTimeout = 30 * time.Second
	// dnsPeriod is how soon a failed write is retried, and a change to a Subnet is seen.
	dnsPeriod = 3 * time.Second
	// dnsRest keeps a storm of changes to other rules from costing a sync each.
	dnsRest = 200 * time.Millisecond
)

// controller writes the Deployment and the SwitchLBRule of each VpcDns. The rule is then served like any other.
type controller struct {
	namespace string
	store     *kube.Store
	events    *events.Queue
	wake      chan struct{}

	objects     *informer[apis.VpcDNS]
	rules       *informer[apis.SwitchLBRule]
	deployments *informer[appsv1.Deployment]
	config      *informer[corev1.ConfigMap]
	// reported holds the problems that have had their Event.
	reported map[types.UID]lb.Problems
}

// Run serves the VpcDns objects until ctx ends. Their Deployments and the ConfigMap are in the given namespace.
func Run(ctx context.Context, api *rest.Config, namespace string, store *kube.Store, queue *events.Queue) {
	client, err := dynamic.NewForConfig(api)
	if err != nil {
		klog.ErrorS(err, "Cannot serve VpcDns")
		return
	}
	k := &controller{namespace: namespace, store: store, events: queue, wake: make(chan struct{}, 1)}
	deployments := client.Resource(appsv1.SchemeGroupVersion.WithResource("deployments")).Namespace(namespace)
	configMaps := client.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(namespace)
	k.objects = newInformer[apis.VpcDNS](Kind, client.Resource(apis.KubeOVN.WithResource("vpc-dnses")), "", k.changed)
	k.rules = newInformer[apis.SwitchLBRule]("SwitchLBRule", client.Resource(apis.KubeOVN.WithResource("switch-lb-rules")), "", k.changed)
	k.deployments = newInformer[appsv1.Deployment]("Deployment", deployments, "", k.changed)
	k.config = newInformer[corev1.ConfigMap]("ConfigMap", configMaps, "metadata.name="+ConfigMap, k.changed)
	k.run(ctx)
}

func (k *controller) changed() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

func (k *controller) run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	var synced []cache.InformerSynced
	for _, informer := range []cache.Controller{k.objects.runner, k.rules.runner, k.deployments.runner, k.config.runner} {
		group.Go(func() { informer.RunWithContext(ctx) })
		synced = append(synced, informer.HasSynced)
	}
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		return
	}
	for ctx.Err() == nil {
		k.sync(ctx)
		select {
		case <-ctx.Done():
		case <-time.After(dnsPeriod):
		case <-k.wake:
			time.Sleep(dnsRest)
		}
	}
}

func (k *controller) sync(term context.Context) {
	ctx, cancel := context.WithTimeout(term, syncTimeout)
	defer cancel()
	facts := Facts{
		Namespace: k.namespace, Config: k.config.byName()[ConfigMap],
		Objects: k.objects.byName(), Deployments: k.deployments.byName(), Rules: k.rules.byName(),
	}
	var decision Decision
	k.store.Read(func(state *cluster.State) {
		facts.Index = state
		decision = facts.Decide()
	})

	reported := map[types.UID]lb.Problems{}
	for _, work := range decision.Work {
		if err := k.apply(ctx, work); isLasting(err) && term.Err() == nil {
			work.Problems.Addf(lb.WriteFailed, "%.500s", err.Error())
		}
		k.log(work)
		reported[work.Object.UID] = work.Problems
	}
	k.reported = reported

	const cause = "its VpcDns is gone or turned off"
	var errs []error
	for _, rule := range decision.StaleRules {
		errs = append(errs, k.rules.delete(ctx, rule, cause))
	}
	for _, deployment := range decision.StaleDeployments {
		errs = append(errs, k.deployments.delete(ctx, deployment, cause))
	}
	if err := errors.Join(errs...); isLasting(err) && term.Err() == nil {
		klog.ErrorS(err, "Cannot write to the API server; retrying")
	}
}

// isLasting reports whether an error is more than comes of a cache that lags.
func isLasting(err error) bool {
	lagging := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
	return err != nil && !lagging
}

func (k *controller) apply(ctx context.Context, work Work) error {
	const cause = "its VpcDns needs it so"
	err := errors.Join(k.deployments.write(ctx, work.Deployment, cause), k.rules.write(ctx, work.Rule, cause))
	if err != nil || work.Active == work.Object.Status.Active {
		return err
	}
	patch := fmt.Appendf(nil, `{"status": {"active": %t}}`, work.Active)
	_, err = k.objects.client.Patch(ctx, work.Object.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return kube.LogWrite(err, "update", Kind, klog.KObj(work.Object), "its status changed")
}

func (k *controller) log(work Work) {
	dns := work.Object
	for _, p := range work.Problems {
		if slices.Contains(k.reported[dns.UID], p) {
			continue
		}
		klog.InfoS("Problem", "owner", Kind+"/"+dns.Name, "reason", p.Reason, "message", p.Message)
		ref := &corev1.ObjectReference{APIVersion: apis.KubeOVN.String(), Kind: Kind, Name: dns.Name, UID: dns.UID}
		k.events.Event(ref, corev1.EventTypeWarning, string(p.Reason), p.Message)
	}
}
