package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	syncInterval = 100 * time.Millisecond
	// longestLife bounds a pod that no spec deletes.
	longestLife = time.Hour
)

// pod runs one Pod object. Only its own goroutine touches it.
type pod struct {
	*kubelet
	node   *lab.Node
	object *corev1.Pod
	// gone means that the API server no longer has the object.
	gone bool

	// network is nil until Kube-OVN has given the pod a port.
	network *lab.Pod
	// inits and mains are the containers. A sidecar is an init container that goes on running.
	inits, mains []*container
	// stopping is when the pod's deletion was first seen.
	stopping time.Time
	reported corev1.PodStatus
}

func (p *pod) run(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, longestLife)
	defer cancel()
	for tick := time.Tick(syncInterval); ctx.Err() == nil; <-tick {
		p.refresh()
		done, err := p.sync(ctx)
		if err != nil && ctx.Err() == nil && !p.gone {
			fmt.Fprintf(os.Stderr, "kubelet: pod %s/%s: %v\n", p.object.Namespace, p.object.Name, err)
		}
		if done {
			return
		}
	}
}

// refresh reads the object again. One of the same name may be a new pod.
func (p *pod) refresh() {
	latest, err := p.objects.Pods(p.object.Namespace).Get(p.object.Name)
	if p.gone = err != nil || latest.UID != p.object.UID; !p.gone {
		p.object = latest
	}
}

func (p *pod) sync(ctx context.Context) (done bool, err error) {
	if p.gone || p.object.DeletionTimestamp != nil {
		if !p.terminate() {
			return true, p.remove(ctx)
		}
		return false, p.report(ctx)
	}
	if p.network == nil {
		if err := p.create(ctx); err != nil || p.network == nil {
			return err != nil, err
		}
	}
	return false, errors.Join(p.startContainers(), p.report(ctx))
}

// create leaves the network nil if Kube-OVN has yet to annotate the pod.
func (p *pod) create(ctx context.Context) (err error) {
	if p.network, err = p.node.Plug(p.object); err != nil || p.network == nil {
		return err
	}
	if !p.object.Spec.HostNetwork {
		err = p.resolver.serveIn(ctx, p.network.Host)
	}
	root, rootErr := p.makeRoot()
	add := func(specs []corev1.Container) (containers []*container) {
		for _, spec := range specs {
			c := p.newContainer(spec, root)
			p.containers.Store(p.object.Namespace+"/"+p.object.Name+"/"+spec.Name, c)
			containers = append(containers, c)
		}
		return containers
	}
	p.inits, p.mains = add(p.object.Spec.InitContainers), add(p.object.Spec.Containers)
	return errors.Join(err, rootErr)
}

func (p *pod) all() []*container { return slices.Concat(p.inits, p.mains) }

func (p *pod) isInitialized() bool {
	return !slices.ContainsFunc(p.inits, func(c *container) bool { return !c.letsNextStart() })
}

// startContainers starts those whose turn has come, and again those that have ended and should not stay so.
func (p *pod) startContainers() error {
	for _, c := range p.inits {
		if err := c.keepRunning(p.object.Spec.RestartPolicy, !c.isSidecar()); err != nil || !c.letsNextStart() {
			return err
		}
	}
	var errs []error
	for _, c := range p.mains {
		errs = append(errs, c.keepRunning(p.object.Spec.RestartPolicy, false))
	}
	return errors.Join(errs...)
}

// terminate asks the containers to end, and kills them once the grace period is over. It reports whether any still runs.
func (p *pod) terminate() (running bool) {
	if p.stopping.IsZero() {
		p.stopping = time.Now()
		for _, c := range p.all() {
			go c.askToStop()
		}
	}
	// A second deletion can shorten the period.
	var grace time.Duration
	if seconds := p.object.DeletionGracePeriodSeconds; seconds != nil && !p.gone {
		grace = time.Duration(*seconds) * time.Second
	}
	for _, c := range p.all() {
		if time.Since(p.stopping) >= grace {
			c.signal(syscall.SIGKILL)
		}
		running = running || c.status().State.Running != nil
	}
	return running
}

// remove reports the last status, takes the network away, and deletes the object.
func (p *pod) remove(ctx context.Context) error {
	var errs []error
	if p.network != nil {
		errs = append(errs, p.report(ctx), p.network.Unplug())
	}
	options := metav1.DeleteOptions{GracePeriodSeconds: new(int64), Preconditions: &metav1.Preconditions{UID: &p.object.UID}}
	// The API server may have deleted the object already, once its phase said that it had ended.
	_ = p.lab.Kube.CoreV1().Pods(p.object.Namespace).Delete(ctx, p.object.Name, options)
	return errors.Join(errs...)
}

func (p *pod) report(ctx context.Context) error {
	status := p.status()
	if p.gone || equality.Semantic.DeepEqual(status, p.reported) {
		return nil
	}
	// The UID keeps the patch from a later pod of the same name.
	patch, err := json.Marshal(map[string]any{"metadata": map[string]types.UID{"uid": p.object.UID}, "status": status})
	if err == nil {
		_, err = p.lab.Kube.CoreV1().Pods(p.object.Namespace).Patch(ctx, p.object.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	if err == nil {
		p.reported = status
	}
	return err
}

// status keeps a terminating pod ready until a probe fails or a container ends. Otherwise no endpoint would ever be serving and terminating.
func (p *pod) status() corev1.PodStatus {
	status := corev1.PodStatus{Phase: corev1.PodRunning, HostIP: p.node.IPs[0].String(), PodIP: p.network.IPs[0].String()}
	for i := range p.network.IPs {
		status.PodIPs = append(status.PodIPs, corev1.PodIP{IP: p.network.IPs[i].String()})
		status.HostIPs = append(status.HostIPs, corev1.HostIP{IP: p.node.IPs[i].String()})
	}
	for _, c := range p.inits {
		status.InitContainerStatuses = append(status.InitContainerStatuses, c.status())
	}
	ready, ended, failed := true, true, false
	for _, c := range p.mains {
		s := c.status()
		status.ContainerStatuses = append(status.ContainerStatuses, s)
		ready, ended = ready && s.Ready, ended && s.State.Terminated != nil
		failed = failed || s.State.Terminated != nil && s.State.Terminated.ExitCode != 0
	}
	switch final := ended && (p.object.Spec.RestartPolicy == corev1.RestartPolicyNever || !p.stopping.IsZero()); {
	case final && failed:
		status.Phase = corev1.PodFailed
	case final:
		status.Phase = corev1.PodSucceeded
	case !p.isInitialized() && p.stopping.IsZero():
		status.Phase = corev1.PodPending
	}
	status.Conditions = []corev1.PodCondition{
		p.condition(corev1.PodInitialized, status.Phase != corev1.PodPending), p.condition(corev1.ContainersReady, ready), p.condition(corev1.PodReady, ready),
	}
	return status
}

func (p *pod) condition(kind corev1.PodConditionType, holds bool) corev1.PodCondition {
	condition := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}
	if holds {
		condition.Status = corev1.ConditionTrue
	}
	for _, before := range p.reported.Conditions {
		if before.Type == kind && before.Status == condition.Status {
			return before
		}
	}
	return condition
}
