// Package lb is the vocabulary of ovnlb, and Kubernetes' rules for choosing
// among endpoints. It is pure: no clients, clocks or logs.
package lb

import (
	"cmp"
	"strings"
)

// OwnerKind is the kind of Kubernetes object that asks for load balancing.
type OwnerKind uint8

// The kinds of owner.
const (
	Service OwnerKind = iota + 1
	Rule
)

func (k OwnerKind) String() string {
	if k == Rule {
		return "SwitchLBRule"
	}
	return "Service"
}

// Owner names a Service or a SwitchLBRule. A rule has no namespace.
type Owner struct {
	Kind      OwnerKind
	Namespace string
	Name      string
}

// ServiceOwner names a Service.
func ServiceOwner(namespace, name string) Owner {
	return Owner{Kind: Service, Namespace: namespace, Name: name}
}

// RuleOwner names a SwitchLBRule.
func RuleOwner(name string) Owner { return Owner{Kind: Rule, Name: name} }

// String is the form stored in rows: Service/namespace/name or SwitchLBRule/name.
func (o Owner) String() string {
	if o.Kind == Rule {
		return "SwitchLBRule/" + o.Name
	}
	return "Service/" + o.Namespace + "/" + o.Name
}

// ParseOwner is the inverse of Owner.String.
func ParseOwner(text string) (Owner, bool) {
	kind, rest, _ := strings.Cut(text, "/")
	first, second, two := strings.Cut(rest, "/")
	switch {
	case first == "" || strings.Contains(second, "/"):
	case kind == Rule.String() && !two:
		return RuleOwner(first), true
	case kind == Service.String() && second != "":
		return ServiceOwner(first, second), true
	}
	return Owner{}, false
}

// Compare orders owners by kind, namespace and name.
func (o Owner) Compare(p Owner) int {
	return cmp.Or(cmp.Compare(o.Kind, p.Kind), cmp.Compare(o.Namespace, p.Namespace), cmp.Compare(o.Name, p.Name))
}
