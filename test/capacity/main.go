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

	libovsdb "github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
	"github.com/ovnlb/ovnlb/test/lab"
)

// usualShapes are measured unless the arguments name others.
const usualShapes = `
	plain/1x5000 plain/1x10000 plain6/1x10000 hash/1x10000 template/1x10000
	affinity/1x1000 affinity/1x5000 affinity/1x10000
	keyed/40x1x500 template/200x2x500
	plain/2000x100 plain/20x10000 plain/1x20000 plain/1x30000`

func main() {
	lab.Isolate()
	only := flag.String("run", "", "measure only the shapes that match this regular expression")
	switches := flag.Int("switches", 1, "how many switches of one VPC hold each row")
	flag.Parse()
	shapes, err := chooseShapes(flag.Args(), *only)
	if err == nil {
		err = run(shapes, *switches)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func chooseShapes(names []string, only string) (shapes []shape, err error) {
	chosen, err := regexp.Compile(only)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		names = strings.Fields(usualShapes)
	}
	for _, name := range names {
		s, err := parseShape(name)
		if err != nil {
			return nil, err
		}
		if chosen.MatchString(name) {
			shapes = append(shapes, s)
		}
	}
	return shapes, nil
}

func run(shapes []shape, switchCount int) (err error) {
	l, err := lab.Start(lab.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	err = errors.Join(l.Nodes[2].Delete(), l.Nodes[1].Delete())
	if err != nil {
		return err
	}
	pods, err := l.AddPods(lab.PodSpec{Name: "client", Node: l.Nodes[0]}, lab.PodSpec{Name: "server", Node: l.Nodes[0]})
	if err != nil {
		return err
	}
	switches := []string{lab.DefaultSubnet}
	for i := 1; i < switchCount; i++ {
		subnet, err := l.AddSubnet(lab.SubnetSpec{Name: fmt.Sprintf("extra-%d", i), CIDR: fmt.Sprintf("10.250.%d.0/24", i)})
		if err != nil {
			return err
		}
		switches = append(switches, subnet.Name)
	}
	for _, s := range shapes {
		err = measure(l, s, switches, pods[0], pods[1])
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return nil
}

func placeFor(s shape, switches []string, server *lab.Pod) place {
	at := place{
		vip: netip.MustParseAddr("203.0.113.1"), backend: server.IPs.V4(),
		chassis: server.Node.Chassis, switches: switches,
	}
	if s.ipv6 {
		at.vip, at.backend = netip.MustParseAddr("2001:db8:113::1"), server.IPs.V6()
	}
	return at
}

func measure(l *lab.Lab, s shape, switches []string, client, server *lab.Pod) error {
	node, at := l.Nodes[0], placeFor(s, switches, server)
	programs := []*lab.Process{l.Northd, node.OVNController, node.VSwitchd}
	before, began := cpuSeconds(programs), time.Now()
	err := write(l, s.operations(at))
	if err != nil {
		return err
	}
	// A large row can outlast the lab's own patience.
	err = lab.Poll(10*time.Minute, l.Sync)
	if err != nil {
		return err
	}
	took, cpu := time.Since(began), cpuSeconds(programs)
	for i := range cpu {
		cpu[i] -= before[i]
	}
	packets, err := sendPackets(at.vip, client)
	if err != nil {
		return err
	}
	peaks, err := peakMiB(programs)
	if err != nil {
		return err
	}
	fmt.Printf("%-20s %5.1f s; northd, ovn-controller, ovs-vswitchd: CPU %.1f s, peak %.0f MiB; %s\n", s.name, took.Seconds(), cpu, peaks, packets)
	return reset(l)
}

// sendPackets describes what connections to the first frontend reach.
func sendPackets(vip netip.Addr, client *lab.Pod) (string, error) {
	_, err := client.Node.AppCtl("dpctl/flush-conntrack")
	if err != nil {
		return "", err
	}
	// With affinity_timeout, a client's first connection is lost.
	client.Connect(lab.To(lab.TCP, vip, 1).Within(200 * time.Millisecond))
	outcomes := client.Sample(lab.To(lab.TCP, vip, 1), 100)
	reached, err := client.Node.BalancedTo(vip)
	highest := 0
	if len(reached) > 0 {
		highest = int(reached[len(reached)-1].Port()) - firstClosedPort + 1
	}
	return fmt.Sprintf("%s, by %d backends up to number %d", outcomes, len(reached), highest), err
}

// reset removes a shape, and restarts the programs so that the next has its own peaks.
func reset(l *lab.Lab) error {
	node := l.Nodes[0]
	err := errors.Join(l.Northd.Kill(), node.OVNController.Kill(), node.VSwitchd.Kill())
	if err != nil {
		return err
	}
	_, err = l.NBCtl("--", "--all", "destroy", "Load_Balancer", "--", "--all", "destroy", "Chassis_Template_Var")
	if err != nil {
		return err
	}
	// northd would load the old flows before it deleted them, so a first run does only that.
	err = l.Northd.Start()
	if err != nil {
		return err
	}
	_, err = l.NBCtl("--wait=sb", "sync")
	if err != nil {
		return err
	}
	return errors.Join(l.Northd.Restart(), node.VSwitchd.Start(), node.OVNController.Start(), l.Sync())
}

func write(l *lab.Lab, operations []libovsdb.Operation) error {
	endpoints, err := ovsdb.ParseEndpoints(l.NBSocket)
	if err != nil {
		return err
	}
	client := &ovsdb.Client{Database: northbound.Database, Endpoints: endpoints, Timeouts: ovsdb.DefaultTimeouts()}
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

// peakMiB reads the most that each program has had resident.
func peakMiB(programs []*lab.Process) ([]float64, error) {
	peaks := make([]float64, len(programs))
	for i, p := range programs {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
		if err != nil {
			return nil, err
		}
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		_, err = fmt.Sscan(rest, &peaks[i])
		if err != nil {
			return nil, fmt.Errorf("reading the peak memory of %s: %w", p.Name, err)
		}
		peaks[i] /= 1024
	}
	return peaks, nil
}
