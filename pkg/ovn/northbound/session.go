package northbound

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	libovsdb "github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// KeyLeader is the key of NB_Global's external_ids that holds the writer's token.
const KeyLeader = "ovnlb.io/leader"

// ErrFenced means that the token is not this session's, so nothing was written.
var ErrFenced = errors.New("another writer's token is in NB_Global")

// Session is a connection and its Mirror. A new connection starts a new Mirror,
// so nothing stale survives it. Only one goroutine may write at a time.
type Session struct {
	*Mirror
	Schema lb.Schema
	conn   *ovsdb.Conn
	token  string
}

// Open loads the database. touched, which may be nil, is called for each later change, including the
// session's own, and must not block.
func Open(ctx context.Context, conn *ovsdb.Conn, touched func(Touched)) (*Session, error) {
	schema, err := conn.Schema(ctx)
	if err != nil {
		return nil, err
	}
	if schema.Table(tableChassis) == nil || schema.Table(tableBalancer) == nil {
		return nil, fmt.Errorf("the northbound schema %s is too old: OVN 23.03 or later is needed", schema.Version)
	}
	s := &Session{Mirror: NewMirror(), conn: conn}
	if column := schema.Table(tableBalancer).Column("selection_fields"); column != nil && column.TypeObj != nil {
		s.Schema.HashIPv6 = slices.Contains(column.TypeObj.Key.Enum, any("ipv6_src"))
	}
	s.Schema.ACLTiers = schema.Table(tableACL).Column("tier") != nil
	columns, where := monitored(s.Schema)
	loaded := false
	err = conn.MonitorWhere(ctx, columns, where, func(data jsontext.Value) error {
		t, err := s.Apply(data)
		if loaded && err == nil && touched != nil {
			touched(t)
		}
		loaded = true
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Context ends with the session's connection.
func (s *Session) Context() context.Context { return s.conn.Context() }

// Token returns the token that is in the database, or "".
func (m *Mirror) Token() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.globalIDs[KeyLeader]
}

// HoldsFence reports whether the session's token is the one in the database.
func (s *Session) HoldsFence() bool { return s.token != "" && s.Token() == s.token }

// Fence puts a new token in the database, after which no transaction of an earlier session can commit: neither a
// deposed leader's, nor one of our own whose reply was lost. It reads the old token, asks confirm whether this replica
// still leads, and swaps only if the token is unchanged. So a leader that is paused at any point cannot overwrite its
// successor's token. On ErrFenced, try again.
func (s *Session) Fence(ctx context.Context, leader string, confirm func(context.Context) error) error {
	s.mu.Lock()
	id, externalIDs := s.globalID, s.globalIDs
	s.mu.Unlock()
	// If the token is our own, nobody has led since, and the API server need not be up.
	if !strings.HasPrefix(externalIDs[KeyLeader], leader+"/") {
		if err := confirm(ctx); err != nil {
			return err
		}
	}
	token := leader + "/" + rand.Text()[:10]
	mark := ovsdb.EncodeMap(map[string]string{KeyLeader: token})
	operations := []libovsdb.Operation{
		waitFor(id, equals("external_ids", ovsdb.EncodeMap(externalIDs))),
		mutation(tableGlobal, id, "external_ids", ovsdb.EncodeStrings([]string{KeyLeader}), mark),
	}
	if id == (uuid{}) {
		// northd has not run yet. The schema allows one row, so only one writer's insert can succeed.
		operations = []libovsdb.Operation{{Op: libovsdb.OperationInsert, Table: tableGlobal, Row: libovsdb.Row{"external_ids": mark}}}
	}
	if err := s.transact(ctx, operations); err != nil {
		return err
	}
	s.token = token
	return nil
}

// Commit writes changes in one transaction, if the session's token is still in
// place. When it returns nil the Mirror shows them. It returns ErrFenced, an
// *ovsdb.RefusedError, or an error that has ended the session.
func (s *Session) Commit(ctx context.Context, changes []Change) error {
	if slices.ContainsFunc(changes, Change.hasNUL) {
		// The server would answer by closing the connection, and so stop the writes of every owner.
		return &ovsdb.RefusedError{Index: 1, Reason: "not sent", Details: "a name contains a NUL character"}
	}
	return s.transact(ctx, s.appendOperations([]libovsdb.Operation{s.requireToken()}, changes))
}

// Release removes the session's token from the database.
func (s *Session) Release(ctx context.Context) error {
	guard := s.requireToken()
	remove := libovsdb.Mutation{Column: "external_ids", Mutator: libovsdb.MutateOperationDelete, Value: ovsdb.EncodeStrings([]string{KeyLeader})}
	return s.transact(ctx, []libovsdb.Operation{guard, {Op: libovsdb.OperationMutate, Table: tableGlobal, Where: guard.Where, Mutations: []libovsdb.Mutation{remove}}})
}

func (s *Session) requireToken() libovsdb.Operation {
	s.mu.Lock()
	defer s.mu.Unlock()
	return waitFor(s.globalID, libovsdb.NewCondition("external_ids", libovsdb.ConditionIncludes, ovsdb.EncodeMap(map[string]string{KeyLeader: s.token})))
}

// waitFor fails a transaction at once unless the NB_Global row meets a condition.
func waitFor(id uuid, condition libovsdb.Condition) libovsdb.Operation {
	return libovsdb.Operation{
		Op: libovsdb.OperationWait, Table: tableGlobal, Timeout: new(0), Where: []libovsdb.Condition{condition},
		Columns: []string{"_uuid"}, Until: "==", Rows: []libovsdb.Row{{"_uuid": ovsdb.EncodeUUID(id)}},
	}
}

func (s *Session) transact(ctx context.Context, operations []libovsdb.Operation) error {
	err := s.conn.Transact(ctx, operations...)
	if refused, ok := errors.AsType[*ovsdb.RefusedError](err); ok && refused.Index == 0 && refused.Reason == "timed out" {
		return ErrFenced
	}
	return err
}
