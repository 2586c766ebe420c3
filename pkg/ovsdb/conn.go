package ovsdb

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// largeMessage is the size past which the read buffer is not kept for reuse.
const largeMessage = 1 << 20

// Conn is one connection. Any failure ends it for good: after a timeout it is
// unknown what the server has committed, and only a new dump shows that.
type Conn struct {
	Endpoint Endpoint
	database string
	client   *Client
	socket   net.Conn
	ctx      context.Context
	cancel   context.CancelCauseFunc
	readDone chan struct{}

	// received is set by any incoming byte, handling while a Handler runs, and dumping during a monitor's first dump.
	received, handling, dumping atomic.Bool

	writeMu  sync.Mutex
	mu       sync.Mutex
	lastID   uint64
	calls    map[uint64]*call
	monitors map[string]Handler
	locks    map[string]func(held bool)
}

// Handler applies a dump or a notification. The bytes are valid only during the call.
type Handler func(update jsontext.Value) error

type call struct {
	handle Handler
	done   chan error
}

type request struct {
	ID     uint64 `json:"id"`
	Method string `json:"method"`
	Params []any  `json:"params"`
}

func newConn(ctx context.Context, client *Client, endpoint Endpoint, socket net.Conn) *Conn {
	c := &Conn{
		Endpoint: endpoint, database: client.Database, client: client, socket: socket,
		readDone: make(chan struct{}), calls: map[uint64]*call{}, monitors: map[string]Handler{}, locks: map[string]func(bool){},
	}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	go func() {
		defer close(c.readDone)
		c.cancel(c.read())
	}()
	go c.watch()
	return c
}

// Context ends with the connection, and its cause says why.
func (c *Conn) Context() context.Context { return c.ctx }

// Close ends the connection. No handler runs after it returns.
func (c *Conn) Close() {
	c.cancel(net.ErrClosed)
	<-c.readDone
}

// watch is the inactivity probe: it sends an echo on a silent connection, and ends one that stays
// silent. It counts ticks, not time, so a pause of this process is not mistaken for silence.
func (c *Conn) watch() {
	const ticks = 4
	ticker := time.NewTicker(c.client.Timeouts.Inactivity / ticks)
	defer ticker.Stop()
	defer c.socket.Close() //nolint:errcheck // It only wakes the reader and the writers.
	for silent := 0; ; {
		select {
		case <-c.ctx.Done():
			return
		case <-ticker.C:
		}
		if silent++; c.received.Swap(false) || c.handling.Load() {
			silent = 0
		}
		limit := ticks
		if c.dumping.Load() {
			// A server answers nothing while it builds a dump. Doubling the limit after each
			// timeout lets a large database load in the end.
			limit <<= min(c.client.slowDumps.Load(), 6)
		}
		switch {
		case silent >= limit:
			if c.dumping.Load() {
				c.client.slowDumps.Add(1)
			}
			c.cancel(fmt.Errorf("silent for %s", c.client.Timeouts.Inactivity/ticks*time.Duration(silent)))
		case silent == 1:
			go c.write(request{Method: "echo"})
		}
	}
}

type activityReader struct {
	io.Reader
	received *atomic.Bool
}

func (r activityReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.received.Store(true)
	return n, err
}

// span is where a value lies in its message, which saves copying a dump.
type span struct{ start, end int64 }

func (s *span) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	value, err := d.ReadValue()
	s.start, s.end = d.InputOffset()-int64(len(value)), d.InputOffset()
	return err
}

func (s span) in(message jsontext.Value) jsontext.Value { return message[s.start:s.end] }

// Decode reads what a Handler is given.
func Decode[T any](data jsontext.Value) (T, error) {
	var out T
	// The server never repeats a name, and checking is costly in a large table.
	err := json.Unmarshal(data, &out, jsontext.AllowDuplicateNames(true))
	return out, err
}

