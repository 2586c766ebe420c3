package soak_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ovnlb/ovnlb/test/lab"
)

// pace is the time between the starts of two faults. Most last longer, so they overlap.
const pace = 700 * time.Millisecond

// lane is a set of programs that suffers one fault at a time. That keeps a Raft quorum.
type lane int

const (
	controllers lane = iota
	daemons
	proxies
	databases
	switches
	apiServer
	backends
	lanes
)

type kind struct {
	name   string
	lane   lane
	weight int
	// longest bounds how long the victim stays dead or paused.
	longest time.Duration
	strike  func(*cluster, fault) error
}

// fault is a kind with its random choices made.
type fault struct {
	*kind
	// victim is a replica, a member or a node: there are three of each.
	victim int
	length time.Duration
}

// history is when each fault struck, for setting beside the times of failed requests.
type history struct {
	mu    sync.Mutex
	lines []string
}

func (h *history) add(line string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lines = append(h.lines, time.Now().Format(clock)+" "+line)
}

func (h *history) lastRound() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return strings.Join(h.lines[max(0, len(h.lines)-faultsPerRound):], "\n")
}

// victim finds the process that a fault is for.
type victim func(*cluster, fault) (*lab.Process, error)

func kinds() []*kind {
	replica := func(c *cluster, f fault) (*lab.Process, error) { return c.controllers[f.victim].Process, nil }
	daemon := func(c *cluster, f fault) (*lab.Process, error) { return c.Nodes[f.victim].Daemon.Process, nil }
	proxy := func(c *cluster, f fault) (*lab.Process, error) { return c.Nodes[f.victim].Proxy.Process, nil }
	member := func(c *cluster, f fault) (*lab.Process, error) { return c.NB[f.victim], nil }
	southbound := func(c *cluster, _ fault) (*lab.Process, error) { return c.SB, nil }
	localDB := func(c *cluster, f fault) (*lab.Process, error) { return c.Nodes[f.victim].OVSDB, nil }
	vswitchd := func(c *cluster, f fault) (*lab.Process, error) { return c.Nodes[f.victim].VSwitchd, nil }
	api := func(c *cluster, _ fault) (*lab.Process, error) { return c.APIServer, nil }
	const brief, pastTimeouts = 500 * time.Millisecond, 4 * time.Second
	return []*kind{
		{"kill the leading controller", controllers, 8, brief, kill(leadingController)},
		{"stop the leading controller", controllers, 8, brief, terminate(leadingController)},
		{"pause the leading controller", controllers, 8, pastTimeouts, pause(leadingController)},
		{"kill any controller", controllers, 6, brief, kill(replica)},
		{"kill a daemon", daemons, 18, brief, kill(daemon)},
		{"pause a daemon", daemons, 10, 2 * time.Second, pause(daemon)},
		{"kill a proxy", proxies, 6, brief, kill(proxy)},
		{"pause a proxy", proxies, 4, 2 * time.Second, pause(proxy)},
		{"change a proxy's table", proxies, 4, brief, (*cluster).tamper},
		{"kill the northbound leader", databases, 5, time.Second, kill(leadingMember)},
		{"pause the northbound leader", databases, 5, pastTimeouts, pause(leadingMember)},
		{"move the northbound leadership", databases, 7, brief, func(c *cluster, _ fault) error { return c.TransferNBLeadership() }},
		{"kill any northbound member", databases, 7, brief, kill(member)},
		{"kill the southbound database", databases, 2, brief, kill(southbound)},
		{"kill ovs-vswitchd", switches, 3, brief, killSwitch(kill(vswitchd))},
		// The userspace datapath stops with the process. Clients must ride this out.
		{"pause ovs-vswitchd", switches, 4, brief, pause(vswitchd)},
		// ovs-vswitchd does nothing until it has its database back, which stops that datapath for 1 s or 3 s.
		{"kill a node's ovsdb-server", switches, 3, brief, killSwitch(kill(localDB))},
		{"kill the API server", apiServer, 1, brief, kill(api)},
		{"pause the API server", apiServer, 5, pastTimeouts, pause(api)},
		{"fail or mend a checked backend", backends, 6, brief, (*cluster).flipBackend},
	}
}

