package main

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	// probedApps have real backends. In iptables mode a connection's cost depends on its Service's place, so there are several.
	probedApps = 10
	// proxyChanges is few, since one can take kube-proxy many seconds.
	proxyChanges = 5
	// rateConnections is too few to use up the ports to which a proxy masquerades.
	rateConnections = 2000
	rateRounds      = 31
)

// proxyFigures are those of one proxy, at one size.
type proxyFigures struct {
	startCPU, startTime, changeCPU time.Duration
	live                           samples
	peakMiB, rate, connectionCost  float64
}

// proxyRig is one node, and the Services that its host is to serve.
type proxyRig struct {
	api
	node    *lab.Node
	apps    []app
	changes int
}

// benchProxy runs ovnlb's proxy, and kube-proxy in two modes, one after another on the same node and the same objects.
func benchProxy(s *settings) {
	withLab(lab.Options{ServiceCIDR: serviceCIDR}, func(l *lab.Lab) {
		r := &proxyRig{api: newAPI(l), node: l.Nodes[0]}
		// This is kube-proxy's best case. The iptables 1.8.9 that writes nftables had not loaded 10,000 Services after 13 minutes.
		check(l.UseLegacyIPTables())
		// The backends of the probed apps are on the node itself, so no switch is measured.
		check(r.node.AddLocalRange(netip.MustParsePrefix("203.0.113.0/24")))
		defer listenOn(r.node.Host).Close() //nolint:errcheck // The figures are printed by then.
		defer listenOn(l.Remote).Close()    //nolint:errcheck // Likewise.
		var changeCosts []time.Duration
		for _, size := range []int{s.services / 10, s.services} {
			r.grow(size)
			heading("The hosts: %d Services of %d backends, on one node", size, backendsPer)
			ours := r.measure("ovnlb", func() *lab.Process { return must(r.node.StartProxy(lab.ProgramOptions{})).Process })
			r.measureRestart()
			kubeProxy := func(mode lab.KubeProxyMode) proxyFigures {
				return r.measure("kube-proxy, "+string(mode), func() *lab.Process {
					check(r.node.StartKubeProxy(mode))
					return r.node.KubeProxy
				})
			}
			nftables, iptables := kubeProxy(lab.NFTables), kubeProxy(lab.IPTables)
			changeCosts = append(changeCosts, ours.changeCPU)
			if size == s.services {
				bound("CPU for a start, over the better mode's", ratio(ours.startCPU, min(nftables.startCPU, iptables.startCPU)), 0.33, "x")
				bound("CPU for a change, over the better mode's", ratio(ours.changeCPU, min(nftables.changeCPU, iptables.changeCPU)), 0.1, "x")
				bound("Peak memory", ours.peakMiB, 120, " MiB")
				bound("Time for a new connection, over the better mode's", ours.connectionCost/min(nftables.connectionCost, iptables.connectionCost), 1, "x")
			}
		}
		figure("CPU for a change, with ten times the Services", "%.2fx", ratio(changeCosts[1], changeCosts[0]))
	})
}

// probedBackend is an address on the node's loopback.
func probedBackend(n int) netip.Addr { return offset("203.0.113.1", n) }

func listenOn(host *lab.Host) (listener net.Listener) {
	check(host.Do(func() (err error) {
		listener, err = net.Listen("tcp4", ":8080")
		return err
	}))
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = fmt.Fprintln(conn, conn.LocalAddr().(*net.TCPAddr).IP) // Most clients do not wait for it.
			// The client closes first, so that no socket in TIME_WAIT stands in a later connection's way.
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}
	}()
	return listener
}

func (r *proxyRig) grow(size int) {
	added := newApps(len(r.apps), size)
	if len(r.apps) == 0 {
		for i := range min(probedApps, size) {
			added[i].pods = probedPods(added[i], 0)
		}
	}
	r.createApps(added)
	r.apps = append(r.apps, added...)
}

// probedPods returns an app's pods at the nth set of addresses. Every other set has one fewer, as in a rollout.
func probedPods(a app, n int) []pod {
	var pods []pod
	for k := range backendsPer - n%2 {
		pods = append(pods, pod{fmt.Sprint(a.name, "-", n, "-", k), "node-1", lab.DefaultSubnet, probedBackend(n%40*backendsPer + k)})
	}
	return pods
}

// measure runs one proxy from a node with no rules, and prints its figures.
func (r *proxyRig) measure(name string, start func() *lab.Process) (f proxyFigures) {
	must(r.node.NFT("flush", "ruleset"))
	if r.node.KubeProxy != nil {
		for _, table := range []string{"nat", "filter"} {
			must(r.node.Run("iptables", "--table", table, "--flush"))
			must(r.node.Run("iptables", "--table", table, "--delete-chain"))
		}
	}
	quiesce(r.Lab, 300*time.Millisecond)
	began := time.Now()
	p := start()
	var helperMiB float64
	stopWatching := repeat(20*time.Millisecond, func() { helperMiB = max(helperMiB, largestChildMiB(p)) })
	r.awaitLive(p, r.apps[0])
	f.startTime = time.Since(began)
	f.startCPU = settledCPU(p)
	stopWatching()

	before := f.startCPU
	for range proxyChanges {
		r.changes++
		r.apps[0].pods = probedPods(r.apps[0], r.changes)
		began = time.Now()
		r.updateSlice(r.apps[0].slice())
		r.awaitLive(p, r.apps[0])
		f.live = append(f.live, time.Since(began))
		f.changeCPU = (settledCPU(p) - before) / proxyChanges
	}
	f.rate, f.connectionCost = r.connectionRate()
	f.peakMiB = peakMiB(p)
	check(p.Kill())

	figure(name+": start", "%s of CPU, live after %s", short(f.startCPU), short(f.startTime))
	figure(name+": one change", "%s of CPU, live after %v", short(f.changeCPU), f.live)
	figure(name+": peak memory", "%.0f MiB, and %.0f MiB in a program that it runs", f.peakMiB, helperMiB)
	figure(name+": new connections", "%.0f a second, each %.2f times as long as with no proxy", f.rate, f.connectionCost)
	return f
}

