package resilience_test

import (
	"bytes"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
)

// message is one JSON-RPC message.
type message []byte

func (m message) has(texts ...string) bool {
	return !slices.ContainsFunc(texts, func(text string) bool { return !bytes.Contains(m, []byte(text)) })
}

// filter sees a message on its way, and may block. Returning false ends the connection in its place.
type filter func(message) bool

// relay stands between one controller and each northbound member.
type relay struct {
	flags             []string
	toServer, toOwner atomic.Pointer[filter]

	mu           sync.Mutex
	transactions []string
}

func newRelay() *relay {
	GinkgoHelper()
	r := &relay{}
	var endpoints []string
	for member := range strings.SplitSeq(l.NBSocket, ",") {
		listener := Must(net.Listen("tcp", "127.0.0.1:0"))
		DeferCleanup(listener.Close)
		endpoints = append(endpoints, "tcp:"+listener.Addr().String())
		go r.serve(listener, strings.TrimPrefix(member, "unix:"))
	}
	r.flags = []string{"--ovn-nb-addr=" + strings.Join(endpoints, ",")}
	return r
}

func (r *relay) serve(listener net.Listener, member string) {
	for {
		owner, err := listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("unix", member)
		if err != nil {
			_ = owner.Close()
			continue
		}
		go r.pass(owner, server, &r.toServer)
		go r.pass(server, owner, &r.toOwner)
	}
}

func (r *relay) pass(from, to net.Conn, current *atomic.Pointer[filter]) {
	defer to.Close()   //nolint:errcheck // The other direction may have closed it.
	defer from.Close() //nolint:errcheck // Likewise.
	for decoder := json.NewDecoder(from); ; {
		var m json.RawMessage
		if decoder.Decode(&m) != nil {
			return
		}
		if message(m).has(`"method":"transact"`) {
			r.mu.Lock()
			r.transactions = append(r.transactions, string(m))
			r.mu.Unlock()
		}
		if f := current.Load(); f != nil && !(*f)(message(m)) {
			return
		}
		if _, err := to.Write(m); err != nil {
			return
		}
	}
}

// written returns every transaction that the controller has sent.
func (r *relay) written() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.transactions)
}

func (r *relay) onRequest(f filter) { r.toServer.Store(&f) }
func (r *relay) onReply(f filter)   { r.toOwner.Store(&f) }

// gate holds up whoever waits at it, until it is opened or the spec ends.
type gate struct {
	waiting atomic.Int32
	opened  chan struct{}
	open    func()
}

func newGate() *gate {
	g := &gate{opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	DeferCleanup(g.open)
	return g
}

func (g *gate) wait() {
	g.waiting.Add(1)
	<-g.opened
}

func (g *gate) expectArrival() {
	GinkgoHelper()
	Eventually(g.waiting.Load).Should(BeNumerically(">", 0))
}

// relayAPI returns the flag that sends a controller's API requests past intercept, which says whether it has answered.
func relayAPI(intercept func(http.ResponseWriter, *http.Request) bool) []string {
	GinkgoHelper()
	config := Must(clientcmd.BuildConfigFromFlags("", Must(l.ServiceAccountKubeconfig("ovnlb-controller"))))
	proxy := httputil.NewSingleHostReverseProxy(Must(url.Parse(config.Host)))
	proxy.Transport, proxy.FlushInterval = Must(rest.TransportFor(config)), -1
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !intercept(w, r) {
			proxy.ServeHTTP(w, r)
		}
	}))
	DeferCleanup(server.Config.Close) // server.Close would wait for a request that a failed spec left at a gate.
	path := filepath.Join(GinkgoT().TempDir(), "kubeconfig")
	Expect(os.WriteFile(path, []byte(`{apiVersion: v1, kind: Config, current-context: relay,
		contexts: [{name: relay, context: {cluster: relay}}], clusters: [{name: relay, cluster: {server: "`+server.URL+`"}}]}`), 0o600)).To(Succeed())
	return []string{"--kubeconfig=" + path}
}
