package doctor

// LagFix is what to do about a node that lags.
const LagFix = "See that ovn-controller runs in the ovs-ovn pod there, and reaches the southbound database. If every node lags, look at ovn-northd."

func (e *examiner) lag() {
	if len(e.Lagging) > 0 {
		e.add(NodeLag, Error, LagFix,
			"node %s has not applied OVN's latest changes, so its clients may be sent to backends that have gone", Some(e.Lagging)).Nodes = e.Lagging
	}
}
