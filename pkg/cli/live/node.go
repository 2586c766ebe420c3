package live

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

// unquote reads a value as ovs-vsctl prints it, which is in quotes only where it needs them.
func unquote(printed string) string {
	var text string
	if json.Unmarshal([]byte(printed), &text) != nil {
		return strings.TrimSpace(printed)
	}
	return text
}

// ProviderOf returns the name of a Vlan's provider network.
func (f *Finder) ProviderOf(ctx context.Context, vlan string) (string, error) {
	found, err := f.Dynamic.Resource(apis.KubeOVN.WithResource("vlans")).Get(ctx, vlan, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	provider, _, err := unstructured.NestedString(found.Object, "spec", "provider")
	return provider, err
}

// ProviderBridge returns the name of a node's bridge for a provider network, or "" if it has none.
func (f *Finder) ProviderBridge(ctx context.Context, node, provider string) (string, error) {
	out, err := f.RunOnNode(ctx, node, "ovs-vsctl", "--if-exists", "get", "Open_vSwitch", ".", "external_ids:ovn-bridge-mappings")
	for mapping := range strings.SplitSeq(unquote(out), ",") {
		if bridge, found := strings.CutPrefix(mapping, provider+":"); found {
			return bridge, nil
		}
	}
	return "", err
}

// FlowsTo returns a bridge's flows for one destination, as ovs-ofctl prints them.
func (f *Finder) FlowsTo(ctx context.Context, node, bridge string, ip netip.Addr) (string, error) {
	return f.flows(ctx, node, bridge, openflow.Filter(ip))
}

// OurFlows returns the daemon's flows on a bridge.
func (f *Finder) OurFlows(ctx context.Context, node, bridge string) (openflow.Table, error) {
	dump, err := f.flows(ctx, node, bridge, openflow.OurCookies())
	if err != nil {
		return nil, err
	}
	return openflow.ParseDump(dump)
}

func (f *Finder) flows(ctx context.Context, node, bridge, match string) (string, error) {
	return f.RunOnNode(ctx, node, "ovs-ofctl", "--no-names", "--protocols=OpenFlow15", "--", "dump-flows", bridge, match)
}

// Group returns one of a bridge's groups, as ovs-ofctl prints it. Never ask for all: ovs-vswitchd
// aborts if one reply has to describe a group that is larger than an OpenFlow message, and then another.
func (f *Finder) Group(ctx context.Context, node, bridge string, id uint32) (string, error) {
	return f.RunOnNode(ctx, node, "ovs-ofctl", "--no-names", "--protocols=OpenFlow15", "--timeout=20", "--", "dump-groups", bridge, fmt.Sprint(id))
}

// procNetScript prints files of /proc/net as a process in a network namespace has them. To enter the namespace would
// take SYS_ADMIN, which kube-ovn-cni lacks from v1.17 on. A kernel without IPv6 lacks some of the files, so
// cat may fail. A process can end at any time, so what it showed counts only if it is still there.
const procNetScript = `for process in /proc/[0-9]*; do
	[[ $process/ns/net -ef $1 ]] || continue
	text=$(cd "$process/net" && cat "${@:2}" 2>/dev/null) || true
	[[ $text && $process/ns/net -ef $1 ]] && echo "$text" && exit
done
echo "no process of the pod can be seen from here" >&2
exit 1`

// Sockets returns the files of /proc/net that are named, as the pod behind a logical port sees them.
func (f *Finder) Sockets(ctx context.Context, node, port string, files ...string) (string, error) {
	name, err := f.RunOnNode(ctx, node, "ovs-vsctl", "--bare", "--columns=_uuid", "find", "Interface", "external_ids:iface-id="+strconv.Quote(port))
	if err != nil {
		return "", err
	}
	interfaces := strings.Fields(name)
	if len(interfaces) != 1 {
		return "", fmt.Errorf("%s has %d interfaces for the port %s", node, len(interfaces), port)
	}
	path, err := f.RunOnNode(ctx, node, "ovs-vsctl", "get", "Interface", interfaces[0], "external_ids:pod_netns")
	if err != nil {
		return "", err
	}
	return f.RunOnNode(ctx, node, bash(procNetScript, append([]string{unquote(path)}, files...)...)...)
}

// conntrackScript prints the entries in a logical port's zone that match a pattern. It names
// the control socket itself, since ovs-appctl trusts a pidfile only in the host's PID namespace.
const conntrackScript = `run=${OVS_RUNDIR:-/var/run/openvswitch}
zone=$(ovs-vsctl get Bridge br-int "external_ids:\"ct-zone-$1\"")
ovs-appctl -t "$run/ovs-vswitchd.$(<"$run/ovs-vswitchd.pid").ctl" dpctl/dump-conntrack "zone=${zone//\"/}" | { grep -E "$2" || (($? == 1)); }`

// Tracked returns the conntrack entries of a logical port that have one of some source ports.
func (f *Finder) Tracked(ctx context.Context, node, port string, sourcePorts []uint16) ([]probe.Entry, error) {
	var numbers []string
	for _, number := range sourcePorts {
		numbers = append(numbers, strconv.Itoa(int(number)))
	}
	dump, err := f.RunOnNode(ctx, node, bash(conntrackScript, port, "sport=("+strings.Join(numbers, "|")+"),")...)
	return probe.ParseEntries(dump), err
}
