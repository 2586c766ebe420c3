package kube

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
)

// Resource is a kind of object in the API.
type Resource struct {
	Kind   cluster.Kind
	Group  schema.GroupVersion
	Plural string
	// Selector is a label selector, or empty for every object.
	Selector string
	// Name, if it is set, selects the one object of that name.
	Name string
	// Without says what ovnlb lacks if the server does not have the resource. It
	// is empty for one that every server has.
	Without string

	// empty is an object of the resource's Go type.
	empty      runtime.Object
	daemonOnly bool
}

// resources has one entry for each kind. All else in this package follows from it.
var resources = []Resource{
	{Kind: cluster.KindService, Group: corev1.SchemeGroupVersion, Plural: "services", empty: &corev1.Service{}},
	{Kind: cluster.KindSlice, Group: discoveryv1.SchemeGroupVersion, Plural: "endpointslices", empty: &discoveryv1.EndpointSlice{}},
	{Kind: cluster.KindRule, Group: apis.KubeOVN, Plural: "switch-lb-rules", empty: &apis.SwitchLBRule{}, Without: "only Services are balanced"},
	{Kind: cluster.KindNode, Group: corev1.SchemeGroupVersion, Plural: "nodes", empty: &corev1.Node{}},
	{Kind: cluster.KindSubnet, Group: apis.KubeOVN, Plural: "subnets", empty: &apis.Subnet{}, Without: "no switch gets the load balancers"},
	{
		Kind: cluster.KindSwitchPort, Group: apis.KubeOVN, Plural: "ips", empty: &apis.IP{},
		Without: "backends have no known port or VPC, and are not health-checked",
	},
	{Kind: cluster.KindVlan, Group: apis.KubeOVN, Plural: "vlans", empty: &apis.Vlan{}, Without: "no ingress IP is steered", daemonOnly: true},
	{Kind: cluster.KindVip, Group: apis.KubeOVN, Plural: "vips", empty: &apis.Vip{}, Without: "no VIP inside a Subnet is answered"},
	{
		Kind: cluster.KindAnnouncement, Group: apis.MetalLB, Plural: "servicel2statuses", empty: &apis.ServiceL2Status{},
		Without: "no announcing-node marker is written",
	},
	{
		Kind: cluster.KindServiceRange, Group: networkingv1.SchemeGroupVersion, Plural: "servicecidrs", empty: &networkingv1.ServiceCIDR{},
		Without: "the Service range is taken from --service-cluster-ip-range alone",
	},
	{
		Kind: cluster.KindRuleEndpoints, Group: corev1.SchemeGroupVersion, Plural: "endpoints", empty: &cluster.EndpointsObject{},
		Selector: apis.LabelGenerated + "=true",
	},
	{
		Kind: cluster.KindRouterRule, Group: apis.KubeOVN, Plural: "router-lb-rules", empty: &apis.RouterLBRule{},
		Without: "no router balances",
	},
	{
		Kind: cluster.KindEIP, Group: apis.KubeOVN, Plural: "ovn-eips", empty: &apis.OvnEip{},
		Without: "RouterLBRules have no address",
	},
	{
		Kind: cluster.KindDNAT, Group: apis.KubeOVN, Plural: "ovn-dnat-rules", empty: &apis.OvnDnatRule{},
		Without: "RouterLBRules are not checked against OvnDnatRules",
	},
	{
		Kind: cluster.KindPool, Group: apis.MetalLB, Plural: "ipaddresspools", empty: &apis.IPAddressPool{},
		Without: "only ingress IPs inside an underlay Subnet are steered",
	},
	{Kind: cluster.KindNodeCheck, Group: apis.OVNLB, Plural: "nodechecks", empty: &apis.NodeCheck{}, Without: "backends are not health-checked"},
}

// ResourceOf returns the Resource behind a kind.
func ResourceOf(kind cluster.Kind) Resource {
	for _, r := range resources {
		if r.Kind == kind {
			return r
		}
	}
	return Resource{Kind: kind}
}

// ControllerKinds are the kinds that decide the northbound rows and the generated objects.
func ControllerKinds() []cluster.Kind {
	var kinds []cluster.Kind
	for _, r := range resources {
		if !r.daemonOnly {
			kinds = append(kinds, r.Kind)
		}
	}
	return kinds
}

// isBuiltIn reports whether the server can send the resource as protocol buffers.
func (r Resource) isBuiltIn() bool {
	_, builtIn := r.empty.(protoMessage)
	return builtIn
}
