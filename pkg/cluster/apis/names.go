// Package apis holds the fields of Kube-OVN's and MetalLB's custom resources
// that ovnlb reads, in types of its own, the annotations on them, and ovnlb's own NodeCheck.
package apis

import "k8s.io/apimachinery/pkg/runtime/schema"

// The API groups.
var (
	KubeOVN = schema.GroupVersion{Group: "kubeovn.io", Version: "v1"}
	MetalLB = schema.GroupVersion{Group: "metallb.io", Version: "v1beta1"}
	OVNLB   = schema.GroupVersion{Group: "ovnlb.io", Version: "v1"}
)

// Kube-OVN's annotations and labels.
const (
	AnnotationRouter      = "ovn.kubernetes.io/logical_router"
	AnnotationSwitch      = "ovn.kubernetes.io/logical_switch"
	AnnotationHealthCheck = "ovn.kubernetes.io/service_health_check"
	AnnotationChassis     = "ovn.kubernetes.io/chassis"
	LabelSubnet           = "ovn.kubernetes.io/subnet"
)

// ovnlb's annotations and labels.
const (
	// AnnotationEnabled set to "false" opts a Subnet out.
	AnnotationEnabled = "ovnlb.io/enabled"
	// AnnotationMarker set to "true" opts a Subnet in to the announcing-node marker.
	AnnotationMarker = "ovnlb.io/announcing-node-marker"
	// AnnotationRouterMAC tells the daemons the MAC of a logicalGateway Subnet's
	// router port, which is otherwise known only to the northbound database.
	AnnotationRouterMAC = "ovnlb.io/router-mac"
	// AnnotationHashAffinity set to "true" on a Service or a rule makes its ClientIP
	// affinity a hash of the source, which has no timeout and needs no daemon.
	AnnotationHashAffinity = "ovnlb.io/affinity-by-hash"
	// AnnotationBackendSubnet on a Service or a rule chooses among its pods' addresses, where Kube-OVN is a secondary network.
	AnnotationBackendSubnet = "ovnlb.io/backend-subnet"
	// AnnotationCheck, followed by a dot and a field of a kubelet's probe, sets that field of a rule's health check.
	AnnotationCheck = "ovnlb.io/health-check"
	// AnnotationWeights on a rule or an EndpointSlice gives its backends their weights.
	AnnotationWeights = "ovnlb.io/weights"
	// AnnotationSubnet on an IPAddressPool names the underlay Subnet to whose nodes its addresses are routed.
	AnnotationSubnet = "ovnlb.io/subnet"
	// AnnotationEIP on a RouterLBRule's Service names the OvnEip of the rule's last accepted spec.
	AnnotationEIP = "ovnlb.io/ovn-eip"
	// AnnotationVPC on a SwitchLBRule's Service tells the daemons the rule's VPC, if its VIP is on a steered underlay.
	AnnotationVPC = "ovnlb.io/vpc"
	// AnnotationFailing on a rule's Service tells the proxies which backends the controller has taken out.
	AnnotationFailing = "ovnlb.io/failing-backends"
	// LabelGenerated set to "true" marks the Services and Endpoints that ovnlb maintains, and the probe Vips of earlier releases.
	LabelGenerated = "ovnlb.io/generated"
)

// VipTypeRule is the type of a Vip that answers ARP and ND for a rule's VIP.
const VipTypeRule = "switch_lb_vip"

// LabelVersion is on the Lease, and holds the leader's ovnlb version.
const LabelVersion = "ovnlb.io/version"
