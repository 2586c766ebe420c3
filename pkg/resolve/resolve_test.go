package resolve

import (
	"testing"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

func TestEveryKindOfOwnerHasItsEntries(t *testing.T) {
	for kind, info := range lb.OwnerKinds() {
		if _, parsed := cluster.KindOf(kind); !parsed {
			t.Errorf("%s has no parser", kind)
		}
		if kind.IsRule() && (ruleGatherers[kind] == nil || info.VPCField == "") {
			t.Errorf("%s is a rule, and lacks a gatherer or a VPCField", kind)
		}
	}
}
