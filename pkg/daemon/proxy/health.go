package proxy

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/host"
)

const (
	// unhealthyAfter is how long writes may fail before a cloud's load balancer is told. It is kube-proxy's default.
	unhealthyAfter = time.Minute
	// bindInterval is the time between tries for a port that another program has, as kube-proxy does until it stops.
	bindInterval = 250 * time.Millisecond
)

// healthServer answers cloud load balancers as kube-proxy does: for the node, and on each healthCheckNodePort.
// It listens only once the table has been written.
type healthServer struct {
	// nodeAddress is empty if the node's own port is turned off.
	nodeAddress string
	wake        chan struct{}

	mu     sync.Mutex
	health host.Health
	ports  map[string]host.HealthPort
	// updated is the time of the last sync. failingSince is zero unless the syncs since then have failed.
	updated, failingSince time.Time
}

func newHealthServer(nodeAddress string) *healthServer {
	return &healthServer{nodeAddress: nodeAddress, wake: make(chan struct{}, 1)}
}

func (h *healthServer) set(health host.Health) {
	ports := map[string]host.HealthPort{}
	for _, port := range health.Ports {
		ports[":"+strconv.Itoa(int(port.Port))] = port
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.health, h.ports = health, ports
	signal(h.wake)
}

func (h *healthServer) synced(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case err == nil:
		h.updated, h.failingSince = time.Now(), time.Time{}
	case h.failingSince.IsZero():
		h.failingSince = time.Now()
	}
}

// run keeps a server on each wanted address, until ctx ends.
func (h *healthServer) run(ctx context.Context) {
	// An address that could not be bound has nil.
	servers := map[string]*http.Server{}
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			reconcileServers(servers, nil)
			return
		case <-h.wake:
		case <-retry:
		}
		retry = nil
		if bound := reconcileServers(servers, h.handlers()); !bound {
			retry = time.After(bindInterval)
		}
	}
}

func (h *healthServer) handlers() map[string]http.Handler {
	h.mu.Lock()
	defer h.mu.Unlock()
	handlers := map[string]http.Handler{}
	for address := range h.ports {
		handlers[address] = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h.serveService(w, r, address) })
	}
	if h.nodeAddress != "" {
		mux := http.NewServeMux()
		mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { h.serveNode(w, true) })
		mux.HandleFunc("/livez", func(w http.ResponseWriter, _ *http.Request) { h.serveNode(w, false) })
		handlers[h.nodeAddress] = mux
	}
	return handlers
}

// reconcileServers starts and stops servers, and reports whether every wanted address is bound.
func reconcileServers(servers map[string]*http.Server, wanted map[string]http.Handler) (bound bool) {
	for address, server := range servers {
		if wanted[address] != nil {
			continue
		}
		if server != nil {
			_ = server.Close() // Nobody waits for its answers any more.
		}
		delete(servers, address)
	}
	bound = true
	for address, handler := range wanted {
		server, tried := servers[address]
		if server != nil {
			continue
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			if !tried {
				klog.ErrorS(err, "Cannot answer health checks on a port; retrying")
			}
			servers[address], bound = nil, false
			continue
		}
		server = &http.Server{Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
		servers[address] = server
		go server.Serve(listener) //nolint:errcheck // It ends when it is closed.
	}
	return bound
}

func (h *healthServer) isHealthy() bool {
	return h.failingSince.IsZero() || time.Since(h.failingSince) < unhealthyAfter
}

// serveNode answers /livez, or with withNode /healthz, which also fails for a Node that is about to go.
func (h *healthServer) serveNode(w http.ResponseWriter, withNode bool) {
	var body struct {
		LastUpdated  time.Time `json:"lastUpdated"`
		CurrentTime  time.Time `json:"currentTime"`
		NodeEligible *bool     `json:"nodeEligible,omitempty"`
		Healthy      bool      `json:"healthy"`
	}
	h.mu.Lock()
	body.LastUpdated, body.CurrentTime, body.Healthy = h.updated, time.Now(), h.isHealthy()
	eligible := !withNode || !h.health.Leaving
	h.mu.Unlock()
	if withNode {
		body.NodeEligible = &eligible
	}
	if body.Healthy {
		body.LastUpdated = body.CurrentTime
	}
	writeHeader(w, body.Healthy && eligible)
	_ = json.NewEncoder(w).Encode(body) // The client may have gone.
}

// serveService answers any path on a Service's port.
func (h *healthServer) serveService(w http.ResponseWriter, r *http.Request, address string) {
	var body struct {
		Service struct {
			Namespace string `json:"namespace"`
			Name      string `json:"name"`
		} `json:"service"`
		LocalEndpoints      int  `json:"localEndpoints"`
		ServiceProxyHealthy bool `json:"serviceProxyHealthy"`
	}
	h.mu.Lock()
	port, addresses := h.ports[address], h.health.Addresses
	body.ServiceProxyHealthy = h.isHealthy()
	h.mu.Unlock()
	asked := addrOf(r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr).IP)
	if !lb.Contains(addresses, asked) {
		http.Error(w, "this address has no node ports", http.StatusServiceUnavailable)
		return
	}
	body.Service.Namespace, body.Service.Name, body.LocalEndpoints = port.Service.Namespace, port.Service.Name, port.IPv6
	if asked.Is4() {
		body.LocalEndpoints = port.IPv4
	}
	w.Header().Set("X-Load-Balancing-Endpoint-Weight", strconv.Itoa(body.LocalEndpoints))
	writeHeader(w, body.LocalEndpoints > 0 && body.ServiceProxyHealthy)
	_ = json.NewEncoder(w).Encode(body) // The client may have gone.
}

func writeHeader(w http.ResponseWriter, healthy bool) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if !healthy {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}
