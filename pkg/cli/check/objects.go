package check

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/dynamic"

	"github.com/ovnlb/ovnlb/pkg/cli/live"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/program/agent"
)

const (
	// labelRun holds a run's id, on each of its objects.
	labelRun   = "ovnlb.io/check"
	labelRole  = "ovnlb.io/check-role"
	labelIndex = "ovnlb.io/check-index"

	vipPort = 80

	// podTimeout allows for pulling the image, and for a pod to end.
	podTimeout = 2 * time.Minute
	// lifetime is when the pods of a tool that was killed end by themselves, and when the next run removes its objects.
	lifetime = time.Hour
	// MaxTimeout keeps a run within the lifetime of its objects.
	MaxTimeout = 10 * time.Minute
)

// role is what a pod is for.
type role string

const (
	client          role = "client"
	backend         role = "backend"
	underlayBackend role = "underlay"
)

func (r *run) meta(suffix string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: "ovnlb-check-" + r.id + "-" + suffix, Labels: map[string]string{labelRun: r.id}}
}

func (r *run) selector(of role) labels.Set { return labels.Set{labelRun: r.id, labelRole: string(of)} }

// create lets a request finish that has begun. If that were cut off, its object could appear after the others were removed.
func create[T any](ctx context.Context, send func(context.Context, T, metav1.CreateOptions) (T, error), object T) (T, error) {
	if ctx.Err() != nil {
		return object, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	return send(ctx, object, metav1.CreateOptions{})
}

// startPods starts a pod on each of nodes. subnet may be nil.
func (r *run) startPods(ctx context.Context, as role, subnet *cluster.Subnet, nodes []string) error {
	for i, node := range nodes {
		pod := &corev1.Pod{ObjectMeta: r.meta(fmt.Sprint(as, "-", i))}
		pod.Labels[labelRole], pod.Labels[labelIndex] = string(as), strconv.Itoa(i)
		// A mesh would balance in OVN's place.
		pod.Labels["sidecar.istio.io/inject"] = "false"
		pod.Annotations = map[string]string{"linkerd.io/inject": "disabled"}
		if subnet != nil {
			pod.Annotations[apis.AnnotationSwitch] = subnet.Name
		}
		container := live.AgentContainer("agent", r.Image, agent.ServeCommand(pod.Name))
		// A quota may demand limits. With no requests, a full node admits the pod.
		container.Resources = corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: {}, corev1.ResourceMemory: {}},
			Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("500m"), corev1.ResourceMemory: resource.MustParse("128Mi")},
		}
		pod.Spec = corev1.PodSpec{
			NodeName: node, Containers: []corev1.Container{container}, ImagePullSecrets: r.PullSecrets,
			Tolerations:   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			RestartPolicy: corev1.RestartPolicyNever, ActiveDeadlineSeconds: new(int64(lifetime.Seconds())), TerminationGracePeriodSeconds: new(int64(1)),
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
		}
		if _, err := create(ctx, r.finder.Kube.CoreV1().Pods(r.Namespace).Create, pod); err != nil {
			return err
		}
	}
	return nil
}

