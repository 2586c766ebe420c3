package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// KubeProxyMode is the value of kube-proxy's --proxy-mode.
type KubeProxyMode string

// The modes that the lab can run.
const (
	NFTables KubeProxyMode = "nftables"
	IPTables KubeProxyMode = "iptables"
	// IPVS is the only mode that the guest's kernel has the modules for. The machine's own kernel need not have them.
	IPVS KubeProxyMode = "ipvs"
)

// StartKubeProxies is StartKubeProxy on every node, and waits until each has written its rules.
func (l *Lab) StartKubeProxies(mode KubeProxyMode) error {
	return l.onEveryNode(func(n *Node) error {
		if err := n.StartKubeProxy(mode); err != nil {
			return err
		}
		// In IPVS mode it runs some hundred programs, which takes an emulated guest minutes.
		return n.KubeProxy.await(Stretch(patience), "to write its rules", func() error {
			page, err := n.Get("http://127.0.0.1:10249/metrics")
			if err == nil && strings.Count(page.Body, "\nkubeproxy_sync_proxy_rules_last_timestamp_seconds") < len(n.IPs) {
				err = errors.New("it has not synced each family")
			}
			return err
		})
	})
}

// StartKubeProxy runs a real kube-proxy, and does not wait. From then on an Announcement has no stand-in for it.
func (n *Node) StartKubeProxy(mode KubeProxyMode) error {
	l := n.lab
	if InKernel() != (mode == IPVS) {
		return fmt.Errorf("the lab runs kube-proxy in IPVS mode in the guest, and in its other modes outside it, so not in %s mode here", mode)
	}
	if err := inOrder(l.linkHostTools, n.AddDefaultRoutes); err != nil {
		return err
	}
	n.KubeProxy = l.newProcess(fmt.Sprint(n.Name, "-kube-proxy-", l.nextID()), n.ns, nil, l.Program("kube-proxy"),
		"--kubeconfig="+l.Kubeconfig, "--hostname-override="+n.Name, "--proxy-mode="+string(mode), "--cluster-cidr="+defaultCIDR,
		"--ipvs-sync-period=1h",
		// These leave the machine's own settings alone.
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0", "--oom-score-adj=0")
	return n.KubeProxy.Start()
}

// linkKubeProxy adds kube-proxy, nft, ipset and iptables to the lab's programs.
func (l *Lab) linkKubeProxy() error {
	cache, err := cacheDir()
	if err != nil {
		return err
	}
	if InKernel() {
		// kube-proxy's cleanup passes over IPVS unless modprobe succeeds. The guest has loaded all its modules at its start.
		if err := os.Symlink("/bin/true", l.Program("modprobe")); err != nil {
			return err
		}
	}
	return errors.Join(
		l.link([]string{"kube-proxy"}, kubernetesDirs(cache)),
		l.link([]string{"nft", "ipset"}, []string{filepath.Join(cache, "nftables", "bin")}),
		l.link(iptablesPrograms(), []string{"/usr/sbin"}))
}

func iptablesPrograms() []string {
	return []string{"iptables", "iptables-save", "iptables-restore", "ip6tables", "ip6tables-save", "ip6tables-restore"}
}

// UseLegacyIPTables makes the lab's iptables the kind that does not write nftables.
func (l *Lab) UseLegacyIPTables() error {
	errs := []error{l.linkHostTools()}
	for _, name := range iptablesPrograms() {
		errs = append(errs, os.Remove(l.Program(name)), os.Symlink("/usr/sbin/xtables-legacy-multi", l.Program(name)))
	}
	return errors.Join(errs...)
}

// HostTool returns the path of kube-proxy, nft, iptables or ip6tables.
func (l *Lab) HostTool(name string) (string, error) { return l.Program(name), l.linkHostTools() }

// NFT runs nft on the node.
func (n *Node) NFT(args ...string) (string, error) {
	if err := n.lab.linkHostTools(); err != nil {
		return "", err
	}
	return n.Run("nft", args...)
}

// AddDefaultRoutes gives the node what a real one has. Without a route, it would not even try a cluster IP.
func (n *Node) AddDefaultRoutes() error {
	return n.ns.do(func() error { return addDefaultRoutes(tunnelLink(), n.lab.Remote.IPs, 0) })
}

// LeaveByNode sends what the pod has for addresses outside the VPC to its own node, as Kube-OVN's distributed gateway does.
func (p *Pod) LeaveByNode() error {
	var c commands
	for _, ip := range p.IPs {
		c.add("lr-policy-add", DefaultVPC, "29000", fmt.Sprintf("%s.src == %s", ipField(ip), ip), "reroute", p.Node.JoinIPs.like(ip).String())
	}
	return inOrder(func() error { return errOnly(p.lab.NBCtl(c...)) }, p.lab.Sync)
}
