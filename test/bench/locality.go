package main

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/test/lab"
)

const localityRule = `
apiVersion: kubeovn.io/v1
kind: SwitchLBRule
metadata:
  name: web
  annotations: {ovn.kubernetes.io/service_health_check: "false"}
spec:
  vip: 203.0.113.1
  selector: ["app:web"]
  ports: [{port: 80}]
`

func benchLocality(*settings) {
	const connections = 300
	heading("What locality buys: a backend and a client on each of three nodes, %d connections a client", connections)
	withLab(lab.Options{}, func(l *lab.Lab) {
		var clients []*lab.Pod
		for _, n := range l.Nodes {
			pods := must(l.AddPods(
				lab.PodSpec{Name: "web-" + n.Name, Node: n, Labels: map[string]string{"app": "web"}},
				lab.PodSpec{Name: "client-" + n.Name, Node: n}))
			clients = append(clients, pods[1])
		}
		check(l.Apply(localityRule))
		for _, on := range []bool{false, true} {
			flag := fmt.Sprintf("--enable-ovn-lb-prefer-local=%t", on)
			controller := must(l.StartController(lab.ProgramOptions{Args: []string{flag}}))
			awaitDrained(controller, 0)
			request := lab.To(lab.TCP, netip.MustParseAddr("203.0.113.1"), 80)
			// With the flag off, this waits for the rule's slice and warms every tunnel.
			every(settleWindow, "every backend to answer", func() bool {
				return l.Sync() == nil && (on || len(clients[0].Sample(request, 30).Servers()) == len(l.Nodes))
			})
			before, remote := tunnelBytes(l), 0
			for _, client := range clients {
				for _, result := range client.Sample(request, connections) {
					if result.Outcome != lab.Answered {
						check(fmt.Errorf("a connection from %s: %v", client.Name, result))
					}
					if result.Server != "web-"+client.Node.Name {
						remote++
					}
				}
			}
			figure(flag, "%.1f%% of connections left the node; %d bytes sent into tunnels",
				100*float64(remote)/float64(connections*len(clients)), tunnelBytes(l)-before)
			check(controller.Stop())
		}
	})
}

func tunnelBytes(l *lab.Lab) (total int) {
	check(l.Sync()) // This also moves the datapath's counts into the ports'.
	sent := regexp.MustCompile(`tx pkts=\d+, bytes=(\d+)`)
	for _, n := range l.Nodes {
		for _, port := range strings.Fields(must(n.VSCtl("--bare", "--columns=ofport", "find", "Interface", "type=geneve"))) {
			total += must(strconv.Atoi(sent.FindStringSubmatch(must(n.OFCtl("dump-ports", "br-int", port)))[1]))
		}
	}
	return total
}
