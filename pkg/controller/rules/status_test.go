package rules

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

func TestReadinessNamesTheGravestObstacle(t *testing.T) {
	for _, c := range []struct {
		serving bool
		reasons []lb.Reason
		status  metav1.ConditionStatus
		want    string
	}{
		{true, nil, metav1.ConditionTrue, reasonProgrammed},
		{true, []lb.Reason{lb.HealthCheckLacking, lb.BackendGone}, metav1.ConditionTrue, reasonProgrammed},
		{true, []lb.Reason{lb.BackendGone, lb.NoBackends}, metav1.ConditionFalse, "NoBackends"},
		{true, []lb.Reason{lb.NoBackends, lb.AddressConflict}, metav1.ConditionFalse, "AddressConflict"},
		{true, []lb.Reason{lb.HealthCheckLacking, lb.AddressRefused}, metav1.ConditionFalse, "AddressRefused"},
		{true, []lb.Reason{lb.BackendUnreachable}, metav1.ConditionFalse, "BackendUnreachable"},
		{true, []lb.Reason{lb.SubnetNotAttached}, metav1.ConditionTrue, reasonProgrammed},
		{false, []lb.Reason{lb.UnknownVPC}, metav1.ConditionFalse, "UnknownVPC"},
		{false, []lb.Reason{lb.UnknownVPC, lb.InvalidSpec}, metav1.ConditionFalse, "InvalidSpec"},
	} {
		var problems lb.Problems
		for _, reason := range c.reasons {
			problems.Addf(reason, "about %s", reason)
		}
		got := Readiness(c.serving, problems)
		if got.Status != c.status || got.Reason != c.want {
			t.Errorf("%v gives %s for %s, want %s for %s", c.reasons, got.Status, got.Reason, c.status, c.want)
		}
		for _, p := range problems {
			if !strings.Contains(got.Message, p.Message) {
				t.Errorf("%q lacks %q", got.Message, p.Message)
			}
		}
	}
}

func ruleWith(vip string, status apis.RuleStatus) *cluster.Rule {
	return cluster.Convert(&apis.SwitchLBRule{
		ObjectMeta: metav1.ObjectMeta{Name: "web", Generation: 3},
		Spec:       apis.RuleSpec{VIP: vip, Selector: []string{"app:web"}, Ports: []apis.RulePort{{Port: 80}}},
		Status:     status,
	}).(*cluster.Rule)
}

func TestStatusMovesItsTimesOnlyWithWhatItSays(t *testing.T) {
	start := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	theirs := apis.Condition{Type: "Other"}
	first := Status(ruleWith("192.0.2.1", apis.RuleStatus{Conditions: []apis.Condition{theirs}}), Readiness(true, nil), apis.Condition{}, false, start)
	if first.Service != "default/slr-web" || first.Ports != "80/TCP" || first.Conditions[0] != theirs || first.Conditions[1].ObservedGeneration != 3 {
		t.Fatalf("the first status is %+v", first)
	}
	later := func(problems ...lb.Problem) apis.Condition {
		return Status(ruleWith("192.0.2.1", first), Readiness(true, problems), apis.Condition{}, false, start.Add(time.Hour)).Conditions[1]
	}
	was := first.Conditions[1]
	if got := later(); got != was {
		t.Errorf("the same news gives %+v, want %+v", got, was)
	}
	if got := later(lb.Problem{Reason: lb.HealthCheckLacking}); got.LastUpdateTime == was.LastUpdateTime || got.LastTransitionTime != was.LastTransitionTime {
		t.Errorf("a new message gives %+v", got)
	}
	if got := later(lb.Problem{Reason: lb.NoBackends}); got.LastTransitionTime == was.LastTransitionTime {
		t.Errorf("a new status gives %+v", got)
	}
}

func TestStatusOfARefusedRuleStillNamesWhatIsServed(t *testing.T) {
	before := apis.RuleStatus{Service: "default/slr-web", Ports: "443/TCP"}
	rule := ruleWith("192.0.2.1/32", before)
	got := Status(rule, Readiness(false, rule.Problems), apis.Condition{}, false, time.Time{})
	if got.Service != before.Service || got.Ports != before.Ports || got.Conditions[0].Reason != string(lb.InvalidSpec) {
		t.Errorf("the status is %+v", got)
	}
	if got := Status(ruleWith("192.0.2.1", before), Readiness(false, nil), apis.Condition{}, true, time.Time{}); got.Service != "" {
		t.Errorf("a rule whose Service's name is taken claims %s", got.Service)
	}
}
