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
	"k8s.io/apimachinery/pkg/runtime"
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
	// resyncPeriod is how soon a failed write is retried, and a change to a Subnet is seen.
	resyncPeriod = 3 * time.Second
	// debounce keeps a burst of changes to unrelated rules from costing a sync each.
	debounce = 200 * time.Millisecond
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
	// system has the Deployments of kube-system, of which the role may get only one.
	system dynamic.ResourceInterface
	// reported holds the problems whose Event has been sent.
	reported map[types.UID]lb.Problems
}

// Run serves the VpcDns objects until ctx ends. Their Deployments and the ConfigMap are in the given namespace.
func Run(ctx context.Context, api *rest.Config, namespace string, store *kube.Store, queue *events.Queue) {
	client, err := dynamic.NewForConfig(api)
	if err != nil {
		klog.ErrorS(err, "Cannot serve VpcDns")
		return
	}
	c := &controller{namespace: namespace, store: store, events: queue, wake: make(chan struct{}, 1)}
	deployments := client.Resource(appsv1.SchemeGroupVersion.WithResource("deployments"))
	c.system = deployments.Namespace(metav1.NamespaceSystem)
	configMaps := client.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(namespace)
	c.objects = newInformer[apis.VpcDNS](Kind, client.Resource(apis.KubeOVN.WithResource("vpc-dnses")), "", c.changed)
	c.rules = newInformer[apis.SwitchLBRule]("SwitchLBRule", client.Resource(apis.KubeOVN.WithResource("switch-lb-rules")), "", c.changed)
	c.deployments = newInformer[appsv1.Deployment]("Deployment", deployments.Namespace(namespace), "", c.changed)
	c.config = newInformer[corev1.ConfigMap]("ConfigMap", configMaps, "metadata.name="+ConfigMap, c.changed)
	c.run(ctx)
}

func (c *controller) changed() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *controller) run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	var synced []cache.InformerSynced
	for _, informer := range []cache.Controller{c.objects.runner, c.rules.runner, c.deployments.runner, c.config.runner} {
		group.Go(func() { informer.RunWithContext(ctx) })
		synced = append(synced, informer.HasSynced)
	}
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		return
	}
	for ctx.Err() == nil {
		c.sync(ctx)
		select {
		case <-ctx.Done():
		case <-time.After(resyncPeriod):
		case <-c.wake:
			time.Sleep(debounce)
		}
	}
}

func (c *controller) sync(term context.Context) {
	ctx, cancel := context.WithTimeout(term, syncTimeout)
	defer cancel()
	facts := Facts{
		Namespace: c.namespace, Config: c.config.byName()[ConfigMap],
		Objects: c.objects.byName(), Deployments: c.deployments.byName(), Rules: c.rules.byName(),
	}
	if facts.needsClusterDNS() {
		facts.ClusterDNS = c.clusterDNS(ctx)
	}
	var decision Decision
	c.store.Read(func(state *cluster.State) {
		facts.Index = state
		decision = facts.Decide()
	})

	reported := map[types.UID]lb.Problems{}
	for _, work := range decision.Work {
		if err := c.apply(ctx, work); isLasting(err) && term.Err() == nil {
			work.Problems.Addf(lb.WriteFailed, "%.500s", err.Error())
		}
		c.report(work)
		reported[work.Object.UID] = work.Problems
	}
	c.reported = reported

	const cause = "its VpcDns is gone or turned off"
	var errs []error
	for _, rule := range decision.StaleRules {
		errs = append(errs, c.rules.delete(ctx, rule, cause))
	}
	for _, deployment := range decision.StaleDeployments {
		errs = append(errs, c.deployments.delete(ctx, deployment, cause))
	}
	if err := errors.Join(errs...); isLasting(err) && term.Err() == nil {
		klog.ErrorS(err, "Cannot write to the API server; retrying")
	}
}

// clusterDNS returns nil if the Deployment cannot be read. A VpcDns then keeps its image, or gets an Event if it has none.
func (c *controller) clusterDNS(ctx context.Context) *appsv1.Deployment {
	deployment := &appsv1.Deployment{}
	raw, err := c.system.Get(ctx, coreDNS, metav1.GetOptions{})
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, deployment)
	}
	if err != nil {
		klog.V(2).InfoS("Cannot read the default image of VpcDns", "err", err)
		return nil
	}
	return deployment
}

// isLasting reports whether err is a failure that a stale cache does not explain.
func isLasting(err error) bool {
	lagging := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
	return err != nil && !lagging
}

func (c *controller) apply(ctx context.Context, work Work) error {
	const cause = "its VpcDns needs it so"
	err := errors.Join(c.deployments.write(ctx, work.Deployment, cause), c.rules.write(ctx, work.Rule, cause))
	if err != nil || work.Active == work.Object.Status.Active {
		return err
	}
	patch := fmt.Appendf(nil, `{"status": {"active": %t}}`, work.Active)
	_, err = c.objects.client.Patch(ctx, work.Object.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return kube.LogWrite(err, "update", Kind, klog.KObj(work.Object), "its status changed")
}

func (c *controller) report(work Work) {
	dns := work.Object
	for _, p := range work.Problems {
		if slices.Contains(c.reported[dns.UID], p) {
			continue
		}
		klog.InfoS("Problem", "owner", Kind+"/"+dns.Name, "reason", p.Reason, "message", p.Message)
		ref := &corev1.ObjectReference{APIVersion: apis.KubeOVN.String(), Kind: Kind, Name: dns.Name, UID: dns.UID}
		c.events.Event(ref, corev1.EventTypeWarning, string(p.Reason), p.Message)
	}
}
