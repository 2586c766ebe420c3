package matrix_test

import (
	"fmt"
	"net/netip"
	"slices"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/e2e/matrix/pairs"
	"github.com/ovnlb/ovnlb/test/lab"
)

// A RouterLBRule has a target port of its own, so that what it does to a floating address does not fail other cases.
const (
	targetPort       = 80
	routerTargetPort = 8080
)

var backendPorts = []lab.Port{
	{Name: "tcp", Protocol: lab.TCP, Number: targetPort}, {Name: "udp", Protocol: lab.UDP, Number: targetPort},
	{Name: "router-tcp", Protocol: lab.TCP, Number: routerTargetPort}, {Name: "router-udp", Protocol: lab.UDP, Number: routerTargetPort},
}

// The places in a team. A rollout's new pods follow, in the same order.
const (
	// first is on n1. It joins after the clients have their pins, and is the first to leave.
	first = iota
	// second is on n1. It is the backend that calls itself, and the VM that migrates.
	second
	// remote is on n3, and has the team's OvnFip.
	remote
	teamSize
)

// team is the backends of all cases that have the same key.
type team struct {
	key      teamKey
	name     string
	pods     []*lab.Pod
	ready    map[*lab.Pod]bool
	floating lab.Addrs
}

type teamKey struct {
	subnet *lab.Subnet
	// setting is set only if it changes the pods.
	setting pairs.Setting
	vm      bool
}

func (n *network) backendsKey(c pairs.Case) teamKey {
	key := teamKey{subnet: n.homeOf(c), vm: c.Event == pairs.Migration}
	if c.Setting == pairs.Policy || c.BackendFloats() {
		key.setting = c.Setting
	}
	return key
}

// floatingClientKey is the team whose pod with an OvnFip is the client in another VPC.
func (n *network) floatingClientKey(c pairs.Case) teamKey {
	return teamKey{subnet: n.sites[otherSite(c)].tenant.servers, setting: c.Setting}
}

// addTeams makes the teams that the cases need and that do not exist.
func (n *network) addTeams(cases []pairs.Case) {
	var added []*team
	need := func(key teamKey) {
		if n.teams[key] == nil {
			n.teams[key] = &team{key: key, name: fmt.Sprint("t", n.next()), ready: map[*lab.Pod]bool{}}
			added = append(added, n.teams[key])
		}
	}
	for _, c := range cases {
		need(n.backendsKey(c))
		if c.Setting.IsFIP() && !c.BackendFloats() {
			need(n.floatingClientKey(c))
		}
	}
	addPods(added, true)
	for _, t := range added {
		for _, owner := range n.tenants() {
			if t.key.setting.IsFIP() && t.key.subnet == owner.servers {
				t.floating = Must(owner.gateway.AddFloatingIP(t.pods[remote], t.key.setting == pairs.DistributedFIP))
			}
		}
	}
}

// addPods adds a pod for each place to each team.
func addPods(teams []*team, ready bool) {
	var specs []lab.PodSpec
	for _, t := range teams {
		for i, node := range []*lab.Node{first: n1, second: n1, remote: n3} {
			specs = append(specs, lab.PodSpec{
				Name: fmt.Sprintf("%s-%d", t.name, len(t.pods)+i), Node: node, Subnet: t.key.subnet.Name,
				Labels: map[string]string{"team": t.name}, Ports: backendPorts, VM: t.key.vm, Unready: !ready,
			})
		}
	}
	for i, pod := range Must(l.AddPods(specs...)) {
		t := teams[i/teamSize]
		t.pods = append(t.pods, pod)
		t.ready[pod] = ready
	}
}

// dropTeams deletes teams that an event has changed for good. A pod with an OvnFip stays, which no owner selects any more.
func (n *network) dropTeams(teams []*team) error {
	var pods []*lab.Pod
	for _, t := range teams {
		delete(n.teams, t.key)
		for place, pod := range t.pods {
			if place != remote || t.floating == nil {
				pods = append(pods, pod)
			}
		}
	}
	return lab.DeletePods(pods...)
}

func (t *team) setReady(ready bool, places ...int) error {
	for _, place := range places {
		pod := t.pods[place]
		if t.ready[pod] == ready {
			continue
		}
		t.ready[pod] = ready
		if err := pod.SetReady(ready); err != nil {
			return err
		}
	}
	return nil
}

// replace has the new pod of each place become ready, and then the old one terminate.
func (t *team) replace(places ...int) error {
	for _, place := range places {
		if err := t.setReady(true, teamSize+place); err != nil {
			return err
		}
		t.ready[t.pods[place]] = false
		if err := t.pods[place].Terminate(); err != nil {
			return err
		}
	}
	return nil
}

func (t *team) backends() []pairs.Backend {
	var backends []pairs.Backend
	for _, pod := range t.pods {
		backends = append(backends, pairs.Backend{Name: pod.Name, Node: pod.Node.Name, Zone: pod.Node.Zone, Ready: t.ready[pod]})
	}
	return backends
}

func (t *team) addresses() []netip.Addr {
	var addrs []netip.Addr
	for _, pod := range t.pods {
		addrs = append(addrs, pod.IPs...)
	}
	return addrs
}

func teamsOf(trials []*trial) []*team {
	var teams []*team
	for _, t := range trials {
		if !slices.Contains(teams, t.team) {
			teams = append(teams, t.team)
		}
	}
	return teams
}
