package ovs

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/vishvananda/netlink"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/underlay"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// switchState has a provider bridge whose link names are exchanged. A # stands for the start of a UUID.
const switchState = `{
"Open_vSwitch": {"#01": {"initial": {"external_ids": ["map", [["ovn-bridge-mappings", "physical:eth1, absent:br-absent"]]]}}},
"Bridge": {
	"#02": {"initial": {"name": "br-int", "datapath_type": "netdev"}},
	"#03": {"initial": {"name": "eth1", "ports": ["set", [["uuid", "#11"], ["uuid", "#12"], ["uuid", "#13"], ["uuid", "#14"], ["uuid", "#15"]]]}}},
"Port": {
	"#11": {"initial": {"name": "eth1", "interfaces": ["uuid", "#21"]}},
	"#12": {"initial": {"name": "br-physical", "interfaces": ["uuid", "#22"], "external_ids": ["map", [["vendor", "kube-ovn"]]]}},
	"#13": {"initial": {"name": "patch", "interfaces": ["uuid", "#23"], "external_ids": ["map", [["ovn-localnet-port", "localnet.lan"]]]}},
	"#14": {"initial": {"name": "vlan100", "interfaces": ["uuid", "#24"], "tag": 100}},
	"#15": {"initial": {"name": "mirror", "interfaces": ["uuid", "#25"]}}},
"Interface": {
	"#21": {"initial": {"name": "eth1", "type": "internal", "ofport": 65534}},
	"#22": {"initial": {"name": "br-physical", "ofport": 1}},
	"#23": {"initial": {"name": "patch", "type": "patch", "ofport": 2}},
	"#24": {"initial": {"name": "vlan100", "type": "internal", "ofport": 3}},
	"#25": {"initial": {"name": "mirror", "ofport": 4}}}}`

func TestLayout(t *testing.T) {
	layout := &Layout{tables: map[string]map[ovsdb.UUID]record{}}
	apply := func(update string) {
		t.Helper()
		if err := layout.apply([]byte(strings.ReplaceAll(update, "#", "00000000-0000-0000-0000-0000000000"))); err != nil {
			t.Fatal(err)
		}
	}
	own, sub, access := lb.MAC{2, 0, 0, 0, 0, 1}, lb.MAC{2, 0, 0, 0, 0, 2}, lb.MAC{2, 0, 0, 0, 0, 3}
	links := Links{
		&netlink.Dummy{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "eth1", HardwareAddr: own[:]}},
		&netlink.Vlan{LinkAttrs: netlink.LinkAttrs{Index: 2, Name: "eth1.200", ParentIndex: 1, HardwareAddr: sub[:]}},
		&netlink.Dummy{LinkAttrs: netlink.LinkAttrs{Index: 3, Name: "vlan100", HardwareAddr: access[:]}},
		&netlink.Dummy{LinkAttrs: netlink.LinkAttrs{Index: 4, Name: "unrelated", HardwareAddr: []byte{2, 0, 0, 0, 0, 4}}},
	}
	want := underlay.Bridge{
		Name: "eth1", Uplinks: []int{1}, Patches: map[string]int{"lan": 2}, MACs: []lb.MAC{own, sub, access},
		Internal: []underlay.InternalPort{{Number: 3, Tag: 100, MACs: []lb.MAC{access}}, {Number: 65534, MACs: []lb.MAC{own, sub}}},
	}
	expect := func() {
		t.Helper()
		if diff := cmp.Diff(map[string]underlay.Bridge{"physical": want}, layout.Providers(links)); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
	apply(switchState)
	expect()
	if got := layout.Bridges(); !slices.Equal(got, []string{"eth1"}) {
		t.Errorf("the bridges are %v", got)
	}
	if got := layout.Integration(); got != (Integration{"br-int", "netdev@ovs-netdev"}) {
		t.Errorf("the integration bridge is %v", got)
	}

	// If Kube-OVN has marked no uplink, every physical port is one. A patch port that has failed is ignored.
	apply(`{"Port": {"#12": {"modify": {"external_ids": ["map", [["vendor", "kube-ovn"]]]}}}, "Interface": {"#23": {"modify": {"ofport": -1}}}}`)
	want.Uplinks, want.Patches = []int{1, 4}, map[string]int{}
	expect()
}

// serveOnce answers one request as ovs-vswitchd does, which keeps the connection open afterwards.
func serveOnce(t *testing.T, reply string) Control {
	dir := t.TempDir()
	listener, err := net.Listen("unix", filepath.Join(dir, "ovs-vswitchd.42.ctl"))
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "ovs-vswitchd.pid"), []byte("42\n"), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = conn.Write([]byte(reply))
			<-t.Context().Done()
			_ = conn.Close()
		}
	}()
	return Control{RunDir: dir}
}

func TestConntrackEntries(t *testing.T) {
	for _, c := range []struct {
		reply, failure string
		want           []string
	}{
		{reply: `{"id":0,"result":"udp,zone=1\ntcp,zone=2\n","error":null}`, want: []string{"udp,zone=1", "tcp,zone=2"}},
		{reply: `{"error":null,"id":0,"result":""}`},
		{reply: `{"id":0,"result":null,"error":"no \"datapath\"\n"}`, failure: `no "datapath"`},
	} {
		var got []string
		err := serveOnce(t, c.reply).EachConntrackEntry(t.Context(), func(line string) { got = append(got, line) })
		if !slices.Equal(got, c.want) || (err == nil) != (c.failure == "") || err != nil && !strings.Contains(err.Error(), c.failure) {
			t.Errorf("%s: got %q and %v", c.reply, got, err)
		}
	}
}

func TestLinesAreWholeWhateverTheWrites(t *testing.T) {
	var got []string
	w := &lineWriter{visit: func(line string) { got = append(got, line) }}
	for _, part := range []string{"fir", "st\nsecond\nth", "ird", "\nunfinished"} {
		_, _ = w.Write([]byte(part))
	}
	if want := []string{"first", "second", "third"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
