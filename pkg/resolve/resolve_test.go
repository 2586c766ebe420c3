package resolve

import (
	"testing"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
)

func TestEveryKindOfOwnerHasItsEntries(t *testing.T) {
	for kind, info := range lb.OwnerKinds() {
		if _, parsed := object.KindOf(kind); !parsed {
			t.Errorf("%s has no parser", kind)
		}
		if kind.IsRule() && (ruleGatherers[kind] == nil || info.VPCField == "") {
			t.Errorf("%s is a rule, and lacks a gatherer or a VPCField", kind)
		}
	}
}
