// Package top adds up the nodes' counters by VIP and by backend. Where Open vSwitch cannot tell
// two things apart, it names both or says that it does not know. It is pure.
package top

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/conntrack"
	"github.com/ovnlb/ovnlb/pkg/node/traffic"
)

// Reading is what one node has counted in one interval.
type Reading struct {
	Node    string
	Elapsed time.Duration
	Flows   []traffic.Flow
	Groups  []*traffic.Group
	// NoGroups means that the groups could not be read.
	NoGroups bool
	// Open is nil if conntrack was not read.
	Open map[conntrack.Translation]int
}

// Report is one interval. Its lists have the busiest first.
type Report struct {
	VIPs     []*VIP     `json:"vips"`
	Backends []*Backend `json:"backends"`
}

// Count is the new connections to an address.
type Count struct {
	Address string `json:"address"`
	// Owners has several if the connections may be any one's.
	Owners      []string `json:"owners"`
	Connections uint64   `json:"connections"`
	PerSecond   float64  `json:"perSecond"`
	// Partial means that backends changed in the interval, and the counters with them. There may have been more connections.
	Partial bool `json:"partial,omitempty"`
	// Local is the share, from 0 to 1, whose backend was on the client's node. It is absent if that is not known.
	Local *float64 `json:"local,omitempty"`

	// local is a part of placed, the connections whose backend's node is known. doubtful means that there were others.
	local, placed float64
	doubtful      bool
}

// VIP has an IP with no port for pinned clients that may have used any of its ports.
type VIP struct{ Count }

// Backend counts the connections through all VIPs of its owners.
type Backend struct {
	Count
	Node  string `json:"node,omitempty"`
	State string `json:"state,omitempty"`
	// Open is the connections still open to a backend that is on its way out.
	Open *int `json:"open,omitempty"`
}

// View is a cluster at one moment, and the part of it to show.
type View struct {
	// Balancers must hold every owner, since any may share a group or an address with one that is shown.
	Balancers map[lb.Owner]*lb.Balancer
	Shows     func(lb.Owner) bool
	// Detailed also shows idle VIPs, and the open connections of any backend that is not ready.
	Detailed bool
	// VPCs holds the VPC of each datapath that is known.
	VPCs map[uint64]string

	vips traffic.VIPs
}

// Index must be called before the other methods.
func (v *View) Index() {
	v.vips = traffic.VIPs{}
	for _, b := range v.Balancers {
		for i := range b.Frontends {
			v.vips.Add(traffic.VIP{Owner: b.Owner, Address: b.Frontends[i].Address, Pins: b.Affinity > 0 && !b.HashAffinity})
		}
	}
}

// vipsOf returns the addresses that a flow may count.
func (v *View) vipsOf(flow traffic.Flow) []traffic.VIP {
	vips := v.vips.Of(flow)
	inVPC := slices.DeleteFunc(slices.Clone(vips), func(vip traffic.VIP) bool { return v.Balancers[vip.Owner].VPC != v.VPCs[flow.Datapath] })
	if len(inVPC) > 0 {
		return inVPC
	}
	return vips
}

// ShowsFlow reports whether a flow may count connections of an owner that is shown.
func (v *View) ShowsFlow(flow traffic.Flow) bool {
	return slices.ContainsFunc(traffic.Owners(v.vipsOf(flow)), v.Shows)
}

// leaving is a backend whose open connections are shown.
type leaving struct {
	vip      traffic.VIP
	endpoint lb.Endpoint
}

func (v *View) leaving() (all []leaving) {
	for _, b := range v.Balancers {
		for i := 0; i < len(b.Frontends) && v.Shows(b.Owner); i++ {
			f := &b.Frontends[i]
			for j, e := range f.Endpoints {
				isFirst := j == 0 || f.Endpoints[j-1].Backend != e.Backend
				if isFirst && (e.State == lb.Draining || e.State == lb.Drained || v.Detailed && e.State != lb.Ready) {
					all = append(all, leaving{traffic.VIP{Owner: b.Owner, Address: f.Address}, e})
				}
			}
		}
	}
	return all
}

