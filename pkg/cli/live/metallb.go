package live

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/doctor"
)

// annotationVIPHost is where kube-vip names the node that holds a Service's address.
const annotationVIPHost = "kube-vip.io/vipHost"

// Pools returns MetalLB's address pools.
func (f *Finder) Pools(ctx context.Context) ([]doctor.Pool, error) {
	items, err := f.list(ctx, apis.MetalLB.WithResource("ipaddresspools"))
	var pools []doctor.Pool
	for _, item := range items {
		addresses, _, _ := unstructured.NestedStringSlice(item.Object, "spec", "addresses")
		pools = append(pools, doctor.Pool{Name: item.GetNamespace() + "/" + item.GetName(), Addresses: addresses, Labels: item.GetLabels()})
	}
	return pools, err
}

// Speakers returns what MetalLB and kube-vip say about announcing.
func (f *Finder) Speakers(ctx context.Context) (*doctor.Speakers, error) {
	s := &doctor.Speakers{}
	for _, plural := range []string{"l2advertisements", "bgpadvertisements"} {
		items, err := f.list(ctx, apis.MetalLB.WithResource(plural))
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			advertisement, err := readAdvertisement(&item)
			if err != nil {
				return nil, fmt.Errorf("%s %s: %w", item.GetKind(), item.GetName(), err)
			}
			s.Advertisements = append(s.Advertisements, advertisement)
		}
	}
	_, err := f.Dynamic.Resource(apis.MetalLB.WithResource("servicel2statuses")).List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	s.KeepsL2Status = err == nil
	s.Nodes, err = f.otherAnnouncers(ctx)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func readAdvertisement(item *unstructured.Unstructured) (doctor.Advertisement, error) {
	var in struct {
		Spec struct {
			Pools         []string               `json:"ipAddressPools"`
			Selectors     []metav1.LabelSelector `json:"ipAddressPoolSelectors"`
			NodeSelectors []metav1.LabelSelector `json:"nodeSelectors"`
		} `json:"spec"`
	}
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &in)
	if err != nil {
		return doctor.Advertisement{}, err
	}
	out := doctor.Advertisement{BGP: item.GetKind() == "BGPAdvertisement", Pools: in.Spec.Pools}
	out.Selectors, err = parseSelectors(in.Spec.Selectors)
	if err != nil {
		return out, fmt.Errorf("spec.ipAddressPoolSelectors: %w", err)
	}
	out.NodeSelectors, err = parseSelectors(in.Spec.NodeSelectors)
	if err != nil {
		return out, fmt.Errorf("spec.nodeSelectors: %w", err)
	}
	return out, nil
}

func parseSelectors(given []metav1.LabelSelector) ([]labels.Selector, error) {
	var selectors []labels.Selector
	for i := range given {
		selector, err := metav1.LabelSelectorAsSelector(&given[i])
		if err != nil {
			return nil, err
		}
		selectors = append(selectors, selector)
	}
	return selectors, nil
}

// otherAnnouncers returns the nodes that announce by BGP or through kube-vip.
func (f *Finder) otherAnnouncers(ctx context.Context) (map[cluster.Name][]string, error) {
	nodes := map[cluster.Name][]string{}
	statuses, err := f.list(ctx, apis.MetalLB.WithResource("servicebgpstatuses"))
	if err != nil {
		return nil, err
	}
	for _, item := range statuses {
		field := func(name string) string {
			text, _, _ := unstructured.NestedString(item.Object, "status", name)
			return text
		}
		if service := (cluster.Name{Namespace: field("serviceNamespace"), Name: field("serviceName")}); field("node") != "" {
			nodes[service] = append(nodes[service], field("node"))
		}
	}
	services, err := f.Kube.CoreV1().Services("").List(ctx, metav1.ListOptions{FieldSelector: "spec.type=LoadBalancer"})
	if apierrors.IsBadRequest(err) {
		// Kubernetes selects Services by type only from 1.31 on.
		services, err = f.Kube.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	}
	if err != nil {
		return nil, err
	}
	for i := range services.Items {
		if s := &services.Items[i]; s.Annotations[annotationVIPHost] != "" {
			nodes[cluster.Name{Namespace: s.Namespace, Name: s.Name}] = []string{s.Annotations[annotationVIPHost]}
		}
	}
	return nodes, nil
}
