package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/ovnlb/ovnlb/test/lab"
)

// patience bounds every wait.
const patience = 30 * time.Minute

// peakMiB is the most that a process has had resident, its program's pages included.
func peakMiB(p *lab.Process) float64 {
	status := string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))))
	_, rest, _ := strings.Cut(status, "VmHWM:")
	return must(strconv.ParseFloat(strings.Fields(rest)[0], 64)) / 1024
}

// cpuTime sums the scheduler's count over threads, which is finer than /proc/PID/stat's.
func cpuTime(processes ...*lab.Process) time.Duration {
	var total time.Duration
	for _, p := range processes {
		for _, path := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.PID()))) {
			if data, err := os.ReadFile(path); err == nil { // A thread may have ended.
				total += time.Duration(must(strconv.ParseInt(strings.Fields(string(data))[0], 10, 64)))
			}
		}
	}
	return total
}

// every calls done at an interval until it returns true.
func every(interval time.Duration, what string, done func() bool) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for deadline := time.Now().Add(patience); !done(); <-ticker.C {
		if time.Now().After(deadline) {
			check(errors.New("gave up waiting for " + what))
		}
	}
}

// quiesce waits until OVN and the API server have finished with what came before.
func quiesce(l *lab.Lab, window time.Duration) {
	watched := []*lab.Process{l.Northd, l.NB[0], l.SB, l.APIServer}
	last := -time.Hour
	every(window, "the lab to go quiet", func() bool {
		used := cpuTime(watched...) - last
		last += used
		return used < window/5
	})
}

// scrape returns a program's metrics by name and labels, or nothing while it does not listen.
func scrape(p *lab.Program) map[string]float64 {
	if !p.Running() {
		check(errors.New(p.Name + " has exited: " + p.Tail(10)))
	}
	_, body, err := p.Get("/metrics")
	if err != nil {
		return nil
	}
	values := map[string]float64{}
	for line := range strings.Lines(body) {
		if name, value, found := strings.Cut(strings.TrimSpace(line), " "); found && strings.HasPrefix(name, "ovnlb_") {
			values[name] = must(strconv.ParseFloat(value, 64))
		}
	}
	return values
}

const (
	committed = `ovnlb_transactions_total{result="committed"}`
	syncs     = "ovnlb_sync_duration_seconds_count"
)

// awaitDrained waits until the controller has done more than after syncs and has none left to do.
func awaitDrained(p *lab.Program, after float64) {
	every(25*time.Millisecond, "the queue to drain", func() bool {
		m := scrape(p)
		return m[syncs] > after && m["ovnlb_queue_depth"] == 0
	})
}

// saveProfile fetches one of the controller's pprof profiles, if they were asked for.
func (s *settings) saveProfile(p *lab.Program, query, name string) {
	if s.profiles == "" {
		return
	}
	every(5*time.Millisecond, "a profile", func() bool {
		_, body, err := p.Get("/debug/pprof/" + query)
		return err == nil && os.WriteFile(filepath.Join(s.profiles, name+".pprof"), []byte(body), 0o644) == nil
	})
}
