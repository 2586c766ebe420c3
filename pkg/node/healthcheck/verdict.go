package healthcheck

import (
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Grace is how long a check keeps its verdict while its probes cannot be sent. It outlasts a restart of the switch.
const Grace = 30 * time.Second

// Result is what became of one probe. It is a metric label.
type Result string

// The results.
const (
	Success Result = "success"
	Failure Result = "failure"
	// Unsent is a probe that could not be sent, or whose answer may have been lost through no fault of the backend's.
	Unsent Result = "unsent"
)

// outcome is zero while a probe is in flight.
type outcome struct {
	result Result
	reason string
}

func success(reason string) outcome { return outcome{Success, reason} }

func failure(reason string) outcome { return outcome{Failure, reason} }

func unsent(reason string) outcome { return outcome{Unsent, reason} }

// verdict turns the outcomes of a check's probes into its Health.
type verdict struct {
	health lb.Health
	// streak counts the probes in a row that have had the result last. Unsent ones do not break it.
	last   Result
	streak int
	// unsentSince is zero unless the last probe was Unsent.
	unsentSince time.Time
}

// count reports whether an outcome has changed the Health. The reason stays that of the change, so that a backend
// cannot cause writes by failing in ever new ways.
func (v *verdict) count(o outcome, timing lb.Timing, now time.Time) bool {
	next := v.health.Result
	if o.result == Unsent {
		if v.unsentSince.IsZero() {
			v.unsentSince = now
		}
		if now.Sub(v.unsentSince) >= Grace {
			next, v.streak = lb.Unchecked, 0
		}
	} else {
		if o.result != v.last {
			v.last, v.streak = o.result, 0
		}
		v.streak++
		v.unsentSince = time.Time{}
		if o.result == Success && v.streak >= timing.SuccessThreshold {
			next = lb.Passing
		} else if o.result == Failure && v.streak >= timing.FailureThreshold {
			next = lb.Failed
		}
	}
	if next == v.health.Result {
		return false
	}
	v.health = lb.Health{Result: next, Since: now.Truncate(time.Second).UTC(), Reason: o.reason}
	return true
}
