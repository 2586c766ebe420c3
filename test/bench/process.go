package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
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

// quiesce waits until OVN and the API server have finished with what came before, and so have any others.
func quiesce(l *lab.Lab, window time.Duration, others ...*lab.Process) {
	watched := append([]*lab.Process{l.Northd, l.NB[0], l.SB, l.APIServer}, others...)
	last := -time.Hour
	every(window, "the lab to go quiet", func() bool {
		used := cpuTime(watched...) - last
		last += used
		// On a busy machine a program can have work to do, and get no time for it.
		return used < window/5 && !slices.ContainsFunc(watched, isRunnable)
	})
}

// scrape returns a program's metrics by name and labels, or nothing while it does not listen.
func scrape(p *lab.Program) map[string]float64 {
	checkRunning(p.Process)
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
	refusals  = `ovnlb_problems{reason="LimitExceeded"}`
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

func checkRunning(p *lab.Process) {
	if !p.Running() {
		check(errors.New(p.Name + " has exited: " + p.Tail(10)))
	}
}

// isRunnable reports whether a program's main thread runs, or waits for a core.
func isRunnable(p *lab.Process) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID()))
	return err == nil && strings.Contains(string(stat), ") R ")
}

// metric fails if the program lacks it, since a zero would meet any bound.
func metric(p *lab.Program, name string) (value float64) {
	every(25*time.Millisecond, "the metrics", func() bool {
		var found bool
		all := scrape(p)
		value, found = all[name]
		if all != nil && !found {
			check(errors.New(p.Name + " has no metric " + name))
		}
		return found
	})
	return value
}

// isWritten reports whether the controller has nothing queued, and nothing that waits for its pacer.
func isWritten(p *lab.Program) bool {
	return metric(p, "ovnlb_queue_depth") == 0 && metric(p, "ovnlb_paced_owners") == 0
}

func awaitWritten(p *lab.Program) {
	every(100*time.Millisecond, "the paced writes", func() bool { return isWritten(p) })
}

// liveHeapMiB is what a program with --enable-pprof still holds after a garbage collection.
func liveHeapMiB(p *lab.Program) float64 {
	var body string
	// Pools keep their contents through one collection.
	for range 2 {
		var err error
		_, body, err = p.Get("/debug/pprof/heap?gc=1&debug=1")
		check(err)
	}
	_, rest, _ := strings.Cut(body, "# HeapAlloc = ")
	line, _, _ := strings.Cut(rest, "\n")
	return must(strconv.ParseFloat(line, 64)) / (1 << 20)
}

// repeat calls f at an interval, in the background. Stopping it waits for the last call, and passes on a failure.
func repeat(interval time.Duration, f func()) (stop func()) {
	var stopped atomic.Bool
	ended := make(chan error, 1)
	go func() {
		ended <- attempt(func() {
			every(interval, "the end of a repetition", func() bool {
				f()
				return stopped.Load()
			})
		})
	}()
	return func() {
		if !stopped.Swap(true) {
			check(<-ended)
		}
	}
}

// capMemory does what a container's limit would: once the program has had more resident, it is killed, and the shape fails.
func capMemory(p *lab.Process, mostMiB float64) (stop func()) {
	return repeat(50*time.Millisecond, func() {
		peak := peakMiB(p)
		if peak > mostMiB {
			check(errors.Join(fmt.Errorf("%s was killed at %.0f MiB, past its cap of %.0f MiB", p.Name, peak, mostMiB), p.Kill()))
		}
	})
}
