package apis

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// AddToScheme registers the types of this package.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(KubeOVN, &SwitchLBRule{}, &Subnet{}, &Vlan{}, &IP{}, &Vip{}, &RouterLBRule{}, &OvnEip{}, &OvnDnatRule{})
	scheme.AddKnownTypes(MetalLB, &ServiceL2Status{}, &IPAddressPool{})
	scheme.AddKnownTypes(OVNLB, &NodeCheck{})
	metav1.AddToGroupVersion(scheme, OVNLB)
	metav1.AddToGroupVersion(scheme, KubeOVN)
	metav1.AddToGroupVersion(scheme, MetalLB)
	return nil
}

// DeepCopyObject implements runtime.Object.
func (in *SwitchLBRule) DeepCopyObject() runtime.Object {
	out := *in
	in.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Selector = slices.Clone(in.Spec.Selector)
	out.Spec.Endpoints = slices.Clone(in.Spec.Endpoints)
	out.Spec.Ports = slices.Clone(in.Spec.Ports)
	out.Status.Conditions = slices.Clone(in.Status.Conditions)
	return &out
}

// DeepCopyObject implements runtime.Object.
func (in *Subnet) DeepCopyObject() runtime.Object {
	out := *in
	in.DeepCopyInto(&out.ObjectMeta)
	out.Spec.ExcludeIPs = slices.Clone(in.Spec.ExcludeIPs)
	out.Spec.VIPs = slices.Clone(in.Spec.VIPs)
	return &out
}

// DeepCopyObject implements runtime.Object.
func (in *Vlan) DeepCopyObject() runtime.Object {
	return &Vlan{in.TypeMeta, *in.DeepCopy(), in.Spec}
}

// DeepCopyObject implements runtime.Object.
func (in *IP) DeepCopyObject() runtime.Object {
	return &IP{in.TypeMeta, *in.DeepCopy(), in.Spec}
}

// DeepCopyObject implements runtime.Object.
func (in *Vip) DeepCopyObject() runtime.Object {
	out := &Vip{in.TypeMeta, *in.DeepCopy(), in.Spec, in.Status}
	out.Spec.AttachSubnets = slices.Clone(in.Spec.AttachSubnets)
	return out
}

// DeepCopyObject implements runtime.Object.
func (in *ServiceL2Status) DeepCopyObject() runtime.Object {
	return &ServiceL2Status{in.TypeMeta, *in.DeepCopy(), in.Status}
}

// DeepCopyObject implements runtime.Object.
func (in *IPAddressPool) DeepCopyObject() runtime.Object {
	out := &IPAddressPool{in.TypeMeta, *in.DeepCopy(), in.Spec}
	out.Spec.Addresses = slices.Clone(in.Spec.Addresses)
	out.Spec.ServiceAllocation.Namespaces = slices.Clone(in.Spec.ServiceAllocation.Namespaces)
	return out
}
