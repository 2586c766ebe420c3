package ovsdb

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Timeouts bound every wait on a server.
type Timeouts struct {
	// Connect covers dialling, TLS and finding out whether the server is usable.
	Connect time.Duration
	// Inactivity is the longest silence.
	Inactivity time.Duration
	// Transaction is the longest wait for a reply.
	Transaction time.Duration
}

// DefaultTimeouts are Kube-OVN's.
func DefaultTimeouts() Timeouts {
	return Timeouts{Connect: 3 * time.Second, Inactivity: 10 * time.Second, Transaction: 60 * time.Second}
}

// Client connects to one database. It is for one goroutine at a time.
type Client struct {
	Database  string
	Endpoints []Endpoint
	// Discover, if set, is asked at each Connect for more endpoints, which are tried first.
	Discover func() []Endpoint
	Timeouts Timeouts
	// LeaderOnly refuses Raft followers, whose data may lag.
	LeaderOnly bool
	// TLSDir is read at each connection, so rotated files take effect.
	TLSDir string
	// TLS replaces TLSDir, if set.
	TLS *tls.Config
	// Dial replaces the network, if set.
	Dial func(context.Context, Endpoint) (net.Conn, error)

	// last is the endpoint of the latest connection.
	last      Endpoint
	slowDumps atomic.Int32
}

// Connect tries each endpoint once. The connection ends with ctx, or when its server stops being usable.
func (c *Client) Connect(ctx context.Context) (*Conn, error) {
	var errs []error
	for _, endpoint := range c.candidates() {
		conn, err := c.connect(ctx, endpoint)
		if err == nil {
			c.last = endpoint
			return conn, nil
		}
		errs = append(errs, fmt.Errorf("%s: %w", endpoint, err))
	}
	return nil, errors.Join(errs...)
}

// candidates returns the discovered endpoints, and then the others, starting after the one used last.
// That one always comes at the end, since its server has just failed and may take long to fail again.
func (c *Client) candidates() []Endpoint {
	var discovered, ordered []Endpoint
	if c.Discover != nil {
		discovered = c.Discover()
	}
	next := slices.Index(c.Endpoints, c.last) + 1
	all := slices.Concat(discovered, c.Endpoints[next:], c.Endpoints[:next])
	for _, endpoint := range all {
		if endpoint != c.last && !slices.Contains(ordered, endpoint) {
			ordered = append(ordered, endpoint)
		}
	}
	if slices.Contains(all, c.last) {
		ordered = append(ordered, c.last)
	}
	return ordered
}

// Follow runs session on one connection after another, with backoff, until ctx ends.
// It calls failed with the reason that each connection ended or could not be made.
func (c *Client) Follow(ctx context.Context, session func(*Conn) error, failed func(error)) {
	const (
		shortest, longest = 20 * time.Millisecond, 500 * time.Millisecond
		// Each connection to a read-only server loads the whole database for nothing.
		longestIfReadOnly = 10 * time.Second
	)
	for delay := shortest; ; delay *= 2 {
		began := time.Now()
		conn, err := c.Connect(ctx)
		connected := err == nil
		if connected {
			err = fmt.Errorf("%s: %w", conn.Endpoint, session(conn))
			conn.Close()
		}
		switch {
		case errors.Is(err, errReadOnly):
			delay = min(delay, longestIfReadOnly)
		case connected && time.Since(began) > time.Second:
			delay = shortest
		default:
			delay = min(delay, longest)
		}
		if ctx.Err() != nil {
			return
		}
		failed(err)
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait.Jitter(delay, 0.2)):
		}
	}
}

func (c *Client) connect(ctx context.Context, endpoint Endpoint) (*Conn, error) {
	socket, err := c.dial(ctx, endpoint)
	if err != nil {
		return nil, err
	}
	conn := newConn(ctx, c, endpoint, socket)
	status := serverStatus{client: c, databases: map[UUID]*databaseRow{}}
	columns := Columns{"Database": {"name", "connected", "leader"}}
	if err := conn.monitor(ctx, c.Timeouts.Connect, "_Server", columns, nil, status.apply); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (c *Client) dial(ctx context.Context, endpoint Endpoint) (socket net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeouts.Connect)
	defer cancel()
	var config *tls.Config
	if endpoint.Scheme == SSL && c.TLS != nil {
		config = c.TLS
	} else if endpoint.Scheme == SSL {
		if config, err = LoadTLS(c.TLSDir); err != nil {
			return nil, err
		}
	}
	switch {
	case c.Dial != nil:
		socket, err = c.Dial(ctx, endpoint)
	case endpoint.Scheme == Unix:
		socket, err = new(net.Dialer).DialContext(ctx, "unix", endpoint.Address)
	default:
		socket, err = new(net.Dialer).DialContext(ctx, "tcp", endpoint.Address)
	}
	if err != nil || config == nil {
		return socket, err
	}
	secure := tls.Client(socket, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = socket.Close() // A handshake that timed out has closed it already.
		return nil, err
	}
	return secure, nil
}

type databaseRow struct {
	Name      *string `json:"name"`
	Connected *bool   `json:"connected"`
	Leader    *bool   `json:"leader"`
}

// serverStatus follows the _Server database, in which a server reports its Raft
// state. A standalone server is both connected and leader.
type serverStatus struct {
	client    *Client
	databases map[UUID]*databaseRow
}

func (s *serverStatus) apply(data jsontext.Value) error {
	update, err := Decode[map[string]Table[databaseRow]](data)
	if err != nil {
		return err
	}
	for id, u := range update["Database"] {
		if u.Row() == nil {
			delete(s.databases, id)
			continue
		}
		if s.databases[id] == nil {
			s.databases[id] = &databaseRow{new(""), new(false), new(false)}
		}
		row := s.databases[id]
		Assign(row.Name, u.Row().Name)
		Assign(row.Connected, u.Row().Connected)
		Assign(row.Leader, u.Row().Leader)
	}
	for _, row := range s.databases {
		switch {
		case *row.Name != s.client.Database:
			continue
		case !*row.Connected:
			return errors.New("this member is cut off from its cluster")
		case !*row.Leader && s.client.LeaderOnly:
			return errors.New("this member is not the leader")
		}
		return nil
	}
	return fmt.Errorf("this server has no %s database", s.client.Database)
}

// Assign stores a column's value in to, if the column was sent.
func Assign[T any](to, sent *T) {
	if sent != nil {
		*to = *sent
	}
}