// NeedsOpen reports whether the Readings should have Open.
func (v *View) NeedsOpen() bool { return len(v.leaving()) > 0 }

// endpoint finds a backend among those of some addresses. It fails if none has it, or if they put it on different nodes.
func (v *View) endpoint(vips []traffic.VIP, backend netip.AddrPort) (endpoint lb.Endpoint, known bool) {
	for _, vip := range vips {
		frontends := v.Balancers[vip.Owner].Frontends
		endpoints := frontends[slices.IndexFunc(frontends, func(f lb.Frontend) bool { return f.Address == vip.Address })].Endpoints
		at, found := slices.BinarySearchFunc(endpoints, backend, func(e lb.Endpoint, b netip.AddrPort) int { return e.Backend.Compare(b) })
		if found && known && endpoints[at].Node != endpoint.Node {
			return lb.Endpoint{}, false
		}
		if found {
			endpoint, known = endpoints[at], true
		}
	}
	return endpoint, known
}

// tally is a Report in the making.
type tally struct {
	*View
	vips     map[rowKey]*VIP
	backends map[rowKey]*Backend
	changed  map[string]bool
}

type rowKey struct{ address, owners string }

// Summarise adds up one Reading of each node.
func (v *View) Summarise(readings []Reading) Report {
	t := &tally{View: v, vips: map[rowKey]*VIP{}, backends: map[rowKey]*Backend{}, changed: map[string]bool{}}
	for _, vips := range v.vips {
		for _, vip := range vips {
			if v.Detailed {
				t.vip([]traffic.VIP{vip})
			}
		}
	}
	for i := range readings {
		t.add(&readings[i])
	}
	t.addOpen(readings)
	maps.DeleteFunc(t.vips, func(_ rowKey, row *VIP) bool { return row.Connections == 0 && !v.Detailed })
	return Report{VIPs: finish(t, t.vips), Backends: finish(t, t.backends)}
}

func newCount(address string, vips []traffic.VIP) (Count, rowKey) {
	count := Count{Address: address}
	for _, owner := range traffic.Owners(vips) {
		count.Owners = append(count.Owners, owner.String())
	}
	return count, rowKey{address, strings.Join(count.Owners, ",")}
}

// vip returns the row for a flow's addresses. One that is not shown is in no Report.
func (t *tally) vip(vips []traffic.VIP) *VIP {
	address := vips[0].Address.String()
	if slices.ContainsFunc(vips, func(vip traffic.VIP) bool { return vip.Address != vips[0].Address }) {
		address = vips[0].Address.Addr().String()
	}
	count, key := newCount(address, vips)
	row := cmp.Or(t.vips[key], &VIP{count})
	if slices.ContainsFunc(traffic.Owners(vips), t.Shows) {
		t.vips[key] = row
	}
	return row
}

// backend is vip for a backend of some addresses.
func (t *tally) backend(vips []traffic.VIP, address netip.AddrPort) *Backend {
	count, key := newCount(address.String(), vips)
	row := cmp.Or(t.backends[key], &Backend{Count: count})
	if e, known := t.endpoint(vips, address); known {
		row.Node, row.State = e.Node, e.State.String()
	}
	if slices.ContainsFunc(traffic.Owners(vips), t.Shows) {
		t.backends[key] = row
	}
	return row
}

// users is what led to one group of a node.
type users struct {
	vips        []traffic.VIP
	connections map[*VIP]uint64
	// foreign means that an address of no owner did too, such as one that has just been deleted.
	foreign bool
	// current means that a flow still leads there. Otherwise the number may be another group's by now,
	// to which Open vSwitch credits the last packets of the old one.
	current bool
}

