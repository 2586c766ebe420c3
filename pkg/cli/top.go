package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/ovnlb/ovnlb/pkg/cli/top"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn/southbound"
)

const (
	nodesAtOnce = 16
	mostTopRows = 20
)

// topReport is one interval of top's output.
type topReport struct {
	Time time.Time `json:"time"`
	// Nodes is the number of nodes whose connections are counted, and Unread says why others' are not.
	Nodes  int               `json:"nodes"`
	Unread map[string]string `json:"unread,omitempty"`
	top.Report
}

// topRun is the state of one run of top.
type topRun struct {
	*app
	// owner is zero if a namespace is shown, and namespace is empty if all are.
	owner     lb.Owner
	namespace string
	nodes     []string
	interval  time.Duration
	count     int

	*snapshot
	store  *kube.Store
	meters map[string]*nodeMeter
}

func (a *app) topCommand() *cobra.Command {
	t := &topRun{app: a, meters: map[string]*nodeMeter{}}
	var all bool
	cmd := &cobra.Command{
		Use:   "top [" + strings.Join(ownerForms(), " | ") + "]",
		Short: "Show new connections by VIP and by backend, and the share that stayed on the client's node",
		Long: `Show new connections a second by VIP and by backend, the share that stayed on the client's node, and the
connections still open to a draining backend. The counts are those of each node's Open vSwitch:
  ?    is a share that it cannot tell, because VIPs with the same backends have the same counters.
  >=   is a rate in an interval in which backends changed, which restarts the counters.`,
		Example:           "  kubectl ovnlb top svc/web -n shop\n  kubectl ovnlb top -A --node node-1 --count 1 -o json",
		ValidArgsFunction: a.completeOwners,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if t.interval <= 0 || t.count < 0 {
				return errors.New("--interval must be above zero, and --count may not be below it")
			}
			t.namespace, err = a.namespace()
			if len(args) > 0 {
				var ownerErr error
				t.owner, ownerErr = parseOwnerArguments(args, t.namespace)
				err = cmp.Or(ownerErr, err)
			}
			if err != nil {
				return err
			}
			if all {
				t.namespace = ""
			}
			return t.run(cmd.Context())
		},
	}
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "Show every namespace.")
	cmd.Flags().StringSliceVar(&t.nodes, "node", nil, "Count only the clients on these `nodes`. Each node that is read costs a dump of its VIPs' flows.")
	cmd.Flags().DurationVar(&t.interval, "interval", 2*time.Second, "The pause between readings.")
	cmd.Flags().IntVar(&t.count, "count", 0, "Stop after this `number` of intervals. The default is to go on until interrupted.")
	a.outputFlag(cmd)
	return cmd
}

