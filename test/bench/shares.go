package main

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ovnlb/ovnlb/test/lab"
)

// benchShares measures how evenly connections are spread, and what each way of spreading them costs the switch.
// The backends are ports of one pod. 63 is the least even length for hash slots, and 65 the first that is hashed.
func benchShares(*settings) {
	heading("Shares: the backend furthest from the mean, and the switch's CPU for a new UDP connection")
	sizes := []int{2, 3, 15, 63, 64, 65, 100, 200, 1000}
	withLab(lab.Options{}, func(l *lab.Lab) {
		node := l.Nodes[0]
		var ports []lab.Port
		for i := range slices.Max(sizes) {
			ports = append(ports, lab.Port{Protocol: lab.UDP, Number: uint16(9000 + i)})
		}
		pods := must(l.AddPods(lab.PodSpec{Name: "server", Node: node, Ports: ports}, lab.PodSpec{Name: "client", Node: node}))
		server, client := pods[0], pods[1]
		var sources []netip.Addr
		for _, addrs := range must(client.AddAddresses(16)) {
			sources = append(sources, addrs.V4())
		}
		check(must(l.StartController(lab.ProgramOptions{})).WaitReady())
		check(l.Apply(`{apiVersion: v1, kind: Service, metadata: {name: shares}, spec: {ports: [{port: 80, protocol: UDP}]}}`))
		vip, listed := netip.AddrPortFrom(must(l.ClusterIPs(namespace, "shares")).V4(), 80), 0

		for _, size := range sizes {
			for ; listed < size; listed++ {
				check(l.Apply(fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, endpoints: [{addresses: [%s]}],
					metadata: {name: shares-%d, labels: {kubernetes.io/service-name: shares}}, ports: [{port: %[2]d, protocol: UDP}]}`, server.IPs.V4(), ports[listed].Number)))
			}
			every(100*time.Millisecond, "the backends", func() bool {
				return strings.Count(fmt.Sprint(must(l.Rows("Service/"+namespace+"/shares"))), server.IPs.V4().String()+":") == size
			})
			check(l.Sync())
			must(node.AppCtl("dpctl/flush-conntrack"))

			connections := max(20_000, min(size, 100)*1000, size*300)
			used := cpuTime(node.VSwitchd)
			counts := must(client.Spread(vip, connections, sources...))
			cost := (cpuTime(node.VSwitchd) - used) / time.Duration(connections)
			worst := 0.0
			for _, port := range ports[:size] {
				worst = max(worst, math.Abs(float64(counts[fmt.Sprint(server.Name, ":", port.Number)]*size)/float64(connections)-1))
			}
			figure(fmt.Sprintf("%d backends, %d connections", size, connections), "%.1f%%, %d µs", 100*worst, cost.Microseconds())
		}
	})
}