func (t *tally) add(r *Reading) {
	usersOf := map[uint32]*users{}
	for _, flow := range r.Flows {
		u := cmp.Or(usersOf[flow.Group], &users{connections: map[*VIP]uint64{}})
		usersOf[flow.Group] = u
		vips := t.vipsOf(flow)
		if len(vips) == 0 {
			u.foreign = true
			continue
		}
		row := t.vip(vips)
		row.add(flow.Connections, r.Elapsed)
		row.doubtful = row.doubtful || r.NoGroups && flow.Connections > 0
		u.vips, u.current = append(u.vips, vips...), u.current || !flow.Replaced
		u.connections[row] += flow.Connections
		for _, owner := range row.Owners {
			t.changed[owner] = t.changed[owner] || flow.Replaced
		}
	}
	for _, g := range r.Groups {
		if u := usersOf[g.ID]; u != nil && u.current {
			t.addGroup(r, g, u)
		}
	}
}

func (t *tally) addGroup(r *Reading, g *traffic.Group, u *users) {
	var local, remote float64
	doubtful := g.Backends == nil
	for backend, connections := range g.Connections() {
		row := t.backend(u.vips, backend)
		row.add(connections, r.Elapsed)
		switch e, known := t.endpoint(u.vips, backend); {
		case !known:
			row.doubtful, doubtful = true, true
		case e.Node == r.Node:
			row.place(connections, 1)
			local += float64(connections)
		default:
			row.place(connections, 0)
			remote += float64(connections)
		}
	}
	// A group that several VIPs used says nothing of one of them, unless all its connections went the same way.
	isShared := len(u.connections) > 1 || u.foreign
	for row, connections := range u.connections {
		switch {
		case connections == 0:
		case doubtful || local+remote == 0 || isShared && local > 0 && remote > 0:
			row.doubtful = true
		default:
			row.place(connections, local/(local+remote))
		}
	}
}

// addOpen leaves Open unknown if a node's conntrack was not read, or if another VPC has the same VIP and backend.
func (t *tally) addOpen(readings []Reading) {
	unknown := map[*Backend]bool{}
	for _, l := range t.leaving() {
		row, open := t.backend([]traffic.VIP{l.vip}, l.endpoint.Backend), 0
		for _, r := range readings {
			open += r.Open[conntrack.Translation{VIP: l.vip.Address, Backend: l.endpoint.Backend}]
			unknown[row] = unknown[row] || r.Open == nil
		}
		for _, twin := range t.View.vips.Of(traffic.Flow{VIP: l.vip.Address}) {
			_, hasBackend := t.endpoint([]traffic.VIP{twin}, l.endpoint.Backend)
			unknown[row] = unknown[row] || hasBackend && twin.Owner != l.vip.Owner
		}
		if row.Open != nil {
			open += *row.Open
		}
		row.Open = &open
		if unknown[row] {
			row.Open = nil
		}
	}
}

func (c *Count) add(connections uint64, elapsed time.Duration) {
	c.Connections += connections
	c.PerSecond += float64(connections) / elapsed.Seconds()
}

func (c *Count) place(connections uint64, localShare float64) {
	c.placed += float64(connections)
	c.local += float64(connections) * localShare
}

func (c *Count) count() *Count { return c }

func finish[Row interface{ count() *Count }](t *tally, rows map[rowKey]Row) []Row {
	for _, row := range rows {
		c := row.count()
		c.Partial = slices.ContainsFunc(c.Owners, func(owner string) bool { return t.changed[owner] })
		if c.placed > 0 && !c.doubtful {
			c.Local = new(c.local / c.placed)
		}
	}
	sorted := slices.AppendSeq([]Row{}, maps.Values(rows))
	slices.SortFunc(sorted, func(x, y Row) int {
		a, b := x.count(), y.count()
		return cmp.Or(cmp.Compare(b.PerSecond, a.PerSecond), slices.Compare(a.Owners, b.Owners), cmp.Compare(a.Address, b.Address))
	})
	return sorted
}
