package ovsdb

import (
	"context"
	"errors"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// Lock requests a lock, and returns without waiting to get it. It calls changed, which must not
// block, whenever the connection gets the lock or has it stolen. A lock belongs to one server, is
// not stored or replicated, and ends with the connection. Its name has only letters, digits and "_".
func (c *Conn) Lock(ctx context.Context, name string, changed func(held bool)) error {
	c.mu.Lock()
	c.locks[strconv.Quote(name)] = changed
	c.mu.Unlock()
	return c.call(ctx, c.client.Timeouts.Transaction, "lock", []any{name}, func(result jsontext.Value) error {
		reply, err := Decode[struct {
			Locked bool `json:"locked"`
		}](result)
		if err == nil && reply.Locked {
			changed(true)
		}
		return err
	})
}

// Steal takes a lock at once. A connection that had it through Lock gets it back after Unlock.
func (c *Conn) Steal(ctx context.Context, name string) error {
	return c.call(ctx, c.client.Timeouts.Transaction, "steal", []any{name}, ignoreResult)
}

// Unlock gives up a lock, or the place in its queue.
func (c *Conn) Unlock(ctx context.Context, name string) error {
	c.mu.Lock()
	delete(c.locks, strconv.Quote(name))
	c.mu.Unlock()
	return c.call(ctx, c.client.Timeouts.Transaction, "unlock", []any{name}, ignoreResult)
}

func ignoreResult(jsontext.Value) error { return nil }

// notifyLock passes on a "locked" or "stolen" notification.
func (c *Conn) notifyLock(m message, raw jsontext.Value) error {
	if len(m.Params) != 1 {
		return errors.New("malformed notification")
	}
	c.mu.Lock()
	changed := c.locks[string(m.Params[0].in(raw))]
	c.mu.Unlock()
	if changed != nil {
		changed(m.Method == "locked")
	}
	return nil
}
