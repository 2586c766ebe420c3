package ovsdb

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	libovsdb "github.com/ovn-kubernetes/libovsdb/ovsdb"
)

// Columns lists the columns to monitor in each table.
type Columns map[string][]string

// Monitor gives handle the tables' contents, and returns. Later changes go to
// handle too, until the connection ends. It can be called once.
func (c *Conn) Monitor(ctx context.Context, columns Columns, handle Handler) error {
	return c.MonitorWhere(ctx, columns, nil, handle)
}

// Where holds, for some tables, the conditions of which a row must meet one to be monitored.
// A row that stops meeting any is reported as deleted.
type Where map[string][]libovsdb.Condition

// MonitorWhere is Monitor for only some rows.
func (c *Conn) MonitorWhere(ctx context.Context, columns Columns, where Where, handle Handler) error {
	c.dumping.Store(true)
	defer c.dumping.Store(false)
	began := time.Now()
	err := c.monitor(ctx, 0, c.database, columns, where, handle)
	if err == nil {
		// Set the next dump's timeout from this one's duration, which undoes any increase that a dead server caused.
		c.client.slowDumps.Store(int32(bits.Len64(uint64(time.Since(began) / c.client.Timeouts.Inactivity))))
	}
	return err
}

func (c *Conn) monitor(ctx context.Context, timeout time.Duration, database string, columns Columns, where Where, handle Handler) error {
	requests := map[string][]libovsdb.MonitorRequest{}
	for table, names := range columns {
		requests[table] = []libovsdb.MonitorRequest{{Columns: names, Where: where[table]}}
	}
	c.mu.Lock()
	c.monitors[strconv.Quote(database)] = handle
	c.mu.Unlock()
	// monitor_cond sends only what changed in a set or a map; monitor sends the whole column.
	return c.call(ctx, timeout, "monitor_cond", []any{database, database, requests}, handle)
}

// Schema returns the database's schema.
func (c *Conn) Schema(ctx context.Context) (*libovsdb.DatabaseSchema, error) {
	var schema *libovsdb.DatabaseSchema
	err := c.call(ctx, c.client.Timeouts.Transaction, "get_schema", []any{c.database}, func(result jsontext.Value) (err error) {
		schema, err = Decode[*libovsdb.DatabaseSchema](result)
		return err
	})
	if err != nil {
		return nil, err
	}
	return schema, nil
}

// RefusedError is a transaction that the server turned down. Nothing of it was
// committed, and the connection goes on.
type RefusedError struct {
	// Index is that of the failed operation, or past the last if the commit failed.
	Index           int
	Reason, Details string
}

func (e *RefusedError) Error() string {
	return fmt.Sprintf("the database refused the transaction: %s: %.300s", e.Reason, e.Details)
}

type result[R any] struct {
	Error   string `json:"error"`
	Details string `json:"details"`
	Rows    []R    `json:"rows"`
}

// errReadOnly is the answer of a backup server, or of one that is opened read-only. That can last a long time.
var errReadOnly = errors.New("not allowed")

// Transact commits operations. Any error but a RefusedError ends the connection.
func (c *Conn) Transact(ctx context.Context, operations ...libovsdb.Operation) error {
	_, err := transact[struct{}](ctx, c, operations)
	return err
}

// Select returns columns of the rows of a table that meet the conditions.
func Select[R any](ctx context.Context, c *Conn, table string, columns []string, where ...libovsdb.Condition) ([]R, error) {
	results, err := transact[R](ctx, c, []libovsdb.Operation{{Op: libovsdb.OperationSelect, Table: table, Columns: columns, Where: where}})
	if err != nil {
		return nil, err
	}
	return results[0].Rows, nil
}

func transact[R any](ctx context.Context, c *Conn, operations []libovsdb.Operation) ([]result[R], error) {
	params := append(make([]any, 0, 1+len(operations)), c.database)
	for i := range operations {
		params = append(params, &operations[i])
	}
	var results []result[R]
	err := c.call(ctx, c.client.Timeouts.Transaction, "transact", params, func(reply jsontext.Value) (err error) {
		if results, err = Decode[[]result[R]](reply); err == nil && len(results) < len(operations) {
			err = fmt.Errorf("%d results for %d operations", len(results), len(operations))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for i, r := range results {
		switch r.Error {
		case "":
		case "cluster error", "not leader", "I/O error", "unknown database", "canceled":
			// These errors are the server's, not the transaction's, which may have been committed.
			err := fmt.Errorf("transact: %s: %s", r.Error, r.Details)
			c.cancel(err)
			return nil, err
		case "not allowed":
			err := fmt.Errorf("transact: %w: %s", errReadOnly, r.Details)
			c.cancel(err)
			return nil, err
		default:
			return nil, &RefusedError{i, r.Error, r.Details}
		}
	}
	return results, nil
}
