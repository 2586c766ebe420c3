package daemon

import (
	"maps"
	"net/netip"
	"testing"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

func TestAnAddressThatVPCsShareIsNotCalledLocal(t *testing.T) {
	own, shared, host := netip.MustParseAddr("10.16.0.5"), netip.MustParseAddr("10.30.0.5"), netip.MustParseAddr("192.0.2.1")
	state := cluster.NewState(cluster.Options{SteeringOnly: true})
	state.Put(&cluster.Node{Node: lb.Node{Name: "here"}, IPs: []netip.Addr{host}}, nil)
	for name, cidr := range map[string]string{"default": "10.16.0.0/16", "red": "10.30.0.0/24", "blue": "10.30.0.0/16"} {
		state.Put(&cluster.Subnet{Name: name, VPC: name, Ranges: []netip.Prefix{netip.MustParsePrefix(cidr)}}, nil)
	}
	want := map[netip.Addr]string{own: localBackend, shared: unknownBackend, host: localBackend}
	if got := placesOf(state, "here", []netip.Addr{own, shared}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
