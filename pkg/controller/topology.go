package controller

import (
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// A keyed row serves a chassis only if that has the variables of one of its keys, and the rows of many owners cannot
// change in one transaction. So a change of the nodes is written in three steps: the new variables, the rows, and the
// removal of the old variables. Between the first and the last, a chassis may have two keys, and either is sound.

// transition follows a change of the nodes through those steps.
type transition struct {
	// topology is the one for which the cluster's variables were last decided.
	topology *lb.Topology
	// behind holds the owners whose rows may still need the variables of an earlier one.
	behind map[lb.Owner]bool
}

// holdVariables is given each job of ovn.ClusterOwner, and keeps its old variables while any owner is behind.
func (l *Loop) holdVariables(j *job) {
	both := j.decision.Transition()
	if j.decision.Topology != l.transition.topology {
		l.transition = transition{topology: j.decision.Topology}
		if both != nil {
			l.transition.behind = l.queueNodeDependent()
		}
	}
	if both != nil && len(l.transition.behind) > 0 {
		j.transition, j.deferred = both, false
	}
}

func (l *Loop) queueNodeDependent() map[lb.Owner]bool {
	var owners []lb.Owner
	l.Store.Read(func(c *cluster.State) { owners = c.NodeDependent() })
	l.queue.add(task{lane: bulk, cause: causeNodes}, owners...)
	queued := make(map[lb.Owner]bool, len(owners))
	for _, owner := range owners {
		queued[owner] = true
	}
	return queued
}

// awaitsVariables requeues a job, and returns true, if the nodes changed after it was taken from the queue.
// Its rows would otherwise come before their variables.
func (l *Loop) awaitsVariables(j *job) bool {
	if j.decision.Topology == l.transition.topology {
		return false
	}
	l.queue.add(task{lane: urgent, cause: causeNodes}, ovn.ClusterOwner())
	l.queue.add(j.task, j.owner)
	return true
}

// catchUp notes that an owner needs the old variables no more, and has them removed after the last owner.
func (l *Loop) catchUp(j *job) {
	if !l.transition.behind[j.owner] || j.decision.Topology != l.transition.topology {
		return
	}
	delete(l.transition.behind, j.owner)
	if len(l.transition.behind) == 0 {
		l.queue.add(task{lane: urgent, cause: causeNodes}, ovn.ClusterOwner())
	}
}

// followChassis tells the Store which chassis are registered, since one that is no Node needs variables and keys too.
func (l *Loop) followChassis() {
	l.Store.Update(*causeChassis, func(c *cluster.State, impact *cluster.Impact) {
		registered := l.Southbound.Registered()
		if l.Southbound.State() == lb.SouthboundStale {
			registered = ovn.NodelessChassis(l.Database.Stored(ovn.ClusterOwner()))
		}
		c.SetChassis(registered, impact)
	})
}
