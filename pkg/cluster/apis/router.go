package apis

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// RouterLBRule is a VIP on a VPC's router, at the address of an OvnEip.
type RouterLBRule struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              RouterRuleSpec `json:"spec"`
	Status            RuleStatus     `json:"status,omitzero"`
}

// RouterRuleSpec is the spec of a RouterLBRule.
type RouterRuleSpec struct {
	OvnEIP          string     `json:"ovnEip,omitempty"`
	VPC             string     `json:"vpc,omitempty"`
	Namespace       string     `json:"namespace,omitempty"`
	Selector        []string   `json:"selector,omitempty"`
	Endpoints       []string   `json:"endpoints,omitempty"`
	SessionAffinity string     `json:"sessionAffinity,omitempty"`
	Ports           []RulePort `json:"ports,omitempty"`
}

// OvnEip is an address in an external Subnet.
type OvnEip struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              EIPSpec   `json:"spec"`
	Status            EIPStatus `json:"status,omitzero"`
}

// EIPSpec is the spec of an OvnEip.
type EIPSpec struct {
	ExternalSubnet string `json:"externalSubnet,omitempty"`
	Type           string `json:"type,omitempty"`
	V4IP           string `json:"v4Ip,omitempty"`
	V6IP           string `json:"v6Ip,omitempty"`
}

// EIPStatus holds the addresses that Kube-OVN allocated.
type EIPStatus struct {
	V4IP  string `json:"v4Ip,omitempty"`
	V6IP  string `json:"v6Ip,omitempty"`
	Ready bool   `json:"ready,omitempty"`
}

// The types of OvnEip that are a port's own address.
const (
	EIPTypeRouterPort = "lrp"
	EIPTypeSwitchPort = "lsp"
)

// OvnDnatRule forwards one port of an OvnEip. Kube-OVN programs it.
type OvnDnatRule struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              DNATSpec   `json:"spec"`
	Status            DNATStatus `json:"status,omitzero"`
}

// DNATSpec is the spec of an OvnDnatRule.
type DNATSpec struct {
	OvnEIP       string `json:"ovnEip,omitempty"`
	ExternalPort string `json:"externalPort,omitempty"`
	Protocol     string `json:"protocol,omitempty"`
	VPC          string `json:"vpc,omitempty"`
}

// DNATStatus is the status of an OvnDnatRule.
type DNATStatus struct {
	VPC string `json:"vpc,omitempty"`
}

// DeepCopyObject implements runtime.Object.
func (in *RouterLBRule) DeepCopyObject() runtime.Object {
	out := *in
	in.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Selector = slices.Clone(in.Spec.Selector)
	out.Spec.Endpoints = slices.Clone(in.Spec.Endpoints)
	out.Spec.Ports = slices.Clone(in.Spec.Ports)
	out.Status.Conditions = slices.Clone(in.Status.Conditions)
	return &out
}

// DeepCopyObject implements runtime.Object.
func (in *OvnEip) DeepCopyObject() runtime.Object {
	return &OvnEip{in.TypeMeta, *in.DeepCopy(), in.Spec, in.Status}
}

// DeepCopyObject implements runtime.Object.
func (in *OvnDnatRule) DeepCopyObject() runtime.Object {
	return &OvnDnatRule{in.TypeMeta, *in.DeepCopy(), in.Spec, in.Status}
}
