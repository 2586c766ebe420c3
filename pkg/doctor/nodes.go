package doctor

import (
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

func (e *examiner) chassis() {
	var unnamed, unknown []string
	for _, node := range e.Cluster.Nodes() {
		if node.ChassisID == "" {
			unnamed = append(unnamed, node.Name)
		} else if e.Chassis != nil && !e.Chassis[node.ChassisID] {
			unknown = append(unknown, node.Name)
		}
	}
	const fix = "See that ovs-ovn and kube-ovn-cni run there; restarting kube-ovn-cni writes the annotation ovn.kubernetes.io/chassis again."
	if len(unnamed) > 0 {
		e.add(NodeChassis, Error, fix,
			"no chassis is recorded on node %s, so its own backends and its zone do not count for its clients", Some(unnamed)).Nodes = unnamed
	}
	if len(unknown) > 0 {
		e.add(NodeChassis, Error, fix, "the southbound database does not have the chassis recorded on node %s", Some(unknown)).Nodes = unknown
	}
}

func (e *examiner) daemons() {
	if e.Workloads == nil {
		return
	}
	var lacking []string
	for _, node := range e.Cluster.Nodes() {
		if !e.Workloads.Daemons[node.Name] {
			lacking = append(lacking, node.Name)
		}
	}
	const losses = "rules' backends are not health-checked, UDP clients can stay on a backend that has gone, and each new client of sessionAffinity loses its first packet"
	fix := "Check the DaemonSet's node selector and tolerations, and the log of its pod there."
	if len(e.Workloads.Daemons) == 0 {
		fix = "Install the daemon: the chart's value daemon.enabled."
	}
	switch {
	case len(lacking) == 0:
	case len(e.subnets((*cluster.Subnet).Steerable)) > 0:
		e.add(NodeDaemon, Error, fix,
			"no daemon is ready on node %s, so underlay ingress IPs are not steered there, and %s", Some(lacking), losses).Nodes = lacking
	case len(e.Workloads.Daemons) > 0 || e.needsDaemon():
		e.add(NodeDaemon, Warning, fix, "no daemon is ready on node %s, so there %s", Some(lacking), losses).Nodes = lacking
	}
}

func (e *examiner) needsDaemon() bool {
	for request := range cluster.Requests(e.Cluster) {
		if request.Affinity > 0 && !request.HashAffinity || request.Rule != nil && request.Rule.HealthChecked() {
			return true
		}
		for address := range request.Addresses() {
			if address.Protocol == lb.UDP {
				return true
			}
		}
	}
	return false
}

func (e *examiner) u2oRoutes() {
	for s := range cluster.All[*cluster.Subnet](e.Cluster) {
		nodes := cluster.Misrouting(e.Cluster, s)
		if len(nodes) == 0 {
			continue
		}
		severity, fix := Advise(lb.SubnetMisrouted)
		e.add(U2ORoute, severity, fix,
			"the U2O Subnet %s lacks enableLb: true, so kube-ovn-cni routes it through ovn0 on node %s, and hosts on the LAN cannot find its IPv6 ingress IPs",
			s.Name, Some(nodes)).Subnets = []string{s.Name}
	}
}
