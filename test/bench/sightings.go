package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ovnlb/ovnlb/pkg/ovsdb"
	"github.com/ovnlb/ovnlb/test/lab"
)

// lookout tells when some text reaches a database. Unlike an observer, it finds
// a backend under any key and in any variable, and it keeps no copy of them.
type lookout struct {
	conn   *ovsdb.Conn
	wanted atomic.Pointer[wish]
}

type wish struct {
	text []byte
	seen chan time.Time
}

func newLookout(database, address string, columns ovsdb.Columns) *lookout {
	o := &lookout{conn: connect(database, address)}
	check(o.conn.Monitor(context.Background(), columns, func(data jsontext.Value) error {
		w := o.wanted.Load()
		if w != nil && bytes.Contains(data, w.text) && o.wanted.CompareAndSwap(w, nil) {
			w.seen <- time.Now()
		}
		return nil
	}))
	return o
}

// lookForBackends watches every column that can hold a backend.
func lookForBackends(database, address string) *lookout {
	return newLookout(database, address, ovsdb.Columns{"Load_Balancer": {"vips"}, "Chassis_Template_Var": {"variables"}})
}

// expect starts to look for text, in place of any other. The function that it returns waits for the time of its arrival.
func (o *lookout) expect(text string) func() time.Time {
	w := &wish{[]byte(text), make(chan time.Time, 1)}
	o.wanted.Store(w)
	return func() time.Time {
		select {
		case at := <-w.seen:
			return at
		case <-o.conn.Context().Done():
			panic(failure{context.Cause(o.conn.Context())})
		case <-time.After(patience):
			panic(failure{errors.New("gave up waiting for the database to have " + text)})
		}
	}
}

// flowMonitor follows a node's OpenFlow tables. Dumping 10,000 groups would take longer than the change that it looks for.
type flowMonitor struct {
	*lab.Process
	node *lab.Node
}

func monitorFlows(l *lab.Lab, node *lab.Node) flowMonitor {
	argv := []string{l.Program("ovs-ofctl"), "-O", "OpenFlow15", "monitor", "unix:" + node.RunDir + "/br-int.mgmt", "watch:!initial"}
	m := flowMonitor{must(l.Spawn("flow-monitor", nil, argv...)), node}
	m.await(func() bool { return strings.Contains(m.Log(), "reply") })
	return m
}

func (m flowMonitor) await(done func() bool) {
	every(2*time.Millisecond, "the flow monitor", func() bool {
		checkRunning(m.Process)
		return done()
	})
}

// expect returns a function that waits until a flow for vip leads to a group that has backend, and tells when that was.
// ovn-controller makes a new group for each list, so the flow changes whenever the list does.
func (m flowMonitor) expect(vip netip.Addr, backend string) func() time.Time {
	read := len(m.Log())
	flow := regexp.MustCompile(fmt.Sprintf(`event=(?:ADDED|MODIFIED).*nw_dst=%s[, ].*group:(\d+)`, regexp.QuoteMeta(vip.String())))
	return func() (at time.Time) {
		m.await(func() bool {
			at = time.Now()
			news := m.Log()[read:]
			news = news[:strings.LastIndexByte(news, '\n')+1]
			read += len(news)
			for _, match := range flow.FindAllStringSubmatch(news, -1) {
				if strings.Contains(must(m.node.OFCtl("dump-groups", "br-int", match[1])), backend) {
					return true
				}
			}
			return false
		})
		return at
	}
}
