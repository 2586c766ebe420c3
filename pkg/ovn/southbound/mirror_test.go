package southbound

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

const (
	firstID  = "00000000-0000-0000-0000-000000000001"
	secondID = "00000000-0000-0000-0000-000000000002"
	// probed is the columns of a Service_Monitor, but for its status.
	probed = `"ip": "10.16.0.1", "port": 80, "protocol": "tcp", "logical_port": "web.default"`
)

func target() lb.Target {
	return lb.Target{Port: "web.default", Address: lb.Address{AddrPort: netip.MustParseAddrPort("10.16.0.1:80")}}
}

func row(t *testing.T, table, id, change string) *update {
	in, err := decode(fmt.Appendf(nil, `{%q: {%q: {%s}}}`, table, id, change))
	if err != nil {
		t.Fatal(err)
	}
	return in
}

func connect(m *Mirror, dump ...*update) Changed {
	loaded := newTables()
	for _, in := range dump {
		loaded.apply(in)
	}
	return m.replace(loaded)
}

func TestAMonitorThatStartsOfflineFailsOnlyAfterItsFirstProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reported := make(chan Changed, 1)
		m := NewMirror(lb.CheckOptions{Interval: 5 * time.Second, Timeout: 20 * time.Second, SuccessCount: 3}, func(c Changed) { reported <- c })
		connect(m)
		m.apply(row(t, tableMonitor, firstID, `"insert": {`+probed+`, "status": "offline"}`))
		time.Sleep(34 * time.Second)
		connect(m, row(t, tableMonitor, firstID, `"initial": {`+probed+`, "status": "offline"}`))
		if got := m.Result(target()); got != lb.Unprobed {
			t.Fatalf("before its probes could pass, its result is %d", got)
		}
		if changed := <-reported; m.Result(target()) != lb.Fails || !slices.Equal(changed.Ports, []string{"web.default"}) {
			t.Errorf("afterwards its result is %d, and %+v was reported", m.Result(target()), changed)
		}
	})
}

func TestAMonitorThatGoesOfflineFailsAtOnce(t *testing.T) {
	m := NewMirror(lb.CheckOptions{Interval: time.Hour, SuccessCount: 1}, nil)
	connect(m)
	m.apply(row(t, tableMonitor, firstID, `"insert": {`+probed+`}`))
	m.apply(row(t, tableMonitor, firstID, `"modify": {"status": "offline"}`))
	if got := m.Result(target()); got != lb.Fails {
		t.Errorf("its result is %d", got)
	}
}

func TestANewConnectionReportsOnlyWhatDiffers(t *testing.T) {
	m := NewMirror(lb.CheckOptions{}, nil)
	chassis := row(t, tableChassis, secondID, `"initial": {"name": "c1"}`)
	bound := row(t, tableBinding, firstID, `"initial": {"logical_port": "vm", "chassis": ["uuid", "`+secondID+`"]}`)
	if changed := connect(m, chassis, bound); !changed.Features || m.Binding("vm") != (lb.Binding{Known: true, ChassisID: "c1"}) {
		t.Fatalf("the first connection gave %+v and %+v", changed, m.Binding("vm"))
	}
	if changed := connect(m, chassis, bound); changed.Features || len(changed.Ports) > 0 {
		t.Errorf("the same contents gave %+v", changed)
	}
	changed := connect(m, chassis, row(t, tableBinding, firstID, `"initial": {"logical_port": "vm"}`))
	if !slices.Contains(changed.Ports, "vm") || m.Binding("vm") != (lb.Binding{Known: true}) {
		t.Errorf("a port that was released meanwhile gave %+v and %+v", changed, m.Binding("vm"))
	}
	m.Forget()
	if m.Binding("vm").Known || m.Health() != lb.HealthStale || m.Features().Watched {
		t.Error("something is still known after Forget")
	}
}

func TestATemplateRowIsHeldUntilItIsEmptyAndItsChassisHasGone(t *testing.T) {
	m := NewMirror(lb.CheckOptions{}, nil)
	chassis, emptied := row(t, tableChassis, firstID, `"initial": {"name": "c1"}`), row(t, tableTemplate, secondID, `"initial": {"chassis": "c1"}`)
	for _, c := range []struct {
		dump []*update
		want bool
	}{{nil, true}, {[]*update{chassis}, true}, {[]*update{chassis, emptied}, true}, {[]*update{emptied}, false}} {
		connect(m, c.dump...)
		if got := m.Holds("c1"); got != c.want {
			t.Errorf("with %d rows, Holds is %t", len(c.dump), got)
		}
	}
}

func TestOnlyChassisWithAnOVNControllerOfOursAreRegistered(t *testing.T) {
	m := NewMirror(lb.CheckOptions{}, nil)
	for _, key := range []string{"is-remote", "is-vtep"} {
		connect(m, row(t, tableChassis, firstID, `"initial": {"name": "c1", "hostname": "n1"}`),
			row(t, tableChassis, secondID, `"initial": {"name": "far", "other_config": ["map", [["`+key+`", "true"]]]}`))
		if got := m.Registered(); !slices.Equal(got, []lb.Registration{{ChassisID: "c1", Hostname: "n1"}}) {
			t.Errorf("beside a chassis with %s, %v are registered", key, got)
		}
	}
}
