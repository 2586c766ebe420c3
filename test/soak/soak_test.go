// Package soak_test churns a cluster's objects while it kills and pauses every program that ovnlb
// needs or consists of. Clients must not notice, and the state must end as a fresh sync would leave it.
package soak_test

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ovnlb/ovnlb/test/lab"
)

var (
	faultCount = flag.Int("faults", 20, "how many faults to inject")
	seed       = flag.Uint64("seed", 1, "chooses the faults and the churn")
)

const (
	// The state is checked after each round. Rounds are short, since any new leader would repair a lost update unseen.
	faultsPerRound = 10
	replicas       = 3
	// patience bounds recovery. How fast that is, the resilience suite checks.
	patience    = 2 * time.Minute
	preferLocal = "--enable-ovn-lb-prefer-local"
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

// cluster is the lab, and ovnlb running in it.
type cluster struct {
	*lab.Lab
	underlay    *lab.Subnet
	flags       []string
	controllers []*lab.Program
	// overlayPods and underlayPods have one pod on each node.
	overlayPods, underlayPods []*lab.Pod
	frail                     []frailBackend
	traffic                   *traffic
	history                   history
}

func TestSoak(t *testing.T) {
	if *faultCount < 1 {
		t.Fatal("-faults must be at least 1")
	}
	l, err := lab.Start(lab.Options{Raft: true})
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if t.Failed() {
			_ = l.DumpLogs(t.Output(), 12) // The test has failed already.
		}
		if err := l.Close(); err != nil {
			t.Error(err)
		}
	}()
	c := &cluster{Lab: l}
	if err := c.populate(); err != nil {
		t.Fatal(err)
	}
	t.Logf("seed %d, %d faults, controllers with %v", *seed, *faultCount, c.flags)

	began, stop := time.Now(), c.traffic.start()
	faults, churn := planFaults(rand.New(rand.NewPCG(*seed, 1)), *faultCount), newChurn(c, rand.New(rand.NewPCG(*seed, 2)))
	done := 0
	for round := range slices.Chunk(faults, faultsPerRound) {
		if err = c.play(t.Context(), round, churn); err != nil {
			break
		}
		quiet := time.Now()
		var lines int
		if lines, err = c.expectFreshRows(); err != nil {
			break
		}
		if err = c.expectFreshTable(c.Nodes[done/faultsPerRound%len(c.Nodes)]); err != nil || c.traffic.verdict() != nil {
			break
		}
		done += len(round)
		t.Logf("%d faults in %s: %d lines of state equal a fresh sync %s after the last; %s", done, time.Since(began).Round(time.Second),
			lines, time.Since(quiet).Round(100*time.Millisecond), c.traffic.tally())
	}
	stop()
	t.Logf("faults planned:\n%s", summarize(faults))
	t.Logf("%d changes to objects, and %d that the API server did not take", churn.made, churn.missed)
	t.Logf("%s; a switch was down for %s of %s", c.traffic.tally(), c.traffic.downtime().Round(time.Second), time.Since(began).Round(time.Second))
	if err := errors.Join(err, c.traffic.verdict()); err != nil {
		t.Fatalf("%v\nthe last faults:\n%s", err, c.history.lastRound())
	}
	if churn.made == 0 {
		t.Error("nothing was churned")
	}
	if err := c.expectFreshFlows(); err != nil {
		t.Error(err)
	}
}

// play injects faults under churn, and returns with every program running.
func (c *cluster) play(ctx context.Context, faults []fault, churn *churn) error {
	ctx, stop := context.WithCancel(ctx)
	var churning sync.WaitGroup
	var churnErr error
	churning.Go(func() { churnErr = churn.run(ctx) })
	err := c.inject(faults)
	stop()
	churning.Wait()
	return errors.Join(err, churnErr)
}

func (c *cluster) populate() (err error) {
	c.underlay, err = c.AddSubnet(lab.SubnetSpec{
		Name: "underlay", CIDR: "198.51.100.0/24,2001:db8:100::/64", Provider: "provider", U2O: true, EnableExternalLBAddress: true,
	})
	if err != nil {
		return err
	}
	var specs []lab.PodSpec
	for _, role := range []struct{ app, subnet string }{{"client", ""}, {"web", ""}, {"shop", c.underlay.Name}} {
		for _, n := range c.Nodes {
			specs = append(specs, lab.PodSpec{
				Name: role.app + "-" + n.Name, Node: n, Subnet: role.subnet, Labels: map[string]string{"app": role.app, "node": n.Name},
			})
		}
	}
	pods, err := c.AddPods(specs...)
	if err != nil {
		return err
	}
	c.overlayPods, c.underlayPods = pods[3:6], pods[6:]

	c.flags = []string{preferLocal, lab.ReplaceKubeProxy}
	for range replicas {
		controller, err := c.StartController(lab.ProgramOptions{Args: slices.Concat(c.flags, []string{
			"--leader-elect-lease-duration=2s", "--leader-elect-renew-deadline=1800ms", "--leader-elect-retry-period=300ms", "--ovsdb-inactivity-timeout=2",
		})})
		if err != nil {
			return err
		}
		c.controllers = append(c.controllers, controller)
	}
	if err := errors.Join(c.StartDaemons(lab.ProgramOptions{}), c.StartProxies(lab.ProgramOptions{Args: []string{preferLocal}})); err != nil {
		return err
	}
	if err := c.addFrailRule(); err != nil {
		return err
	}
	routes, err := c.addSteadyServices(pods[:3])
	if err != nil {
		return err
	}
	c.traffic = &traffic{routes: routes}
	if _, err := c.expectFreshRows(); err != nil {
		return err
	}
	if err := c.Sync(); err != nil {
		return err
	}
	return awaitRoutes(routes)
}
