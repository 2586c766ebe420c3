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

// Groups returns a bridge's groups, as ovs-ofctl prints them.
func (f *Finder) Groups(ctx context.Context, node, bridge string) (string, error) {
	return f.RunOnNode(ctx, node, "ovs-ofctl", "--no-names", "--protocols=OpenFlow15", "--", "dump-groups", bridge)
}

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
	command := []string{"nsenter", "--net=" + unquote(path), "cat"}
	for _, file := range files {
		command = append(command, "/proc/net/"+file)
	}
	return f.RunOnNode(ctx, node, command...)
}
