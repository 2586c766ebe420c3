package cluster

import (
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Only the controller has the verdicts and the ports' bindings that take a rule's backend out. It lists those backends
// on the rule's Service, for the proxies. Whoever edits that list can move traffic only among the rule's own backends.

// maxFailing keeps the list within the 256 KiB that Kubernetes allows an object's annotations.
const maxFailing = 4_000

// FormatFailing returns the value of apis.AnnotationFailing for a rule.
func FormatFailing(b *lb.Balancer) string {
	var failing []string
	for _, f := range b.Frontends {
		for _, e := range f.Endpoints {
			if e.State == lb.Failing || e.State == lb.Gone {
				failing = append(failing, lb.Address{AddrPort: e.Backend, Protocol: f.Address.Protocol}.String())
			}
		}
	}
	slices.Sort(failing)
	failing = slices.Compact(failing)
	return strings.Join(failing[:min(len(failing), maxFailing)], ",")
}

// FailingBackends returns the backends that the controller has taken out of a rule.
func FailingBackends(index Index, rule *Rule) map[lb.Address]bool {
	service := GeneratedFor(index, rule)
	if service == nil {
		return nil
	}
	failing := map[lb.Address]bool{}
	for text := range strings.SplitSeq(service.Annotations[apis.AnnotationFailing], ",") {
		var backend lb.Address
		if backend.UnmarshalText([]byte(text)) == nil {
			failing[backend] = true
		}
	}
	return failing
}
