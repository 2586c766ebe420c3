// Package lb is the vocabulary of ovnlb, and Kubernetes' rules for choosing
// among endpoints. It is pure: no clients, clocks or logs.
package lb

import (
	"cmp"
	"iter"
	"strings"
)

// OwnerKind is the kind of Kubernetes object that asks for load balancing.
type OwnerKind uint8

// The kinds of owner.
const (
	Service OwnerKind = iota + 1
	Rule
	RouterRule
)

// KindInfo is how the objects of one OwnerKind are named, and where their rows go.
type KindInfo struct {
	Name, APIVersion string
	Namespaced       bool
	// Aliases are kubectl's names for the kind, the shortest first.
	Aliases []string
	// Letter stands for the kind in the names of template variables.
	Letter string
	// ServicePrefix begins the name of the headless Service that ovnlb makes for
	// each owner of the kind. Kinds that have one are called rules.
	ServicePrefix string
	// VIPAnnotation holds the rule's VIPs on that Service. Kube-OVN puts them in TheirAnnotation.
	VIPAnnotation, TheirAnnotation string
	// VPCField is the field in which a user names the rule's VPC, worded for use in messages.
	VPCField string
	// OnRouter means that the VPC's router balances too. It does so on the gateway's node, so locality has no meaning.
	OnRouter bool
	// BorrowsAddress means that the address is another object's, and can be taken away.
	BorrowsAddress bool
}

// AnnotationRuleVIP is Kube-OVN's annotation for a SwitchLBRule's VIPs, on the rule's Service.
const AnnotationRuleVIP = "ovn.kubernetes.io/switch_lb_vip"

var ownerKinds = []KindInfo{
	{Name: "UnknownKind"},
	Service: {
		Name: "Service", APIVersion: "v1", Namespaced: true, Letter: "s",
		Aliases: []string{"svc", "service", "services"},
	},
	Rule: {
		Name: "SwitchLBRule", APIVersion: "kubeovn.io/v1", Letter: "r", ServicePrefix: "slr-",
		Aliases:       []string{"slr", "switchlbrule", "switch-lb-rule", "switch-lb-rules"},
		VIPAnnotation: AnnotationRuleVIP, TheirAnnotation: AnnotationRuleVIP,
		VPCField: "annotation ovn.kubernetes.io/logical_router",
	},
	RouterRule: {
		Name: "RouterLBRule", APIVersion: "kubeovn.io/v1", Letter: "e", ServicePrefix: "rlr-",
		Aliases: []string{"rlr", "routerlbrule", "router-lb-rule", "router-lb-rules"},
		// With its balancer off, Kube-OVN v1.17 deletes every Service that has its own annotation.
		VIPAnnotation: "ovnlb.io/router-lb-vip", TheirAnnotation: "ovn.kubernetes.io/router_lb_vip",
		VPCField: "spec.vpc", OnRouter: true, BorrowsAddress: true,
	},
}

// OwnerKinds yields every kind of owner.
func OwnerKinds() iter.Seq2[OwnerKind, *KindInfo] {
	return func(yield func(OwnerKind, *KindInfo) bool) {
		for kind := Service; int(kind) < len(ownerKinds); kind++ {
			if !yield(kind, &ownerKinds[kind]) {
				return
			}
		}
	}
}

// Info returns the kind's entry in the table, which the caller must not change. An unknown kind gets a placeholder,
// never another kind's entry.
func (k OwnerKind) Info() *KindInfo {
	if int(k) >= len(ownerKinds) {
		return &ownerKinds[0]
	}
	return &ownerKinds[k]
}

// IsRule reports whether ovnlb keeps a Service and a status for owners of the kind.
func (k OwnerKind) IsRule() bool { return k.Info().ServicePrefix != "" }

func (k OwnerKind) String() string { return k.Info().Name }

// Owner names a Service or a rule. A rule has no namespace.
type Owner struct {
	Kind      OwnerKind
	Namespace string
	Name      string
}

// ServiceOwner names a Service.
func ServiceOwner(namespace, name string) Owner {
	return Owner{Kind: Service, Namespace: namespace, Name: name}
}

// RuleBehind returns the rule whose generated Service would have the given name.
func RuleBehind(service string) (Owner, bool) {
	for kind, info := range OwnerKinds() {
		name, found := strings.CutPrefix(service, info.ServicePrefix)
		if found && kind.IsRule() {
			return Owner{Kind: kind, Name: name}, true
		}
	}
	return Owner{}, false
}

// String is the form stored in rows: Service/namespace/name or SwitchLBRule/name.
func (o Owner) String() string {
	if o.Kind.Info().Namespaced {
		return o.Kind.String() + "/" + o.Namespace + "/" + o.Name
	}
	return o.Kind.String() + "/" + o.Name
}

// ParseOwner is the inverse of Owner.String.
func ParseOwner(text string) (Owner, bool) {
	kindName, rest, _ := strings.Cut(text, "/")
	first, second, two := strings.Cut(rest, "/")
	if first == "" || strings.Contains(second, "/") {
		return Owner{}, false
	}
	for kind, info := range OwnerKinds() {
		switch {
		case info.Name != kindName:
		case info.Namespaced && second != "":
			return Owner{Kind: kind, Namespace: first, Name: second}, true
		case !info.Namespaced && !two:
			return Owner{Kind: kind, Name: first}, true
		}
	}
	return Owner{}, false
}

// Compare orders owners by kind, namespace and name.
func (o Owner) Compare(p Owner) int {
	return cmp.Or(cmp.Compare(o.Kind, p.Kind), cmp.Compare(o.Namespace, p.Namespace), cmp.Compare(o.Name, p.Name))
}
