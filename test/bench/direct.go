package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
	"github.com/ovnlb/ovnlb/test/lab"
)

// direct writes straight to the northbound database. Its transactions are
// encoded before the clock starts, so the floor holds no client's work.
type direct struct {
	conn    net.Conn
	replies *json.Decoder
}

type object = map[string]any

func newDirect(l *lab.Lab) *direct { return dial(l.NBSocket) }

func dial(socket string) *direct {
	conn := must(net.Dial("unix", strings.TrimPrefix(socket, "unix:")))
	return &direct{conn, json.NewDecoder(conn)}
}

// transact makes one write to either database.
func transact(socket, database string, operations []object) {
	d := dial(socket)
	d.send(encodeFor(database, operations))
	check(d.conn.Close())
}

func encode(operations ...object) []byte { return encodeFor(northbound.Database, operations) }

func encodeFor(database string, operations []object) []byte {
	params := []any{database}
	for _, op := range operations {
		params = append(params, op)
	}
	return must(json.Marshal(object{"id": 1, "method": "transact", "params": params}))
}

func (d *direct) send(transaction []byte) {
	check(d.conn.SetDeadline(time.Now().Add(patience)))
	must(d.conn.Write(transaction))
	var reply json.RawMessage
	check(d.replies.Decode(&reply))
	if bytes.Contains(reply, []byte(`"details"`)) {
		check(fmt.Errorf("a direct write failed: %.300s", reply))
	}
}

func where(column string, value any) [][]any { return [][]any{{column, "==", value}} }

// rowID is stable, so that a later write can find the row without a scan.
func rowID(a app) uuid.UUID { return stableID(a.name) }

func stableID(name string) uuid.UUID { return uuid.NewSHA1(uuid.Nil, []byte(name)) }

func vipsOf(a app) ovsdb.Encoded {
	pods := slices.SortedFunc(slices.Values(a.pods), func(p, q pod) int { return p.ip.Compare(q.ip) })
	var backends []string
	for _, p := range pods {
		backends = append(backends, p.ip.String()+":8080")
	}
	return ovsdb.EncodeMap(map[string]string{a.key(): strings.Join(backends, ",")})
}

// insertRows writes the rows that the controller would. The services shape
// checks that, by seeing that a controller started on them writes nothing.
func insertRows(apps ...app) []byte { return encode(insertions(apps)...) }

func insertions(apps []app) []object {
	var operations []object
	var ids []uuid.UUID
	for _, a := range apps {
		owner := "Service/" + namespace + "/" + a.name
		ids = append(ids, rowID(a))
		row := object{
			"name": "ovnlb/" + owner + "/tcp", "protocol": "tcp", "vips": vipsOf(a), "options": ovsdb.EncodeMap(map[string]string{"reject": "true"}),
			"external_ids": ovsdb.EncodeMap(map[string]string{
				ovn.KeyOwner: owner, ovn.KeyFormat: ovn.CurrentFormat, ovn.KeyVPC: lab.DefaultVPC,
				// A row that is timed before its Service exists still needs a UID of the usual length.
				"ovnlb.io/uid": cmp.Or(string(a.uid), rowID(a).String()),
			}),
		}
		if a.feature == withAffinity {
			row["options"], row["selection_fields"] = ovsdb.EncodeMap(map[string]string{"reject": "true", "affinity_timeout": "10800"}), "ip_src"
		}
		operations = append(operations, object{"op": "insert", "table": "Load_Balancer", "uuid": rowID(a), "row": row})
	}
	return append(operations, object{
		"op": "mutate", "table": "Load_Balancer_Group", "where": where("name", ovn.GroupName(lab.DefaultVPC)),
		"mutations": [][]any{{"load_balancer", "insert", ovsdb.EncodeUUIDs(ids)}},
	})
}

func updateRow(a app) []byte {
	return encode(object{"op": "update", "table": "Load_Balancer", "where": where("_uuid", ovsdb.EncodeUUID(rowID(a))), "row": object{"vips": vipsOf(a)}})
}

func deleteRow(a app) []byte {
	return encode(object{"op": "delete", "table": "Load_Balancer", "where": where("_uuid", ovsdb.EncodeUUID(rowID(a)))})
}

// wipe removes the rows and ACLs of Services, and waits until OVN has finished with that.
func (d *direct) wipe(l *lab.Lab) {
	d.send(encode(object{"op": "delete", "table": "Load_Balancer", "where": [][]any{}}, clearACLs()))
	quiesce(l, 300*time.Millisecond)
}

// listAll times reading, all at once and without decoding them, the lists that hold the apps.
func (c api) listAll() time.Duration {
	paths := []string{"/api/v1/services", "/apis/discovery.k8s.io/v1/endpointslices", "/apis/kubeovn.io/v1/ips"}
	began := time.Now()
	inParallel(len(paths), func(i int) {
		body := must(c.kube.CoreV1().RESTClient().Get().AbsPath(paths[i]).Stream(context.Background()))
		must(io.Copy(io.Discard, body))
		check(body.Close())
	})
	return time.Since(began)
}
