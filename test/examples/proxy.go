package examples

import (
	"errors"
	"fmt"

	"github.com/ovnlb/ovnlb/test/lab"
)

// nodePort repeats what the manifest says.
const nodePort = 30080

// PlayWithoutKubeProxy starts the proxies. It needs a controller with lab.ReplaceKubeProxy.
func PlayWithoutKubeProxy(l *lab.Lab) error {
	fmt.Printf("\n6. yamls/examples/node-port.yaml: node port %d with kubeProxyReplacement, pods on node-1 and node-2\n", nodePort)
	backends, err := deploy(l, "node-port.yaml", "edge", l.Nodes[0], l.Nodes[1])
	if err != nil {
		return err
	}
	ips, err := l.ClusterIPs(namespace, "edge")
	if err := errors.Join(err, l.StartProxies(lab.ProgramOptions{})); err != nil {
		return err
	}
	first, second, third := l.Nodes[0], l.Nodes[1], l.Nodes[2]
	return show("kubeProxyReplacement",
		check{
			label: "outside, to node-1", from: l.Remote, to: first.IPs.V4(), port: nodePort, source: l.Remote.IPs.V4(),
			want: namesOn(first, backends), meaning: "on that node",
		},
		check{
			label: "node-3, to node-2", from: third.Host, to: second.IPs.V4(), port: nodePort, source: third.IPs.V4(),
			want: namesOn(second, backends), meaning: "on that node",
		},
		check{
			label: "node-3, cluster IP", from: third.Host, to: ips.V4(), source: third.JoinIPs.V4(),
			want: lab.Names(backends...), meaning: "any",
		})
}
