// Package serve is the HTTP side of both programs: probes, metrics and pprof.
package serve

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/klog/v2"
)

// Program is a loop that can be probed.
type Program interface {
	// Alive fails only if a restart would help.
	Alive() error
	Ready() error
}

// Options say what to serve. With no Address, nothing is.
type Options struct {
	Address        string
	Metrics, Pprof bool
}

// Start listens, and serves until ctx ends.
func Start(ctx context.Context, options Options, program Program, metrics prometheus.Gatherer) error {
	if options.Address == "" {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", options.Address)
	if err != nil {
		return fmt.Errorf("--listen-address: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", probe(program.Alive))
	mux.Handle("GET /readyz", probe(program.Ready))
	if options.Metrics {
		mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{DisableCompression: true}))
	}
	if options.Pprof {
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			klog.ErrorS(err, "Stopped serving probes and metrics")
		}
	}()
	return nil
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	}
}

// Watchdog detects a loop that is stuck in a step. Every call to another system
// has a shorter timeout than Limit, so an outage elsewhere never trips it.
type Watchdog struct {
	Limit time.Duration
	began atomic.Pointer[time.Time]
}

// Busy marks the start of a step.
func (w *Watchdog) Busy() { w.began.Store(new(time.Now())) }

// Idle marks that the loop is waiting for work.
func (w *Watchdog) Idle() { w.began.Store(nil) }

// Check fails if the current step has passed the limit.
func (w *Watchdog) Check() error {
	if began := w.began.Load(); began != nil && time.Since(*began) > w.Limit {
		return fmt.Errorf("the sync loop has been stuck for %s", time.Since(*began).Round(time.Second))
	}
	return nil
}

// Peer is the state of a connection. It logs changes, not every retry.
type Peer struct {
	Name   string
	mu     sync.Mutex
	up     bool
	err    error
	logged time.Time
}

// Up records a connection.
func (p *Peer) Up(endpoint fmt.Stringer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.up, p.err, p.logged = true, nil, time.Time{}
	klog.InfoS("Connected", "peer", p.Name, "endpoint", endpoint)
}

// Down records why there is no connection.
func (p *Peer) Down(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Log the lost connection, the first failure to reconnect, which often says more, and then once a minute.
	if wasUp := p.up; wasUp || time.Since(p.logged) > time.Minute {
		klog.ErrorS(err, "No connection; retrying", "peer", p.Name)
		if !wasUp {
			p.logged = time.Now()
		}
	}
	p.up, p.err = false, err
}

// Check returns nil while there is a connection.
func (p *Peer) Check() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.up:
		return nil
	case p.err == nil:
		return fmt.Errorf("%s: not connected yet", p.Name)
	}
	return fmt.Errorf("%s: %w", p.Name, p.err)
}