// measureRestart starts ovnlb's proxy over its own table. A rule that names no VPC makes it read that.
func (r *proxyRig) measureRestart() {
	const rule = `{apiVersion: kubeovn.io/v1, kind: SwitchLBRule, metadata: {name: restart},
		spec: {vip: 192.0.2.1, selector: ["app:none"], ports: [{port: 80}]}}`
	check(r.Apply(rule))
	p := must(r.node.StartProxy(lab.ProgramOptions{}))
	check(p.WaitReady())
	figure("ovnlb: restart, with a rule", "%s of CPU, %.0f MiB", short(settledCPU(p.Process)), peakMiB(p.Process))
	check(p.Kill())
	check(r.Delete(rule))
}

// awaitLive waits until the node's own connection to an app reaches one of its present pods.
func (r *proxyRig) awaitLive(p *lab.Process, a app) {
	every(2*time.Millisecond, "a connection to "+a.name, func() (live bool) {
		checkRunning(p)
		check(r.node.Do(func() error {
			conn, err := net.DialTimeout("tcp4", a.key(), 20*time.Millisecond)
			if err != nil {
				return nil
			}
			var backend string
			_, _ = fmt.Fscan(conn, &backend) // Without an answer it stays empty.
			for _, pod := range a.pods {
				live = live || pod.ip.String() == backend
			}
			return conn.Close()
		}))
		return live
	})
}

// connectionRate returns the node's connections a second, and how many times as long one takes as on a host with no rules.
// The machine's speed drifts by more than the proxies differ, so short rounds alternate between the two hosts.
func (r *proxyRig) connectionRate() (rate, cost float64) {
	var vips []string
	for _, a := range r.apps[:min(probedApps, len(r.apps))] {
		vips = append(vips, a.key())
	}
	var rates, costs []float64
	for range rateRounds {
		balanced, direct := timeConnections(r.node.Host, vips), timeConnections(r.Remote, []string{"127.0.0.1:8080"})
		rates, costs = append(rates, rateConnections/balanced.Seconds()), append(costs, ratio(balanced, direct))
	}
	slices.Sort(rates)
	slices.Sort(costs)
	return rates[rateRounds/2], costs[rateRounds/2]
}

// timeConnections opens and resets connections one after another.
func timeConnections(from *lab.Host, addresses []string) (took time.Duration) {
	check(from.Do(func() error {
		check(netlink.ConntrackTableFlush(netlink.ConntrackTable))
		began := time.Now()
		for made := range rateConnections {
			conn, err := net.DialTimeout("tcp4", addresses[made%len(addresses)], 5*time.Second)
			if err != nil {
				return err
			}
			check(conn.(*net.TCPConn).SetLinger(0))
			check(conn.Close())
		}
		took = time.Since(began)
		return nil
	}))
	return took
}

// settledCPU waits until a program has been idle for longer than kube-proxy's least time between syncs.
// It returns what the program has used, with the programs that it has run.
func settledCPU(p *lab.Process) time.Duration {
	const window = 1200 * time.Millisecond
	last := -time.Hour
	every(window, p.Name+" to go idle", func() bool {
		used := cpuTime(p) + childrenCPU(p) - last
		last += used
		return used < window/50 && len(childrenOf(p)) == 0
	})
	return last
}

// childrenCPU is the time of the children that a program has waited for.
func childrenCPU(p *lab.Process) time.Duration {
	const tick, userField, systemField = 10 * time.Millisecond, 13, 14
	_, stat, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID())))), ") ")
	fields := strings.Fields(stat)
	return tick * time.Duration(must(strconv.Atoi(fields[userField]))+must(strconv.Atoi(fields[systemField])))
}

func childrenOf(p *lab.Process) (pids []string) {
	for _, path := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", p.PID()))) {
		data, _ := os.ReadFile(path) // A thread may have ended.
		pids = append(pids, strings.Fields(string(data))...)
	}
	return pids
}

func largestChildMiB(p *lab.Process) (largest float64) {
	for _, pid := range childrenOf(p) {
		status, _ := os.ReadFile("/proc/" + pid + "/status") // The child may have ended.
		command, _ := os.ReadFile("/proc/" + pid + "/comm")
		// Until it has started its own program, a child shares its parent's memory.
		if _, rest, found := strings.Cut(string(status), "VmHWM:"); found && !strings.HasPrefix(string(command), "kube-proxy") {
			largest = max(largest, must(strconv.ParseFloat(strings.Fields(rest)[0], 64))/1024)
		}
	}
	return largest
}
