package lab

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
)

// StartKubeProxies runs a real kube-proxy in nftables mode on every node, and waits until each has
// written its rules. From then on an Announcement has no stand-in for it.
func (l *Lab) StartKubeProxies() error {
	if InKernel() {
		return errors.New("the guest's kernel has no nftables, which kube-proxy needs")
	}
	cache, err := cacheDir()
	if err != nil {
		return err
	}
	err = errors.Join(l.link([]string{"kube-proxy"}, kubernetesDirs(cache)), l.link([]string{"nft"}, []string{filepath.Join(cache, "nftables", "bin")}))
	if err != nil {
		return err
	}
	return l.onEveryNode((*Node).startKubeProxy)
}

func (n *Node) startKubeProxy() error {
	l := n.lab
	// Without a route, the host would not even try a cluster IP.
	if err := n.ns.do(func() error { return addDefaultRoutes(tunnelLink(), l.Remote.IPs, 0) }); err != nil {
		return err
	}
	n.KubeProxy = l.newProcess(n.Name+"-kube-proxy", n.ns, nil, l.Program("kube-proxy"),
		"--kubeconfig="+l.Kubeconfig, "--hostname-override="+n.Name, "--proxy-mode=nftables", "--cluster-cidr="+defaultCIDR,
		// These leave the machine's own settings alone.
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0", "--oom-score-adj=0")
	n.KubeProxy.ready = func() error {
		page, err := n.ns.machine().get("http://127.0.0.1:10256/healthz")
		if err == nil && page.Status != http.StatusOK {
			err = fmt.Errorf("its health is %d", page.Status)
		}
		return err
	}
	return n.KubeProxy.Start()
}

// LeaveByNode sends what the pod has for addresses outside the VPC to its own node, as Kube-OVN's distributed gateway does.
func (p *Pod) LeaveByNode() error {
	var c commands
	for _, ip := range p.IPs {
		c.add("lr-policy-add", DefaultVPC, "29000", fmt.Sprintf("%s.src == %s", ipField(ip), ip), "reroute", p.Node.JoinIPs.like(ip).String())
	}
	return inOrder(func() error { return errOnly(p.lab.NBCtl(c...)) }, p.lab.Sync)
}