func (c *Conn) read() error {
	var stream io.Reader = activityReader{c.socket, &c.received}
	decoder := jsontext.NewDecoder(stream, jsontext.AllowDuplicateNames(true))
	for c.ctx.Err() == nil {
		raw, err := decoder.ReadValue()
		if errors.Is(err, io.EOF) {
			return errors.New("closed by the server")
		}
		if err != nil {
			return err
		}
		c.handling.Store(true)
		err = c.dispatch(raw)
		c.handling.Store(false)
		if err != nil {
			return err
		}
		if len(raw) > largeMessage {
			stream = io.MultiReader(bytes.NewReader(bytes.Clone(decoder.UnreadBuffer())), stream)
			decoder = jsontext.NewDecoder(stream, jsontext.AllowDuplicateNames(true))
		}
	}
	return nil
}

type message struct {
	ID     span   `json:"id"`
	Method string `json:"method"`
	Params []span `json:"params"`
	Result span   `json:"result"`
	Error  span   `json:"error"`
}

func (c *Conn) dispatch(raw jsontext.Value) error {
	m, err := Decode[message](raw)
	if err != nil {
		return fmt.Errorf("malformed message: %w", err)
	}
	switch m.Method {
	case "":
		c.finish(m.ID.in(raw), m.Result.in(raw), m.Error.in(raw))
	case "echo":
		params := make([]jsontext.Value, len(m.Params))
		for i, param := range m.Params {
			params[i] = param.in(raw).Clone()
		}
		go c.write(map[string]any{"id": m.ID.in(raw).Clone(), "result": params, "error": nil}) // The server may not be reading while it writes to us.
	case "update2":
		if len(m.Params) != 2 {
			return errors.New("malformed notification")
		}
		c.mu.Lock()
		handle := c.monitors[string(m.Params[0].in(raw))]
		c.mu.Unlock()
		if handle != nil {
			return handle(m.Params[1].in(raw))
		}
	case "locked", "stolen":
		return c.notifyLock(m, raw)
	case "monitor_canceled":
		return errors.New("the server cancelled the monitor")
	}
	return nil
}

func (c *Conn) finish(idText, result, failure jsontext.Value) {
	id, _ := strconv.ParseUint(string(idText), 10, 64) // Our echoes have the id 0, which no call has.
	c.mu.Lock()
	pending := c.calls[id]
	delete(c.calls, id)
	c.mu.Unlock()
	switch {
	case pending == nil:
	case len(failure) > 0 && string(failure) != "null":
		pending.done <- fmt.Errorf("the server answered %.500s", failure)
	default:
		pending.done <- pending.handle(result)
	}
}

func (c *Conn) write(m any) {
	data, err := json.Marshal(m)
	if err == nil {
		c.writeMu.Lock()
		_, err = c.socket.Write(data)
		c.writeMu.Unlock()
	}
	if err != nil {
		c.cancel(fmt.Errorf("send: %w", err))
	}
}

// call sends a request, and runs handle with the result on the reading goroutine.
// With a timeout of zero, only the inactivity probe limits the wait.
func (c *Conn) call(ctx context.Context, timeout time.Duration, method string, params []any, handle Handler) error {
	pending := &call{handle: handle, done: make(chan error, 1)}
	c.mu.Lock()
	c.lastID++
	id := c.lastID
	c.calls[id] = pending
	c.mu.Unlock()
	if timeout > 0 {
		timer := time.AfterFunc(timeout, func() { c.cancel(fmt.Errorf("no answer to %s in %s", method, timeout)) })
		defer timer.Stop()
	}
	defer context.AfterFunc(ctx, func() { c.cancel(context.Cause(ctx)) })()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// The socket closes a moment after the connection ends. The server would still execute a request sent then.
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	c.write(request{id, method, params})
	select {
	case err := <-pending.done:
		if err != nil {
			err = fmt.Errorf("%s: %w", method, err)
			c.cancel(err)
		}
		return err
	case <-c.ctx.Done():
		return context.Cause(c.ctx)
	}
}
