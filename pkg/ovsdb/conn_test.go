package ovsdb

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	libovsdb "github.com/ovn-kubernetes/libovsdb/ovsdb"
)

const (
	leading   = `"name": "db", "connected": true, "leader": true`
	following = `"name": "db", "connected": true`
)

// peer is the server's end of a connection.
type peer struct {
	net.Conn
	decoder *json.Decoder
}

type received struct {
	ID, Result json.RawMessage
	Method     string
}

func (p peer) send(format string, args ...any) { _, _ = fmt.Fprintf(p, format, args...) }

// await skips to the next message with a method, which is "" for a reply.
func (p peer) await(method string) received {
	for {
		var m received
		if err := p.decoder.Decode(&m); err != nil || m.Method == method {
			return m
		}
	}
}

func (p peer) answer(method, result string) {
	p.send(`{"id": %s, "error": null, "result": %s}`, p.await(method).ID, result)
}

func (p peer) introduce(columns string) {
	p.answer("monitor_cond", `{"Database": {"`+someID+`": {"initial": {`+columns+`}}}}`)
}

// newClient has one server for each script. After its script, a server keeps the connection open and is silent.
func newClient(scripts ...func(peer)) *Client {
	c := &Client{Database: "db", Timeouts: DefaultTimeouts(), LeaderOnly: true}
	for i := range scripts {
		c.Endpoints = append(c.Endpoints, Endpoint{Unix, fmt.Sprint(i)})
	}
	c.Dial = func(_ context.Context, e Endpoint) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go func() {
			p := peer{theirs, json.NewDecoder(theirs)}
			scripts[slices.Index(c.Endpoints, e)](p)
			p.await("nothing")
		}()
		return ours, nil
	}
	return c
}

// withLeader runs a test, on a fake clock, against a leader that follows a script.
func withLeader(t *testing.T, script func(peer), test func(*testing.T, *Conn)) {
	synctest.Test(t, func(t *testing.T) {
		conn, err := newClient(func(p peer) { p.introduce(leading); script(p) }).Connect(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		test(t, conn)
	})
}

func says(err error, text string) bool { return err != nil && strings.Contains(err.Error(), text) }

var someOperation = libovsdb.Operation{Op: libovsdb.OperationDelete, Table: "table"}

func TestConnectSkipsUnusableServers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		as := func(columns string) func(peer) { return func(p peer) { p.introduce(columns) } }
		unusable := []func(peer){func(peer) {}, as(following), as(`"name": "db", "leader": true`), as(`"name": "other"`)}
		_, err := newClient(unusable...).Connect(t.Context())
		for _, reason := range []string{"no answer", "not the leader", "cut off", "no db database"} {
			if !says(err, reason) {
				t.Errorf("%v does not say %q", err, reason)
			}
		}
		conn, err := newClient(append(unusable, as(leading))...).Connect(t.Context())
		if err != nil || conn.Endpoint.Address != "4" {
			t.Fatalf("got %v, %v; want the last member", conn, err)
		}
		conn.Close()
	})
}

func TestWhatEndsAConnection(t *testing.T) {
	for reason, text := range map[string]string{
		"silent for 10s":         "",
		"not the leader":         `{"id": null, "method": "update2", "params": ["_Server", {"Database": {"` + someID + `": {"modify": {"leader": false}}}}]}`,
		"no db database":         `{"id": null, "method": "update2", "params": ["_Server", {"Database": {"` + someID + `": {"delete": null}}}]}`,
		"cancelled the monitor":  `{"id": null, "method": "monitor_canceled", "params": ["db"]}`,
		"malformed notification": `{"id": null, "method": "update2", "params": []}`,
		"malformed message":      `[1]`,
	} {
		withLeader(t, func(p peer) { time.Sleep(time.Second); p.send("%s", text) }, func(t *testing.T, conn *Conn) {
			<-conn.Context().Done()
			if cause := context.Cause(conn.Context()); !says(cause, reason) {
				t.Errorf("ended by %v; want %q", cause, reason)
			}
		})
	}
}

// lingering is a socket that stays usable after Close, as a real one does until Close gets to run.
type lingering struct{ net.Conn }

func (lingering) Close() error { return nil }

func TestNothingIsSentOnAConnectionThatHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var transactions atomic.Int32
		client := newClient(func(p peer) {
			p.introduce(leading)
			for p.await("transact").ID != nil {
				transactions.Add(1)
			}
		})
		var socket net.Conn
		dial := client.Dial
		client.Dial = func(ctx context.Context, e Endpoint) (_ net.Conn, err error) {
			socket, err = dial(ctx, e)
			return lingering{socket}, err
		}
		conn, err := client.Connect(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		for range 2 {
			if err := conn.Transact(t.Context(), someOperation); !says(err, "silent") {
				t.Errorf("got %v; want the cause of the connection's end", err)
			}
		}
		synctest.Wait()
		if sent := transactions.Load(); sent != 1 {
			t.Errorf("the server got %d transactions; want only the first", sent)
		}
		if err := socket.Close(); err != nil {
			t.Error(err)
		}
		conn.Close()
	})
}

func TestEchoesKeepAnIdleConnectionButNotAnUnansweredTransaction(t *testing.T) {
	withLeader(t, func(p peer) {
		p.send(`{"id": "probe", "method": "echo", "params": [1]}`)
		if reply := p.await(""); string(reply.ID) != `"probe"` || string(reply.Result) != "[1]" {
			t.Errorf("the echo's reply is %s, %s", reply.ID, reply.Result)
		}
		for m := p.await("echo"); m.ID != nil; m = p.await("echo") {
			p.send(`{"id": %s, "error": null, "result": []}`, m.ID)
		}
	}, func(t *testing.T, conn *Conn) {
		time.Sleep(10 * time.Minute)
		if err := conn.Transact(t.Context(), someOperation); !says(err, "no answer to transact in 1m0s") || conn.Context().Err() == nil {
			t.Errorf("got %v; want a timeout that ends the connection", err)
		}
	})
}

func TestOnlyARefusalLeavesTheConnection(t *testing.T) {
	const ends = -1
	for result, index := range map[string]int{
		`[{"error": "timed out"}, null]`:              0,
		`[{}, {}, {"error": "constraint violation"}]`: 2,
		`[{}, {}, {"error": "cluster error"}]`:        ends,
		`[{"error": "not allowed"}, null]`:            ends,
		`[{}]`:                                        ends,
	} {
		withLeader(t, func(p peer) { p.answer("transact", result) }, func(t *testing.T, conn *Conn) {
			err := conn.Transact(t.Context(), someOperation, someOperation)
			got := ends
			if refused, ok := errors.AsType[*RefusedError](err); ok {
				got = refused.Index
			}
			if ended := conn.Context().Err() != nil; err == nil || got != index || ended != (index == ends) {
				t.Errorf("%s gives %v at %d, and ended is %t", result, err, got, ended)
			}
		})
	}
}

func TestNotificationsAreHandledBeforeTheReplyThatFollowsThem(t *testing.T) {
	// The large one makes the reader start a new buffer, with the reply already in the old one.
	large := `"` + strings.Repeat("x", largeMessage) + `"`
	withLeader(t, func(p peer) {
		p.answer("monitor_cond", "1")
		p.send(`{"id":null,"method":"update2","params":["db",%s]}{"id":null,"method":"update2","params":["db", 2]}{"id":%s,"result":[{}]}`, large, p.await("transact").ID)
	}, func(t *testing.T, conn *Conn) {
		var seen []string
		err := conn.Monitor(t.Context(), Columns{"table": {"column"}}, func(update jsontext.Value) error {
			seen = append(seen, string(update))
			return nil
		})
		if err = errors.Join(err, conn.Transact(t.Context(), someOperation)); err != nil || !slices.Equal(seen, []string{"1", large, "2"}) {
			t.Errorf("saw %.9q, %v", seen, err)
		}
	})
}

func TestTheDumpTimeoutGrowsAndShrinks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		delays := make(chan time.Duration, 1)
		client := newClient(func(p peer) {
			p.introduce(leading)
			id := p.await("monitor_cond").ID
			time.AfterFunc(<-delays, func() { p.send(`{"id": %s, "result": {}}`, id) })
		})
		for i, step := range []struct {
			delay time.Duration
			loads bool
		}{{35 * time.Second, false}, {35 * time.Second, false}, {35 * time.Second, true}, {35 * time.Second, true}, {0, true}, {35 * time.Second, false}} {
			delays <- step.delay
			conn, err := client.Connect(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			if err = conn.Monitor(t.Context(), nil, func(jsontext.Value) error { return nil }); (err == nil) != step.loads {
				t.Errorf("dump %d, which takes %s, gives %v", i, step.delay, err)
			}
			conn.Close()
		}
	})
}
