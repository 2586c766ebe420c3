package controller

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/controller/leader"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovn/southbound"
	"github.com/ovnlb/ovnlb/pkg/program/serve"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// resyncInterval is a safety net: nothing is known to need it.
const resyncInterval = 10 * time.Minute

// Database is what a Loop needs of a northbound.Session.
type Database interface {
	ovn.Database
	Owners() []lb.Owner
	Counts() (rows, variables int)
	Served(lb.Owner) lb.Served
	OnRouterWith(ports []string) []lb.Owner
	RouterMAC(vpc, subnet string) lb.MAC
	Diff(lb.Owner, *ovn.Plan) northbound.Change
	DiffSwitches(ovn.Attachments) []northbound.Change
	Commit(context.Context, []northbound.Change) error
	Sequence() int64
	Fence(ctx context.Context, leader string, confirm func(context.Context) error) error
	HoldsFence() bool
	Token() string
}

// Reporter carries out in Kubernetes what a Loop decides. None of its methods may block.
type Reporter interface {
	CheckReporter
	// Synced is called after a Decision is written. failure is set if the database keeps refusing the write.
	Synced(d *ovn.Decision, failure error)
	// SetRouterMACs is given the Subnets whose annotation is wrong.
	SetRouterMACs(wrong map[string]lb.MAC)
	// Owners returns the owners that it keeps state for. They may have been deleted while no Loop was running.
	Owners() []lb.Owner
}

// CheckReporter is the part of a Reporter that hands health checks to the daemons.
type CheckReporter interface {
	// Decided is called before a Decision is written.
	Decided(*ovn.Decision)
	// AllRulesDecided says that every rule has been decided since the Loop took the database over.
	AllRulesDecided()
	// Recheck asks for the objects that belong to no one owner to be compared again.
	Recheck()
}

// LoopConfig holds a Loop's dependencies. All but the Database outlive the Loop.
type LoopConfig struct {
	Store      *kube.Store
	Database   Database
	Southbound Southbound
	Options    lb.RenderOptions
	Reporter   Reporter
	// Addresses lets an owner keep its VPC, and a refused one its addresses, when the database is wiped.
	Addresses *resolve.AddressIndex
	// Clock gives the time at which owners are resolved. The default is the real one.
	Clock clock.WithDelayedExecution
	// SubnetsChanged is signalled without blocking. It may be nil.
	SubnetsChanged chan<- struct{}
}

// Loop keeps one session's database in line with the cluster. One goroutine takes a batch of owners, decides them,
// compares them with the database, commits the difference and reports. Others only add to its queue.
type Loop struct {
	LoopConfig
	term     *leader.Term
	metrics  *metrics
	watchdog *serve.Watchdog

	queue     *queue
	pacer     *pacer
	conflicts conflicts
	backoff   workqueue.TypedRateLimiter[lb.Owner]
	// writing holds the owners of the transaction in flight.
	writing atomic.Pointer[map[lb.Owner]bool]
	// fenced is set once this Loop has fenced the database. The session may still hold the token of an earlier term,
	// but changes since then were not queued, so a new Loop always fences and resyncs.
	fenced bool
	// undecided holds the rules that have yet to be decided since the database was last fenced.
	undecided map[lb.Owner]bool
	// slow holds the owners with more than manyVariables. They use the bulk lane, which gets only every other batch,
	// so that an urgent change waits for one of their syncs at most.
	slow       map[lb.Owner]bool
	transition transition
	// routerMACs is what followRouterMACs last saw, by Subnet.
	routerMACs map[string]lb.MAC
}

// NewLoop returns a Loop that leads without an election, and listens to the Store until Close.
// The caller must pass on the databases' notifications, to NoteNorthbound and NoteSouthbound.
func NewLoop(config LoopConfig) *Loop {
	if config.Clock == nil {
		config.Clock = clock.RealClock{}
	}
	l := &Loop{
		LoopConfig: config, term: &leader.Term{Identity: "ovnlb"}, metrics: newMetrics(nil),
		watchdog: &serve.Watchdog{}, queue: newQueue(),
		slow:    map[lb.Owner]bool{},
		backoff: workqueue.NewTypedItemExponentialFailureRateLimiter[lb.Owner](50*time.Millisecond, 30*time.Second),
	}
	l.pacer = newPacer(func(owners []lb.Owner) {
		l.queue.add(task{lane: paced, cause: causePaced, mayRecompute: true}, owners...)
	})
	l.Store.Listen(l.enqueue)
	return l
}

// Close stops listening, and drops what waits for the pacer.
func (l *Loop) Close() {
	l.Store.Listen(nil)
	l.pacer.stop()
}

// Run syncs until ctx ends.
func (l *Loop) Run(ctx context.Context) {
	resync := time.NewTicker(resyncInterval)
	defer resync.Stop()
	// After the first pass little is allocated, so collecting more often saves memory and costs little time.
	collectMoreOften := sync.OnceFunc(func() { serve.DefaultGCPercent(10) })
	for ctx.Err() == nil {
		if l.Step(ctx) {
			signal(l.queue.wake) // There may be more to do.
		} else {
			collectMoreOften()
		}
		select {
		case <-ctx.Done():
		case <-l.queue.wake:
		case <-resync.C:
			l.enqueueAll()
		}
	}
}

// Step fences the database if it must, and otherwise syncs one batch. It returns false if there is nothing to do.
func (l *Loop) Step(ctx context.Context) bool {
	defer l.watchdog.Idle()
	if !l.fenced || !l.Database.HoldsFence() || l.term.Expired() {
		l.fence(ctx)
		return true
	}
	l.watchdog.Busy()
	l.wakeConflicts()
	from, found := l.queue.nextLane()
	if found {
		l.sync(ctx, from)
	}
	return found
}

