package cluster

import (
	"slices"
	"strings"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Name is an object's namespace and name.
type Name = types.NamespacedName

// Kind is a kind of Object.
type Kind uint8

// The kinds.
const (
	KindService Kind = iota
	KindSlice
	KindRule
	KindNode
	KindSubnet
	KindSwitchPort
	KindVlan
	KindVip
	KindAnnouncement
	KindServiceRange
	KindRuleEndpoints
	KindRouterRule
	KindEIP
	KindDNAT
	KindPool
	KindNodeCheck
)

type kindEntry struct {
	name  string
	parse func(runtime.Object) Object
	// owner is set for a kind that asks for load balancing, whose objects are Claimants.
	owner lb.OwnerKind
}

var kinds = []kindEntry{
	KindService:       {name: "Service", parse: parser(newService), owner: lb.Service},
	KindSlice:         {name: "EndpointSlice", parse: parser(newSlice)},
	KindRule:          {name: "SwitchLBRule", parse: parser(newRule), owner: lb.Rule},
	KindNode:          {name: "Node", parse: parser(newNode)},
	KindSubnet:        {name: "Subnet", parse: parser(newSubnet)},
	KindSwitchPort:    {name: "IP", parse: parser(newSwitchPort)},
	KindVlan:          {name: "Vlan", parse: parser(newVlan)},
	KindVip:           {name: "Vip", parse: parser(newVip)},
	KindAnnouncement:  {name: "ServiceL2Status", parse: parser(newAnnouncement)},
	KindServiceRange:  {name: "ServiceCIDR", parse: parser(newServiceRange)},
	KindRuleEndpoints: {name: "Endpoints", parse: parser(newRuleEndpoints)},
	KindRouterRule:    {name: "RouterLBRule", parse: parser(newRouterRule), owner: lb.RouterRule},
	KindEIP:           {name: "OvnEip", parse: parser(newEIP)},
	KindDNAT:          {name: "OvnDnatRule", parse: parser(newDNAT)},
	KindPool:          {name: "IPAddressPool", parse: parser(newPool)},
	KindNodeCheck:     {name: "NodeCheck", parse: parser(newNodeCheck)},
}

// parser makes a parse function return nil for any type but its own.
func parser[In runtime.Object, Out Object](parse func(In) Out) func(runtime.Object) Object {
	return func(in runtime.Object) Object {
		typed, ok := in.(In)
		if !ok {
			return nil
		}
		return parse(typed)
	}
}

// String is the kind's name in the Kubernetes API.
func (k Kind) String() string { return kinds[k].name }

// KindOf returns the Kind of object that corresponds to a kind of owner.
func KindOf(owner lb.OwnerKind) (Kind, bool) {
	at := slices.IndexFunc(kinds, func(k kindEntry) bool { return k.owner == owner })
	return Kind(at), at >= 0 && owner != 0
}

// Object is a Kubernetes object, parsed and cut down to what ovnlb uses. It
// never changes once made.
type Object interface {
	// Kind works on a nil pointer.
	Kind() Kind
	Key() Name
}

// Convert parses an API object. It returns nil for a type that ovnlb does not read.
func Convert(in runtime.Object) Object {
	for _, kind := range kinds {
		if parsed := kind.parse(in); parsed != nil {
			return parsed
		}
	}
	return nil
}

// Identity distinguishes an owner from an earlier one of the same name, and ranks it by age.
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

// TriggerTime returns when the change behind an EndpointSlice happened, or zero.
func TriggerTime(in runtime.Object) time.Time {
	slice, ok := in.(*discoveryv1.EndpointSlice)
	if !ok {
		return time.Time{}
	}
	at, _ := time.Parse(time.RFC3339Nano, slice.Annotations[corev1.EndpointsLastChangeTriggerTime])
	return at
}

// shared makes the many copies of a namespace's, node's or subnet's name share their bytes.
func shared(name string) string { return unique.Make(name).Value() }

// isName reports whether text can be the name of a Kubernetes object. Fields
// that no schema checks must pass this before they go into a row.
func isName(text string) bool {
	invalid := func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '.' }
	return len(text) <= 253 && !strings.ContainsFunc(text, invalid)
}
