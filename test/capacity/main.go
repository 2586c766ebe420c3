// Command capacity finds where OVN and Open vSwitch give out. It writes ever larger
// rows straight to the northbound database, with no ovnlb, and looks at a node's switch.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovnlb/ovnlb/pkg/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovsrpc"
	"github.com/ovnlb/ovnlb/test/lab"
)

// firstClosedPort is past port 80, on which a pod would answer.
const firstClosedPort = 100

// shape is a row. Its backends are closed ports of one pod, so a reset shows that a packet was balanced.
type shape struct {
	kind                string
	frontends, backends int
}

func (s shape) String() string { return fmt.Sprintf("%s/%dx%d", s.kind, s.frontends, s.backends) }

func main() {
	lab.Isolate()
	only := flag.String("run", "", "measure only the shapes that match this regular expression")
	flag.Parse()
	if err := run(*only); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(only string) (err error) {
	chosen, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	l, err := lab.Start(lab.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	if err := errors.Join(l.Nodes[2].Delete(), l.Nodes[1].Delete()); err != nil {
		return err
	}
	pods, err := l.AddPods(lab.PodSpec{Name: "client", Node: l.Nodes[0]}, lab.PodSpec{Name: "server", Node: l.Nodes[0]})
	if err != nil {
		return err
	}
	for _, s := range []shape{
		{"plain", 1, 5_000}, {"plain", 1, 10_000}, {"ipv6", 1, 10_000}, {"hash", 1, 10_000}, {"template", 1, 10_000},
		{"affinity", 1, 1_000}, {"affinity", 1, 5_000}, {"affinity", 1, 10_000},
		{"plain", 2_000, 100}, {"plain", 20, 10_000}, {"plain", 1, 20_000}, {"plain", 1, 30_000},
	} {
		if chosen.MatchString(s.String()) {
			if err := measure(l, s, pods[0], pods[1]); err != nil {
				return fmt.Errorf("%s: %w", s, err)
			}
		}
	}
	return nil
}

func measure(l *lab.Lab, s shape, client, server *lab.Pod) error {
	node := l.Nodes[0]
	vip, backend := netip.MustParseAddr("203.0.113.1"), server.IPs.V4()
	if s.kind == "ipv6" {
		vip, backend = netip.MustParseAddr("2001:db8:113::1"), server.IPs.V6()
	}
	programs := []*lab.Process{l.Northd, node.OVNController, node.VSwitchd}
	before, began := cpuSeconds(programs), time.Now()
	if err := errors.Join(write(l, s.operations(vip, backend, node.Chassis)), l.Sync()); err != nil {
		return err
	}
	took, cpu := time.Since(began), cpuSeconds(programs)
	for i := range cpu {
		cpu[i] -= before[i]
	}
	if _, err := node.AppCtl("dpctl/flush-conntrack"); err != nil {
		return err
	}
	// With affinity_timeout, a client's first connection is lost.
	client.Connect(lab.To(lab.TCP, vip, 1).Within(200 * time.Millisecond))
	outcomes := client.Sample(lab.To(lab.TCP, vip, 1), 100)
	reached, err := node.BalancedTo(vip)
	if err != nil {
		return err
	}
	highest := 0
	if len(reached) > 0 {
		highest = int(reached[len(reached)-1].Port()) - firstClosedPort + 1
	}
	fmt.Printf("%-17s %5.1f s; CPU of northd, ovn-controller, ovs-vswitchd %.1f s; %s, by %d backends up to number %d\n",
		s, took.Seconds(), cpu, outcomes, len(reached), highest)
	_, err = l.NBCtl("--all", "destroy", "Load_Balancer")
	return errors.Join(err, l.Sync())
}

func (s shape) operations(vip, backend netip.Addr, chassis string) (operations []ovsdb.Operation) {
	vips, options, row := map[string]string{}, map[string]string{}, ovsdb.Row{"name": s.String(), "protocol": "tcp"}
	for i := range s.frontends {
		// Equal lists would share a group.
		backends := make([]string, s.backends)
		for j := range backends {
			backends[j] = netip.AddrPortFrom(backend, uint16(firstClosedPort+i+j)).String()
		}
		vips[netip.AddrPortFrom(vip, uint16(1+i)).String()] = strings.Join(backends, ",")
	}
	switch s.kind {
	case "hash":
		row["selection_fields"] = "ip_src"
	case "affinity":
		options["affinity_timeout"] = "10800"
	case "template":
		key := netip.AddrPortFrom(vip, 1).String()
		operations = append(operations, ovsdb.Operation{Op: ovsdb.OperationInsert, Table: "Chassis_Template_Var", Row: ovsdb.Row{
			"chassis": chassis, "variables": ovsrpc.EncodeMap(map[string]string{"backends": vips[key]}),
		}})
		options["template"], vips[key] = "true", "^backends"
	}
	row["vips"], row["options"] = ovsrpc.EncodeMap(vips), ovsrpc.EncodeMap(options)
	return append(operations,
		ovsdb.Operation{Op: ovsdb.OperationInsert, Table: "Load_Balancer", UUIDName: "row", Row: row},
		ovsdb.Operation{
			Op: ovsdb.OperationUpdate, Table: "Logical_Switch", Where: []ovsdb.Condition{ovsdb.NewCondition("name", ovsdb.ConditionEqual, lab.DefaultSubnet)},
			Row: ovsdb.Row{"load_balancer": ovsrpc.Encoded{"named-uuid", "row"}},
		})
}

func write(l *lab.Lab, operations []ovsdb.Operation) error {
	endpoints, err := ovsrpc.ParseEndpoints(l.NBSocket)
	if err != nil {
		return err
	}
	client := &ovsrpc.Client{Database: northbound.Database, Endpoints: endpoints, Timeouts: ovsrpc.DefaultTimeouts()}
	conn, err := client.Connect(context.Background())
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Transact(context.Background(), operations...)
}

// cpuSeconds reads the time of each program's main thread, or 0 for one that has gone.
func cpuSeconds(programs []*lab.Process) []float64 {
	seconds := make([]float64, len(programs))
	for i, p := range programs {
		if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", p.PID())); err == nil {
			_, _ = fmt.Sscan(string(stat), &seconds[i]) // The kernel's format is fixed.
			seconds[i] /= float64(time.Second)
		}
	}
	return seconds
}
