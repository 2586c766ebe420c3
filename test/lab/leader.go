package lab

import (
	"errors"
	"strings"
	"time"
)

// AwaitLeader waits until one of the controllers says that it leads. None of them may be paused.
func AwaitLeader(timeout time.Duration, controllers ...*Program) (leader *Program, err error) {
	err = Poll(timeout, func() error {
		for _, leader = range controllers {
			if _, metrics, err := leader.Get("/metrics"); err == nil && strings.Contains(metrics, "\novnlb_leader 1\n") {
				return nil
			}
		}
		return errors.New("no controller leads")
	})
	return leader, err
}