func (t *topRun) run(ctx context.Context) (err error) {
	t.snapshot, err = t.openBoth(ctx)
	if err != nil {
		return err
	}
	defer t.close()
	if err := t.checkNames(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := t.followCluster(ctx); err != nil {
		return err
	}
	// The first reading only sets the starting point.
	if _, err := t.read(ctx); err != nil {
		return err
	}
	for shown := 0; shown < t.count || t.count == 0; shown++ {
		if err := sleep(ctx, t.interval); err != nil {
			return err
		}
		if err := t.store.Current(); err != nil {
			t.notef("the backends' nodes and states may be out of date: %v", err)
		}
		report, err := t.read(ctx)
		if err == nil {
			err = t.show(report)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// followCluster keeps the snapshot's objects current until ctx ends. From then on they may be read only through the store.
func (t *topRun) followCluster(ctx context.Context) error {
	client, err := kube.NewClient(t.snapshot.finder.Config)
	if err != nil {
		return err
	}
	// No kind is waited for, since the snapshot has them all.
	t.store = kube.NewStore(t.cluster, nil)
	for _, kind := range kube.ControllerKinds() {
		go client.Watch(ctx, kube.ResourceOf(kind), t.store)
	}
	return nil
}

func (t *topRun) checkNames() error {
	if _, exists := cluster.RequestOf(t.cluster, t.owner); !exists && t.owner != (lb.Owner{}) {
		return fmt.Errorf("%s not found", t.owner)
	}
	for _, name := range t.nodes {
		if cluster.Get[*cluster.Node](t.cluster, cluster.Name{Name: name}) == nil {
			return fmt.Errorf("node %s not found", name)
		}
	}
	return nil
}

// view returns the cluster as it is now, and a meter for each node that is to be read.
func (t *topRun) view(ctx context.Context) (*top.View, map[string]*nodeMeter) {
	shown, meters := map[lb.Owner]bool{}, map[string]*nodeMeter{}
	view := &top.View{Balancers: map[lb.Owner]*lb.Balancer{}, Shows: func(owner lb.Owner) bool { return shown[owner] }, Detailed: t.owner != lb.Owner{}}
	var switches map[string]string
	t.store.Read(func(state *cluster.State) {
		for request := range cluster.Requests(state) {
			owner := request.Owner
			view.Balancers[owner] = new(t.inputs.Decide(owner).Balancer)
			shown[owner] = owner == t.owner || !view.Detailed && (t.namespace == "" || t.namespace == t.namespaceOf(owner))
		}
		for _, node := range state.Nodes() {
			if slices.Contains(t.nodes, node.Name) || len(t.nodes) == 0 && node.ChassisID != "" {
				meters[node.Name] = cmp.Or(t.meters[node.Name], &nodeMeter{finder: t.snapshot.finder, node: node.Name})
			}
		}
		switches = state.Switches()
	})
	view.VPCs = t.datapathVPCs(ctx, switches)
	view.Index()
	return view, meters
}

// datapathVPCs returns the VPC of each switch and router, by the number that it has in flows.
func (t *topRun) datapathVPCs(ctx context.Context, switches map[string]string) map[uint64]string {
	if t.south == nil {
		return nil
	}
	names, err := southbound.Datapaths(ctx, t.south)
	if err != nil {
		t.notef("equal VIPs of different VPCs are shown together: %v", err)
	}
	for key, name := range names {
		// A router has the name of its VPC.
		names[key] = cmp.Or(switches[name], name)
	}
	return names
}

// read fails only if no node can be read.
func (t *topRun) read(ctx context.Context) (*topReport, error) {
	view, meters := t.view(ctx)
	t.meters = meters
	report, needsOpen := &topReport{Unread: map[string]string{}}, view.NeedsOpen()
	var readings []top.Reading
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(nodesAtOnce)
	failures := 0
	for node, meter := range meters {
		group.Go(func() error {
			reading, err := meter.read(ctx, view, needsOpen)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err != nil:
				report.Unread[node] = err.Error()
				failures++
			case reading == nil:
				report.Unread[node] = "it has been read only once"
			default:
				readings = append(readings, *reading)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil && failures == len(meters) {
		return nil, fmt.Errorf("no node can be read: %w", err)
	}
	report.Time, report.Nodes, report.Report = time.Now().Truncate(time.Millisecond), len(readings), view.Summarise(readings)
	return report, nil
}

func (t *topRun) show(report *topReport) error {
	if t.output == "yaml" {
		_, _ = fmt.Fprintln(t.Out, "---") // If this fails, so does the next write.
	}
	return t.print(report, func(p *page) {
		if p.coloured {
			// This clears the terminal.
			p.WriteString("\x1b[H\x1b[2J")
		}
		p.topReport(report, t.namespace)
	})
}

func (p *page) topReport(r *topReport, namespace string) {
	p.linef("%s, clients on %s", r.Time.Format(time.TimeOnly), count(r.Nodes, "node"))
	if unread := slices.Sorted(maps.Keys(r.Unread)); len(unread) > 0 {
		p.linef("%s %s: %s", p.paint(yellow, "Not counted:"), doctor.Some(unread), r.Unread[unread[0]])
	}
	if len(r.VIPs)+len(r.Backends) == 0 {
		p.linef("No new connections.")
	}
	vips := [][]string{{"VIP", "OWNER", "CONN/S", "LOCAL"}}
	for _, vip := range r.VIPs {
		vips = append(vips, countColumns(&vip.Count, namespace))
	}
	backends := [][]string{{"BACKEND", "OWNER", "CONN/S", "LOCAL", "NODE", "STATE", "OPEN"}}
	// A draining backend has no new connections, and must not be cut off for that.
	ordered := slices.Clone(r.Backends)
	slices.SortStableFunc(ordered, func(a, b *top.Backend) int { return cmp.Compare(openRank(b), openRank(a)) })
	for _, b := range ordered {
		open := "-"
		if b.Open != nil {
			open = fmt.Sprint(*b.Open)
		}
		backends = append(backends, append(countColumns(&b.Count, namespace), cmp.Or(b.Node, "-"), cmp.Or(b.State, "-"), open))
	}
	p.topTable(vips)
	p.topTable(backends)
	p.linef("")
}

func openRank(b *top.Backend) int {
	if b.Open == nil {
		return 0
	}
	return *b.Open
}

// topTable takes a heading and the rows below it.
func (p *page) topTable(rows [][]string) {
	if len(rows) == 1 {
		return
	}
	p.linef("")
	p.table("", rows[:min(len(rows), 1+mostTopRows)])
	if more := len(rows) - 1 - mostTopRows; more > 0 {
		p.linef("and %d more, which -o json lists", more)
	}
}

func countColumns(c *top.Count, namespace string) []string {
	var owners []string
	for _, text := range c.Owners {
		owner, _ := lb.ParseOwner(text)
		name := shortName(owner)
		if owner.Namespace != "" && owner.Namespace != namespace {
			name = owner.Namespace + "/" + name
		}
		owners = append(owners, name)
	}
	rate, local := fmt.Sprintf("%.1f", c.PerSecond), "-"
	if c.Partial {
		rate = ">=" + rate
	}
	if c.Local != nil {
		local = fmt.Sprintf("%.0f%%", 100**c.Local)
	} else if c.Connections > 0 {
		local = "?"
	}
	return []string{c.Address, doctor.Some(owners), rate, local}
}
