package pairs

import "slices"

// This file is all that the matrix holds ovnlb to. It follows Kubernetes' rules and the manual, under default settings.

// Backend is a pod that the owner selects. One that is terminating is not ready; no event leaves a node with only those.
type Backend struct {
	Name, Node, Zone string
	Ready            bool
}

// World is what an event can change.
type World struct {
	Backends []Backend
	// Announcer announces a steered address, and Gateway serves every VPC's gateway.
	Announcer, Gateway string
}

// Caller is a pod or a host that connects. Only a pod and a Host have a Node and a Zone.
type Caller struct {
	Client           Client
	Name, Node, Zone string
	// Listed is whether the source ranges, the NetworkPolicy or allowSubnets name its address.
	Listed bool
	// InSubnet is whether its address is in the range of the backends' Subnet.
	InSubnet bool
}

// Promise is what a caller may count on, in both families and over TCP and UDP.
type Promise struct {
	// Backends answer every new connection, and each gets some. If there are none, no pod may answer.
	Backends []string
	// Sticky is affinity: one backend gets all the connections, a burst of first ones too, and no first packet is lost.
	Sticky bool

	// usable are those with which a pinned caller may stay, though a new one would not get them.
	usable []string
	// balancer is the node that holds the caller's connections and pins, and translator the one that changes its address.
	balancer, translator string
	// stranded are backends whose replies do not pass the balancer.
	stranded []string
}

// inVPC reports whether a client is in the address's VPC. The hosts count as the default one's.
func (c Case) inVPC(client Client) bool {
	return client == Itself || client == OverlayPod || (client == UnderlayPod || client == Host) && c.Home() != InTenant
}

// Reaches reports whether an address is meant for a kind of client. Only three kinds of address are meant for those outside their VPC.
func (c Case) Reaches(client Client) bool {
	return c.inVPC(client) || c.Address == Steered || c.Address == RouterRule || c.Address == NodePort
}

// SeesNode reports whether a host balances a client's connections. The backend then sees one of that host's addresses.
func (c Case) SeesNode(client Client) bool {
	return c.Address == NodePort || client == Host && c.inVPC(client)
}

func (c Case) admits(from Caller) bool {
	switch c.Setting {
	case Ranges:
		// The ranges guard a Service's ingress IP, and none of its other addresses.
		return from.Listed || c.Address != Steered
	case Policy:
		// The nodes are listed wherever a backend sees them.
		return from.Listed || c.SeesNode(from.Client)
	case Private:
		return from.Listed || c.SeesNode(from.Client) || from.InSubnet
	}
	// An OvnFip, a refusal and a skip of conntrack change nothing.
	return true
}

// Promised says who answers a caller.
func (c Case) Promised(w World, from Caller) Promise {
	if !c.Reaches(from.Client) || !c.admits(from) {
		return Promise{}
	}
	ready := w.names(func(b Backend) bool { return b.Ready })
	readyOn := func(node string) []string { return w.names(func(b Backend) bool { return b.Ready && b.Node == node }) }
	p := Promise{Backends: ready, Sticky: c.Setting == Affinity, usable: ready, balancer: from.Node}
	if from.Client == OtherVPC && c.Setting != DistributedFIP {
		p.translator = w.Gateway
	}
	switch outside := !c.inVPC(from.Client); {
	case c.Address == NodePort:
		p.balancer = "the node that is called"
	case outside && c.Address == RouterRule:
		p.balancer = w.Gateway
	case outside:
		p.Backends, p.usable, p.balancer = readyOn(w.Announcer), nil, w.Announcer
		p.stranded = w.names(func(b Backend) bool { return b.Node != w.Announcer })
	case c.Address == Local:
		p.Backends, p.usable = readyOn(from.Node), nil
	case c.Address == Steered && from.Client != Host:
		p.Backends = orElse(readyOn(from.Node), ready)
	case c.Address == Hinted:
		p.Backends = orElse(w.names(func(b Backend) bool { return b.Ready && b.Zone == from.Zone }), ready)
	}
	return p
}

// SeesVIP reports whether a backend sees the address that was called as the source. Any other sees the caller's own,
// which for another VPC is the translated one. A backend answers itself whatever its policy or its Subnet admits.
func SeesVIP(from Caller, backend string) bool { return from.Name == backend }

// Pinned returns who may answer a sticky caller that had a backend under an earlier promise.
func (p Promise) Pinned(backend string, earlier Promise) []string {
	switch {
	case p.balancer != earlier.balancer:
		return p.Backends
	case slices.Contains(p.Backends, backend):
		return []string{backend}
	case slices.Contains(p.usable, backend):
		return append(slices.Clone(p.Backends), backend)
	}
	return p.Backends
}

// KeepsTCP reports whether an open connection to a backend must go on, ready or not.
// It may break only if a node that holds its state is no longer on its path.
func (p Promise) KeepsTCP(backend string, earlier Promise) bool {
	return p.balancer == earlier.balancer && p.translator == earlier.translator && !slices.Contains(p.stranded, backend)
}

// LosesHairpin reports whether OVN may break an open connection of a backend to itself. It turns such packets back only
// while a row lists the backend, and a restart of ovn-controller loses the state with which it does so.
func (c Case) LosesHairpin() bool {
	return c.Event == Blip || c.Event == Rollout || c.Event == ControllerRestart
}

// Follows returns who may answer a UDP socket that never stops sending, two seconds after any event.
func (p Promise) Follows() []string {
	if p.Sticky {
		return orElse(p.usable, p.Backends)
	}
	return p.Backends
}

// FloatingExcuse is the reason of the Event with which a backend's floating address may be silent on the target port.
// If it is empty, that address must answer hosts on the LAN.
func (c Case) FloatingExcuse() string {
	if c.Address == RouterRule && c.Setting == DistributedFIP {
		return "FloatingIPSilenced"
	}
	return ""
}

func (w World) names(chosen func(Backend) bool) []string {
	var names []string
	for _, b := range w.Backends {
		if chosen(b) {
			names = append(names, b.Name)
		}
	}
	return names
}

func orElse(preferred, others []string) []string {
	if len(preferred) > 0 {
		return preferred
	}
	return others
}
