package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// Resource is a kind of object in the API.
type Resource struct {
	Kind   object.Kind
	Group  schema.GroupVersion
	Plural string
	// Selector is a label selector, or empty for every object.
	Selector string
	// Without says what ovnlb lacks if the server does not have the resource. It
	// is empty for one that every server has.
	Without string
	page    func(ctx context.Context, request *rest.Request, add func(runtime.Object)) (metav1.ListMeta, error)
}

// ResourceOf returns the Resource behind a kind.
func ResourceOf(kind object.Kind) Resource {
	core := corev1.SchemeGroupVersion
	r := map[object.Kind]Resource{
		object.KindService:       {Group: core, Plural: "services", page: builtInPage},
		object.KindNode:          {Group: core, Plural: "nodes", page: builtInPage},
		object.KindRuleEndpoints: {Group: core, Plural: "endpoints", page: builtInPage, Selector: apis.LabelGenerated + "=true"},
		object.KindSlice:         {Group: discoveryv1.SchemeGroupVersion, Plural: "endpointslices", page: builtInPage},
		object.KindServiceRange: {
			Group: networkingv1.SchemeGroupVersion, Plural: "servicecidrs", page: builtInPage,
			Without: "the Service range is taken from --service-cluster-ip-range alone",
		},
		object.KindRule:   {Group: apis.KubeOVN, Plural: "switch-lb-rules", page: customPage[apis.SwitchLBRule], Without: "only Services are balanced"},
		object.KindSubnet: {Group: apis.KubeOVN, Plural: "subnets", page: customPage[apis.Subnet], Without: "no switch gets the load balancers"},
		object.KindPort: {
			Group: apis.KubeOVN, Plural: "ips", page: customPage[apis.IP],
			Without: "backends have no known port or VPC, and are not health-checked",
		},
		object.KindVlan: {Group: apis.KubeOVN, Plural: "vlans", page: customPage[apis.Vlan], Without: "no ingress IP is steered"},
		object.KindVip:  {Group: apis.KubeOVN, Plural: "vips", page: customPage[apis.Vip], Without: "backends are not health-checked"},
		object.KindAnnouncement: {
			Group: apis.MetalLB, Plural: "servicel2statuses", page: customPage[apis.ServiceL2Status],
			Without: "no announcing-node marker is written",
		},
	}[kind]
	r.Kind = kind
	return r
}

// ControllerKinds are the kinds that decide the northbound rows and the generated objects.
func ControllerKinds() []object.Kind {
	return []object.Kind{
		object.KindService, object.KindSlice, object.KindRule, object.KindNode, object.KindSubnet, object.KindPort,
		object.KindVip, object.KindAnnouncement, object.KindServiceRange, object.KindRuleEndpoints,
	}
}

// ErrNotServed means that the API server does not have an optional resource.
var ErrNotServed = errors.New("the API server does not have this resource")

const (
	// pageSize bounds the memory that unconverted objects take.
	pageSize    = 500
	pageTimeout = 2 * time.Minute
)

// List returns every object of a Resource, and the version to watch from. It
// reads the latest state, so that a lagging API server cannot turn time back.
func (c *Client) List(ctx context.Context, r Resource) ([]object.Object, string, error) {
	objects, version, err := c.list(ctx, r)
	if !apierrors.IsNotFound(err) || r.Without == "" {
		return objects, version, err
	}
	// Taking a resource for absent deletes rows, and a server that is starting may not have it yet.
	ready := c.groups[corev1.SchemeGroupVersion].Get().AbsPath("/readyz").Do(ctx).Error()
	if ready != nil && !apierrors.IsForbidden(ready) {
		return nil, "", fmt.Errorf("list %s: the API server is not ready", r.Plural)
	}
	if objects, version, err = c.list(ctx, r); apierrors.IsNotFound(err) {
		err = ErrNotServed
	}
	return objects, version, err
}

func (c *Client) list(ctx context.Context, r Resource) ([]object.Object, string, error) {
	var objects []object.Object
	for next := ""; ; {
		request := c.selected(r).Param("limit", strconv.Itoa(pageSize))
		if next != "" {
			request.Param("continue", next)
		}
		pageCtx, cancel := context.WithTimeout(ctx, pageTimeout)
		page, err := r.page(pageCtx, request, func(o runtime.Object) { objects = append(objects, object.Convert(o)) })
		cancel()
		if err != nil {
			return nil, "", fmt.Errorf("list %s: %w", r.Plural, err)
		}
		if next = page.Continue; next == "" {
			return objects, page.ResourceVersion, nil
		}
	}
}

func (c *Client) selected(r Resource) *rest.Request {
	request := c.Request(http.MethodGet, r)
	if r.Selector != "" {
		request.Param("labelSelector", r.Selector)
	}
	return request
}

func builtInPage(ctx context.Context, request *rest.Request, add func(runtime.Object)) (metav1.ListMeta, error) {
	list, err := request.Do(ctx).Get()
	if err != nil {
		return metav1.ListMeta{}, err
	}
	page, err := meta.ListAccessor(list)
	if err != nil {
		return metav1.ListMeta{}, err
	}
	err = meta.EachListItem(list, func(o runtime.Object) error {
		add(o)
		return nil
	})
	return metav1.ListMeta{Continue: page.GetContinue(), ResourceVersion: page.GetResourceVersion()}, err
}

// skipManagedFields passes over the larger half of most custom resources.
var skipManagedFields = json.WithUnmarshalers(json.UnmarshalFromFunc(func(d *jsontext.Decoder, _ *[]metav1.ManagedFieldsEntry) error {
	return d.SkipValue()
}))

func customPage[T any, P interface {
	*T
	runtime.Object
}](ctx context.Context, request *rest.Request, add func(runtime.Object)) (metav1.ListMeta, error) {
	body, err := request.Stream(ctx)
	if err != nil {
		return metav1.ListMeta{}, err
	}
	defer body.Close() //nolint:errcheck // It has been read, or has failed.
	var list struct {
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []T             `json:"items"`
	}
	if err := json.UnmarshalRead(body, &list, skipManagedFields, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)); err != nil {
		return metav1.ListMeta{}, err
	}
	for i := range list.Items {
		add(P(&list.Items[i]))
	}
	return list.Metadata, nil
}