// awaitPods returns the pods of a role, once all are ready.
func (r *run) awaitPods(ctx context.Context, of role, count int) ([]corev1.Pod, error) {
	var pods []corev1.Pod
	var ended error
	err := eventually(ctx, time.Now().Add(podTimeout), func() error {
		list, err := r.finder.Kube.CoreV1().Pods(r.Namespace).List(ctx, metav1.ListOptions{LabelSelector: r.selector(of).String()})
		if err != nil {
			return err
		}
		pods = list.Items
		if len(pods) < count {
			ended = fmt.Errorf("one of the %s pods was deleted", of)
			return nil
		}
		for i := range pods {
			err = whyUnready(&pods[i])
			if pods[i].Status.Phase == corev1.PodFailed {
				ended = err
				return nil
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	return pods, errors.Join(err, ended)
}

func whyUnready(pod *corev1.Pod) error {
	if live.IsReady(pod) {
		return nil
	}
	why := []string{string(pod.Status.Phase), pod.Status.Message}
	for _, status := range pod.Status.ContainerStatuses {
		if s := status.State.Waiting; s != nil {
			why = append(why, s.Reason, s.Message)
		}
		if s := status.State.Terminated; s != nil {
			why = append(why, s.Reason, s.Message)
		}
	}
	return fmt.Errorf("the pod %s on %s does not run: %.300s", pod.Name, pod.Spec.NodeName, strings.Join(strings.Fields(strings.Join(why, " ")), " "))
}

// newService returns a Service of every family that the cluster has.
func (r *run) newService(suffix string, protocol corev1.Protocol, selector labels.Set) *corev1.Service {
	return &corev1.Service{ObjectMeta: r.meta(suffix), Spec: corev1.ServiceSpec{
		Selector: maps.Clone(selector), IPFamilyPolicy: new(corev1.IPFamilyPolicyPreferDualStack),
		Ports: []corev1.ServicePort{{Protocol: protocol, Port: vipPort, TargetPort: intstr.FromInt32(agent.Port)}},
	}}
}

func (r *run) createService(ctx context.Context, service *corev1.Service) (*corev1.Service, error) {
	return create(ctx, r.finder.Kube.CoreV1().Services(r.Namespace).Create, service)
}

// selectOnly has a Service select just one of the backends.
func (r *run) selectOnly(ctx context.Context, service *corev1.Service, pod *corev1.Pod) error {
	patch := fmt.Appendf(nil, `{"spec": {"selector": {%q: %q}}}`, labelIndex, pod.Labels[labelIndex])
	_, err := r.finder.Kube.CoreV1().Services(r.Namespace).Patch(ctx, service.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func (r *run) rules() dynamic.ResourceInterface {
	return r.finder.Dynamic.Resource(apis.KubeOVN.WithResource("switch-lb-rules"))
}

// createRule makes a SwitchLBRule for the backends, and returns its VIPs.
func (r *run) createRule(ctx context.Context, families []corev1.IPFamily) (vips []string, err error) {
	for _, family := range families {
		vip, err := freeVIP(r.state, family)
		if err != nil {
			return nil, err
		}
		vips = append(vips, vip.String())
	}
	rule := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": apis.KubeOVN.String(), "kind": "SwitchLBRule", "metadata": r.meta("rule"),
		"spec": map[string]any{
			"vip": strings.Join(vips, ","), "namespace": r.Namespace, "selector": []string{labelRun + ":" + r.id, labelRole + ":" + string(backend)},
			"ports": []map[string]any{{"name": "tcp", "protocol": "TCP", "port": vipPort, "targetPort": agent.Port}},
		},
	}}
	_, err = create(ctx, func(ctx context.Context, rule *unstructured.Unstructured, options metav1.CreateOptions) (*unstructured.Unstructured, error) {
		return r.rules().Create(ctx, rule, options)
	}, rule)
	if apierrors.IsNotFound(err) {
		return nil, skip("the cluster has no SwitchLBRules")
	}
	return vips, err
}

// addressOf returns the one of some addresses that has a family, or zero.
func addressOf(texts []string, family corev1.IPFamily) netip.Addr {
	for _, text := range texts {
		if ip, err := netip.ParseAddr(text); err == nil && cluster.Family(ip) == family {
			return ip
		}
	}
	return netip.Addr{}
}

func ipOf(pod *corev1.Pod, family corev1.IPFamily) netip.Addr {
	var texts []string
	for _, ip := range pod.Status.PodIPs {
		texts = append(texts, ip.IP)
	}
	return addressOf(texts, family)
}

// removeAll deletes the run's objects and any that have outlived their own run, and waits until they are gone.
func (r *run) removeAll(ctx context.Context) error {
	deadline := time.Now().Add(podTimeout)
	ctx, cancel := context.WithDeadline(ctx, deadline.Add(10*time.Second))
	defer cancel()
	inNamespace := func(plural string) dynamic.ResourceInterface {
		return r.finder.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource(plural)).Namespace(r.Namespace)
	}
	err := eventually(ctx, deadline, func() error {
		return errors.Join(r.remove(ctx, r.rules()), r.remove(ctx, inNamespace("services")), r.remove(ctx, inNamespace("pods")))
	})
	if err != nil {
		return fmt.Errorf("%w\nRemove what is left with: kubectl delete switch-lb-rules,services,pods -n %s -l %s=%s", err, r.Namespace, labelRun, r.id)
	}
	return nil
}

// remove returns nil once there is nothing to delete.
func (r *run) remove(ctx context.Context, objects dynamic.ResourceInterface) error {
	list, err := objects.List(ctx, metav1.ListOptions{LabelSelector: labelRun})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	var left []string
	var errs []error
	for _, item := range list.Items {
		ours := item.GetLabels()[labelRun] == r.id
		if ours {
			left = append(left, item.GetName())
		}
		if item.GetDeletionTimestamp() != nil || !ours && time.Since(item.GetCreationTimestamp().Time) < lifetime {
			continue
		}
		err := objects.Delete(ctx, item.GetName(), metav1.DeleteOptions{})
		if ours && !apierrors.IsNotFound(err) {
			errs = append(errs, err)
		}
	}
	if len(left) > 0 {
		errs = append(errs, fmt.Errorf("not gone yet: %s", doctor.Some(left)))
	}
	return errors.Join(errs...)
}