// ReleasePaced queues the owners that the pacer holds, ignoring its rate limit. It reports whether there were any.
func (l *Loop) ReleasePaced() bool { return l.pacer.releaseAll() }

// enqueueAll queues a full resync: every owner that the cluster, the database, Addresses or the Reporter knows.
func (l *Loop) enqueueAll() []lb.Owner {
	var owners []lb.Owner
	l.Store.Read(func(c *cluster.State) { owners = slices.Collect(c.Owners()) })
	owners = slices.Concat(owners, l.Database.Owners(), l.Addresses.Owners(), l.Reporter.Owners())
	l.queue.add(task{lane: urgent, cause: causeFullSync}, ovn.ClusterOwner(), attachments)
	l.queue.add(task{lane: bulk, cause: causeFullSync}, owners...)
	l.Reporter.Recheck()
	return owners
}

// enqueue is the store's Listener.
func (l *Loop) enqueue(c *cluster.State, impact *cluster.Impact, cause kube.Cause) {
	if cause.Kind == cluster.KindSubnet {
		signal(l.SubnetsChanged)
	}
	now := task{lane: urgent, cause: &cause}
	if impact.Everything || impact.NodesChanged {
		// The cluster's variables go before the rows that use them. A node that has gone may leave an empty template row.
		l.queue.add(now, ovn.ClusterOwner(), attachments)
	}
	l.conflicts.add(impact.Claims)
	for _, owner := range impact.Owners {
		l.queue.add(task{lane: urgent, tenant: l.tenantOf(c, owner), cause: &cause, triggered: cause.Triggered}, owner)
	}
	if impact.NodesChanged {
		l.queue.add(now, c.NodeDependent()...)
	}
	if impact.Everything {
		l.queue.add(task{lane: bulk, cause: &cause}, slices.Collect(c.Owners())...)
	}
	if cause.Kind == cluster.KindRouterRule || cause.Kind == cluster.KindEIP {
		l.queue.add(now, attachments)
	}
	if impact.Unowned || impact.NodesChanged {
		l.Reporter.Recheck()
	}
}

// tenantOf returns an owner's key for round robin in the queue. A rule has no namespace, so its key is its
// backends' namespace and its VPC.
func (l *Loop) tenantOf(c *cluster.State, owner lb.Owner) string {
	request, _ := cluster.RequestOf(c, owner)
	if request.Rule == nil {
		return owner.Namespace
	}
	return request.Rule.BackendNamespace + "/" + cmp.Or(l.Addresses.Served(owner).VPC, request.Rule.Annotations[apis.AnnotationRouter])
}

// NoteNorthbound must be called for every change to the database. It runs on the session's goroutine.
func (l *Loop) NoteNorthbound(touched northbound.Touched) {
	if touched.Compiled != 0 {
		l.pacer.reached(stamp{touched.Compiled, time.Now()})
	}
	// The notification of our own write may include someone else's, so those owners are verified, at low priority.
	verify := task{lane: bulk, cause: causeVerify}
	repair := task{lane: urgent, cause: causeRepair, repair: true}
	writing := *cmp.Or(l.writing.Load(), new(map[lb.Owner]bool))
	var repairs []lb.Owner
	for owner := range touched.Owners {
		if writing[owner] {
			l.queue.add(verify, owner)
		} else {
			repairs = append(repairs, owner)
		}
	}
	switch {
	case !touched.Attachments:
	case writing == nil:
		repairs = append(repairs, attachments)
	default:
		l.queue.add(task{lane: urgent, cause: causeVerify}, attachments)
		// A write to a group or a chassis' row that has just gone succeeds, and causes no notification.
		l.queue.add(verify, slices.Collect(maps.Keys(writing))...)
	}
	// Even with no owners this wakes the loop, which then sees whether the token is still ours.
	l.queue.add(repair, repairs...)
}

// NoteSouthbound must be called for every change to the southbound database.
func (l *Loop) NoteSouthbound(changed southbound.Changed) {
	if changed.Features {
		l.Store.Update(*causeFeatures, func(_ *cluster.State, impact *cluster.Impact) {
			if impact != nil {
				impact.NodesChanged = true
			}
		})
	}
	if changed.Chassis {
		l.followChassis()
		l.queue.add(task{lane: bulk, cause: causeChassis}, attachments)
	}
	if slices.ContainsFunc(changed.Ports, func(port string) bool { return strings.HasPrefix(port, ovn.GatewayPortPrefix) }) {
		l.queue.add(task{lane: urgent, cause: causePort}, attachments)
	}
	if len(changed.Ports) > 0 {
		// A rule lists a former backend for as long as its port exists, and only the rows know of that backend.
		l.queue.add(task{lane: bulk, cause: causePort}, l.Database.OnRouterWith(changed.Ports)...)
	}
	l.Store.Update(*causePort, func(c *cluster.State, impact *cluster.Impact) {
		if impact != nil {
			c.AffectAddresses(changed.Floating, impact)
		}
	})
	// Every port changes at once when northd rebuilds the database, so the store is locked for one chunk at a time.
	const atOnce = 500
	for ports := range slices.Chunk(changed.Ports, atOnce) {
		l.Store.Update(*causePort, func(c *cluster.State, impact *cluster.Impact) {
			for i := 0; impact != nil && i < len(ports); i++ {
				c.AffectPort(ports[i], impact)
			}
		})
	}
}
