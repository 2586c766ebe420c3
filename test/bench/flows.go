package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/test/lab"
)

// steerer is a daemon, and the Services that it steers.
type steerer struct {
	api
	daemon *lab.Program
	subnet *lab.Subnet
	pod    *lab.Pod
}

// benchFlows measures whether the daemon's cost follows the change.
func benchFlows(*settings) {
	heading("The daemon: one flow changes, alone and beside %d others", lb.MaxSourceRules)
	withLab(lab.Options{}, func(l *lab.Lab) {
		s := steerer{api: newAPI(l)}
		node := l.Nodes[0]
		s.subnet = must(l.AddSubnet(lab.SubnetSpec{Name: "underlay", CIDR: lab.UnderlayCIDR, Provider: "physical", U2O: true, EnableExternalLBAddress: true}))
		s.pod = must(l.AddPod(lab.PodSpec{Name: "backend", Node: node, Subnet: s.subnet.Name}))
		s.daemon = must(node.StartDaemon(lab.ProgramOptions{}))
		check(s.daemon.WaitReady())
		s.steer("small", 0, 1, 1)
		alone := s.costOfOneFlow()
		s.steer("large", 1, lb.MaxSourceRules/lb.MaxSourceRanges, lb.MaxSourceRanges)
		beside := s.costOfOneFlow()
		figure("CPU of the daemon, ovs-ofctl and the switch, alone", "%s a change", short(alone))
		figure("The same, beside the others", "%s a change, with %v flows", short(beside), metric(s.daemon, "ovnlb_daemon_flows"))
		bound("Beside the others, over alone", ratio(beside, alone), 3, "x")

		const dumps = "ovnlb_daemon_dumps_total"
		before := metric(s.daemon, dumps)
		for i, subnet := range []string{s.subnet.Name, lab.DefaultSubnet} {
			check(must(l.AddPod(lab.PodSpec{Name: fmt.Sprint("unrelated-", i), Node: node, Subnet: subnet})).Delete())
		}
		s.quiesce()
		bound("Dumps for two unrelated pods and their IP objects", metric(s.daemon, dumps)-before, 0, "")
	})
}

func (s steerer) quiesce() {
	quiesce(s.Lab, 200*time.Millisecond, s.daemon.Process, s.Nodes[0].VSwitchd)
}

// steer writes a Service with so many ports and source ranges, and waits for the bundle.
func (s steerer) steer(name string, address, ports, ranges int) {
	var portList, rangeList []string
	for i := range ports {
		portList = append(portList, fmt.Sprintf("{name: p%d, port: %d}", i, 1+i))
	}
	for i := range ranges {
		rangeList = append(rangeList, offset("198.18.0.0", 2*i).String()+"/32")
	}
	before := metric(s.daemon, bundles)
	check(s.Apply(fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [%[2]s],
		metadata: {name: %[1]s, labels: {kubernetes.io/service-name: %[1]s}}, endpoints: [{addresses: [%[4]s], nodeName: %[5]s}]}
---
{apiVersion: v1, kind: Service, metadata: {name: %[1]s}, spec: {type: LoadBalancer, externalTrafficPolicy: Local,
		allocateLoadBalancerNodePorts: false, ports: [%[2]s], loadBalancerSourceRanges: [%[3]s]}}`,
		name, strings.Join(portList, ", "), strings.Join(rangeList, ", "), s.pod.IPs.V4(), s.pod.Node.Name)))
	check(s.SetIngress(namespace, name, s.subnet.Pool(address).V4()))
	every(20*time.Millisecond, "the bundle", func() bool { return metric(s.daemon, bundles) > before })
}

// costOfOneFlow adds and removes one source range.
func (s steerer) costOfOneFlow() time.Duration {
	const changes = 100
	used := func() time.Duration {
		s.quiesce()
		return cpuTime(s.daemon.Process, s.Nodes[0].VSwitchd) + childrenTime(s.daemon.Process)
	}
	before := used()
	for i := range changes {
		s.steer("small", 0, 1, 2-i%2)
	}
	return (used() - before) / changes
}

// childrenTime returns the CPU time of the children that a process has waited for.
func childrenTime(p *lab.Process) time.Duration {
	const userField, systemField, tick = 15, 16, 10 * time.Millisecond
	fields := strings.Fields(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID())))))
	return tick * time.Duration(must(strconv.Atoi(fields[userField]))+must(strconv.Atoi(fields[systemField])))
}