// planFaults starts with one of each kind, so that a short run has them all.
func planFaults(random *rand.Rand, count int) []fault {
	chosen := kinds()
	var weighted []*kind
	for _, k := range chosen {
		weighted = append(weighted, slices.Repeat([]*kind{k}, k.weight)...)
	}
	random.Shuffle(len(chosen), func(i, j int) { chosen[i], chosen[j] = chosen[j], chosen[i] })
	for len(chosen) < count {
		chosen = append(chosen, weighted[random.IntN(len(weighted))])
	}
	faults := make([]fault, count)
	for i := range faults {
		faults[i] = fault{chosen[i], random.IntN(replicas), time.Duration(random.Int64N(int64(chosen[i].longest)))}
	}
	return faults
}

func summarize(faults []fault) string {
	counts := map[string]int{}
	for _, f := range faults {
		counts[f.name]++
	}
	var lines []string
	for _, k := range kinds() {
		lines = append(lines, fmt.Sprintf("%5d  %s", counts[k.name], k.name))
	}
	return strings.Join(lines, "\n")
}

// inject starts each fault at its time, or as soon after as its lane is free.
func (c *cluster) inject(faults []fault) error {
	began, errs := time.Now(), make([]error, lanes)
	var group sync.WaitGroup
	for own := range lanes {
		group.Go(func() {
			for i, f := range faults {
				if f.lane != own {
					continue
				}
				time.Sleep(time.Until(began.Add(time.Duration(i) * pace)))
				if err := f.strike(c, f); err != nil {
					errs[own] = fmt.Errorf("fault %d of its round, %s: %w", i, f.name, err)
					return
				}
			}
		})
	}
	group.Wait()
	return errors.Join(errs...)
}

func kill(find victim) func(*cluster, fault) error {
	return interrupt(find, (*lab.Process).Kill, (*lab.Process).Start)
}

func terminate(find victim) func(*cluster, fault) error {
	return interrupt(find, (*lab.Process).Stop, (*lab.Process).Start)
}

func pause(find victim) func(*cluster, fault) error {
	return interrupt(find, (*lab.Process).Pause, (*lab.Process).Resume)
}

func interrupt(find victim, do, undo func(*lab.Process) error) func(*cluster, fault) error {
	return func(c *cluster, f fault) error {
		p, err := find(c, f)
		if err != nil {
			return err
		}
		if !p.Running() {
			return fmt.Errorf("%s exited by itself:\n%s", p.Name, p.Tail(40))
		}
		if err := do(p); err != nil {
			return err
		}
		c.history.add(fmt.Sprintf("%s: %s, for %s", f.name, p.Name, f.length.Round(time.Millisecond)))
		time.Sleep(f.length)
		return undo(p)
	}
}

// tamper makes a harmless change, for which the proxy writes its whole table anew under traffic.
func (c *cluster) tamper(f fault) error {
	c.history.add(f.name + ": " + c.Nodes[f.victim].Name)
	_, err := c.Nodes[f.victim].NFT("add", "chain", "inet", "ovnlb", "foreign")
	return err
}

// killSwitch excuses the node's connections, until the first moment that all its routes work again.
func killSwitch(strike func(*cluster, fault) error) func(*cluster, fault) error {
	return func(c *cluster, f fault) error {
		node := c.Nodes[f.victim]
		defer c.traffic.excuse(node)()
		if err := strike(c, f); err != nil {
			return err
		}
		return awaitRoutes(slices.DeleteFunc(slices.Clone(c.traffic.routes), func(r route) bool { return !slices.Contains(r.nodes, node) }))
	}
}

// leadingController waits for a leader, so that a successor is struck in its first moments.
func leadingController(c *cluster, _ fault) (*lab.Process, error) {
	leader, err := lab.AwaitLeader(patience, c.controllers...)
	if err != nil {
		return nil, err
	}
	return leader.Process, nil
}

func leadingMember(c *cluster, _ fault) (*lab.Process, error) {
	leader, err := c.NBLeader()
	return c.NB[leader], err
}
