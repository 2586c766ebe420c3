package main

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/ovn-kubernetes/libovsdb/client"
	"github.com/ovn-kubernetes/libovsdb/model"

	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/test/lab"
)

// The models have the copy methods that "modelgen -extended" would give them.

type balancerModel struct {
	UUID        string            `ovsdb:"_uuid"`
	Name        string            `ovsdb:"name"`
	VIPs        map[string]string `ovsdb:"vips"`
	Options     map[string]string `ovsdb:"options"`
	ExternalIDs map[string]string `ovsdb:"external_ids"`
}

func (m *balancerModel) CloneModel() model.Model {
	return &balancerModel{m.UUID, m.Name, maps.Clone(m.VIPs), maps.Clone(m.Options), maps.Clone(m.ExternalIDs)}
}

func (m *balancerModel) CloneModelInto(to model.Model) {
	*to.(*balancerModel) = *m.CloneModel().(*balancerModel)
}

type groupModel struct {
	UUID string   `ovsdb:"_uuid"`
	Name string   `ovsdb:"name"`
	Rows []string `ovsdb:"load_balancer"`
}

func (m *groupModel) CloneModel() model.Model {
	return &groupModel{m.UUID, m.Name, slices.Clone(m.Rows)}
}

func (m *groupModel) CloneModelInto(to model.Model) {
	*to.(*groupModel) = *m.CloneModel().(*groupModel)
}

// cache is a client's copy of the database.
type cache struct {
	rows  func() int
	close func()
}

// benchClient is the reason that the controller keeps its own copy of the rows
// and not libovsdb's. It counts this process's CPU, with northd stopped.
func benchClient(s *settings) {
	heading("libovsdb's client and ovnlb's mirror on %d rows in one group", s.services)
	withLab(lab.Options{ControlPlaneOnly: true}, func(l *lab.Lab) {
		check(l.Northd.Kill())
		must(l.NBCtl("create", "Load_Balancer_Group", "name="+ovn.GroupName(lab.DefaultVPC)))
		d, total := newDirect(l), s.services
		d.send(insertRows(newApps(0, total)...))
		for _, c := range []struct {
			name string
			open func(*lab.Lab) cache
		}{{"libovsdb", openLibovsdb}, {"ovnlb", openMirror}} {
			var loaded cache
			cpu, allocated := costOf(func() { loaded = c.open(l) })
			figure(c.name+": load", "%s of CPU, %.0f MiB allocated", short(cpu), allocated)
			const adds = 200
			cpu, allocated = costOf(func() {
				for range adds {
					d.send(insertRows(newApp(total)))
					total++
					every(time.Millisecond, "the cache", func() bool { return loaded.rows() == total })
				}
			})
			figure(c.name+": one row joins the group", "%s of CPU, %.2f MiB allocated", short(cpu/adds), allocated/adds)
			loaded.close()
		}
	})
}

func costOf(f func()) (cpu time.Duration, allocatedMiB float64) {
	read := func() (time.Duration, uint64) {
		var usage syscall.Rusage
		var memory runtime.MemStats
		check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		runtime.ReadMemStats(&memory)
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), memory.TotalAlloc
	}
	runtime.GC()
	cpuBefore, bytesBefore := read()
	f()
	cpuAfter, bytesAfter := read()
	return cpuAfter - cpuBefore, float64(bytesAfter-bytesBefore) / (1 << 20)
}

func openLibovsdb(l *lab.Lab) cache {
	row, group, ctx := &balancerModel{}, &groupModel{}, context.Background()
	models := must(model.NewClientDBModel(northbound.Database, map[string]model.Model{"Load_Balancer": row, "Load_Balancer_Group": group}))
	c := must(client.NewOVSDBClient(models, client.WithEndpoint(l.NBSocket), client.WithLogger(new(logr.Discard()))))
	check(c.Connect(ctx))
	must(c.Monitor(ctx, c.NewMonitor(client.WithTable(row, &row.Name, &row.VIPs, &row.Options, &row.ExternalIDs), client.WithTable(group, &group.Name, &group.Rows))))
	return cache{c.Cache().Table("Load_Balancer").Len, c.Close}
}

func openMirror(l *lab.Lab) cache {
	conn := connect(northbound.Database, l.NBSocket)
	session := must(northbound.Open(context.Background(), conn, nil))
	return cache{func() int { rows, _ := session.Counts(); return rows }, conn.Close}
}
