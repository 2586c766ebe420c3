package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/controller/events"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

const (
	subnetRetry   = 5 * time.Second
	subnetTimeout = 30 * time.Second
)

// enableSubnets sets spec.enableLb where it is needed, until ctx ends. It has a goroutine of its own, because it must
// write before kube-ovn-controller validates a new Subnet: after that, the nodes lose a route that nothing brings back.
// The chart's subnet-policy.yaml makes that controller wait.
func (c *Controller) enableSubnets(ctx context.Context, changed <-chan struct{}, queue *events.Queue) {
	for ctx.Err() == nil {
		var errs []error
		for subnet, nodes := range c.subnetsToEnable() {
			errs = append(errs, c.enableSubnet(ctx, subnet, nodes, queue))
		}
		if err := errors.Join(errs...); err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Cannot write to the API server; retrying")
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(subnetRetry):
		}
	}
}

// subnetsToEnable returns the Subnets that need spec.enableLb, each with the nodes that misroute it without.
func (c *Controller) subnetsToEnable() map[string][]string {
	subnets := map[string][]string{}
	c.store.View(func(index cluster.Index) {
		for s := range cluster.All[*cluster.Subnet](index) {
			if cluster.NeedsEnableLB(index, s) {
				subnets[s.Name] = cluster.Misrouting(index, s)
			}
		}
	})
	// While Kube-OVN's balancer is on, enableLb: false is the user's choice.
	session, _ := c.session.get()
	if len(subnets) == 0 || session == nil || slices.ContainsFunc(session.Foreign(), doctor.ShowsKubeOVNBalancing) {
		return nil
	}
	return subnets
}

// enableSubnet sends an Event if it came too late for the nodes.
func (c *Controller) enableSubnet(ctx context.Context, name string, nodes []string, queue *events.Queue) error {
	body, err := c.client.Request(http.MethodPatch, kube.ResourceOf(cluster.KindSubnet)).Name(name).Timeout(subnetTimeout).
		SetHeader("Content-Type", string(types.MergePatchType)).Body([]byte(`{"spec": {"enableLb": true}}`)).Do(ctx).Raw()
	err = kube.LogWrite(err, "set enableLb on", "Subnet", klog.KRef("", name), "the nodes must keep their on-link route to it")
	if err != nil {
		return err
	}
	var subnet patchedSubnet
	if err := json.Unmarshal(body, &subnet); err != nil {
		return fmt.Errorf("read Subnet %s: %w", name, err)
	}
	if len(nodes) == 0 || !slices.Contains(subnet.Status.Conditions, condition{"Validated", "True"}) {
		return nil
	}
	ref := &corev1.ObjectReference{APIVersion: apis.KubeOVN.String(), Kind: "Subnet", Name: name, UID: subnet.Metadata.UID}
	queue.Event(ref, corev1.EventTypeWarning, string(lb.SubnetMisrouted), fmt.Sprintf(
		"enableLb is now true, but kube-ovn-cni may already have deleted the on-link route on node %s; if so, add it again or reboot", doctor.Some(nodes)))
	return nil
}

// patchedSubnet is what is read of the answer to a patch.
type patchedSubnet struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Status   struct {
		Conditions []condition `json:"conditions"`
	} `json:"status"`
}

type condition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
}
