package source

import (
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/apis"
)

// Kind is a kind of Object.
type Kind uint8

// The kinds.
const (
	KindService Kind = iota
	KindSlice
	KindRule
	KindNode
	KindSubnet
	KindPort
	KindVlan
	KindVip
	KindAnnouncement
	KindServiceRange
	KindRuleEndpoints
	kindCount
)

// String is the kind's name in the Kubernetes API.
func (k Kind) String() string {
	return [...]string{
		"Service", "EndpointSlice", "SwitchLBRule", "Node", "Subnet", "IP", "Vlan", "Vip",
		"ServiceL2Status", "ServiceCIDR", "Endpoints",
	}[k]
}

// Object is a Kubernetes object, parsed and cut down to what ovnlb uses. It
// never changes once made.
type Object interface {
	// Kind works on a nil pointer.
	Kind() Kind
	Key() Name
	// index adds the object to the Cluster's indexes, or takes it out.
	index(c *Cluster, present bool)
	// affect notes the owners that depend on the object.
	affect(c *Cluster, impact *Impact)
}

// Convert parses an API object. It returns nil for a type that ovnlb does not read.
func Convert(object runtime.Object) Object {
	switch o := object.(type) {
	case *corev1.Service:
		return newService(o)
	case *discoveryv1.EndpointSlice:
		return newSlice(o)
	case *apis.SwitchLBRule:
		return newRule(o)
	case *corev1.Node:
		return newNode(o)
	case *apis.Subnet:
		return newSubnet(o)
	case *apis.IP:
		return newPort(o)
	case *apis.Vlan:
		return newVlan(o)
	case *apis.Vip:
		return newVip(o)
	case *apis.ServiceL2Status:
		return newAnnouncement(o)
	case *networkingv1.ServiceCIDR:
		return newServiceRange(o)
	case *corev1.Endpoints: //nolint:staticcheck // Kube-OVN's users expect a rule's Endpoints.
		return newRuleEndpoints(o)
	}
	return nil
}

// Identity tells an owner from an earlier one of the same name, and ranks it by age.
type Identity struct {
	Namespace, Name string
	UID             types.UID
	// Created is in seconds since 1970.
	Created int64
}

func identityOf(meta *metav1.ObjectMeta) Identity {
	return Identity{Namespace: shared(meta.Namespace), Name: meta.Name, UID: meta.UID, Created: meta.CreationTimestamp.Unix()}
}

// Key implements Object.
func (i *Identity) Key() Name { return Name{Namespace: i.Namespace, Name: i.Name} }

func (i *Identity) identity() *Identity { return i }

// TriggerTime returns when the change behind an EndpointSlice happened, or zero.
func TriggerTime(object runtime.Object) time.Time {
	slice, ok := object.(*discoveryv1.EndpointSlice)
	if !ok {
		return time.Time{}
	}
	at, _ := time.Parse(time.RFC3339Nano, slice.Annotations[corev1.EndpointsLastChangeTriggerTime])
	return at
}

// shared makes the many copies of a namespace's, node's or subnet's name share their bytes.
func shared(name string) string { return unique.Make(name).Value() }

// unindexed is embedded by objects that are only looked up by name or scanned.
type unindexed struct{}

func (unindexed) index(*Cluster, bool) {}
