package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/explain"
	"github.com/ovnlb/ovnlb/pkg/install"
	"github.com/ovnlb/ovnlb/pkg/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/northbound"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/ovsrpc"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/source"
	"github.com/ovnlb/ovnlb/pkg/southbound"
)

// state is what the controller would go by: from a cluster, or from files and an empty database.
type state struct {
	cluster *source.Cluster
	mirror  *northbound.Mirror
	home    source.Homes
	options plan.Options
}

// snapshot is the state of a live cluster, and the connections behind it.
type snapshot struct {
	state
	finder     *install.Finder
	controller *install.Controller
	session    *northbound.Session
	// south is nil if the southbound database was not reached.
	south *ovsrpc.Conn
	close func()
}

// open reads the cluster and the northbound database.
func (a *app) open(ctx context.Context) (*snapshot, error) {
	finder, err := a.finder()
	if err != nil {
		return nil, err
	}
	s := &snapshot{finder: finder}
	if s.controller, err = finder.Controller(ctx, a.overrides()); err != nil {
		return nil, err
	}
	north, err := finder.Connect(ctx, install.Northbound(), s.controller, install.Direct{Address: a.northbound, TLSDir: a.tlsDir})
	if err != nil {
		return nil, err
	}
	s.close = func() {
		if north.Close(); s.south != nil {
			s.south.Close()
		}
	}
	s.cluster = source.NewCluster(s.controller.Settings.SourceOptions())
	if err = readCluster(ctx, finder, s.cluster); err == nil {
		s.session, err = northbound.Open(ctx, north, nil)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	s.mirror, s.home, s.options = s.session.Mirror, s.session.Home, s.controller.Settings.PlanOptions(s.session.HashIPv6)
	return s, nil
}

func readCluster(ctx context.Context, finder *install.Finder, cluster *source.Cluster) error {
	client, err := kube.NewClient(finder.Config)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	for _, kind := range kube.ControllerKinds() {
		group.Go(func() error {
			objects, _, err := client.List(ctx, kube.ResourceOf(kind))
			if errors.Is(err, kube.ErrNotServed) {
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			cluster.Replace(kind, objects, nil)
			return err
		})
	}
	return group.Wait()
}

// openWithHealth adds the southbound database, or a note that says what is lost without it.
func (a *app) openWithHealth(ctx context.Context) (*snapshot, error) {
	s, err := a.open(ctx)
	if err != nil {
		return nil, err
	}
	var failing map[lb.Target]bool
	if s.south, err = s.finder.Connect(ctx, install.Southbound(), s.controller, install.Direct{Address: a.southbound, TLSDir: a.tlsDir}); err == nil {
		var first sync.Once
		err = southbound.WatchHealth(ctx, s.south, func(now map[lb.Target]bool) { first.Do(func() { failing = now }) })
	}
	if err != nil && a.southbound != "" {
		s.close()
		return nil, err
	}
	if err != nil {
		a.notef("assuming that every health check passes: %v", err)
	}
	checked := s.controller.Settings.OVN.SouthboundAddress != ""
	if s.controller.Deployment == nil {
		checked = s.south != nil || slices.ContainsFunc(s.storedRows(), func(r *plan.Row) bool { return len(r.Checks) > 0 })
	}
	if checked {
		s.cluster.SetHealth(lb.HealthLive, failing, nil)
	}
	return s, nil
}

// owners returns, sorted, those that the cluster or the database has.
func (s *state) owners() []lb.Owner {
	owners := slices.AppendSeq(s.mirror.Owners(), s.cluster.Owners())
	slices.SortFunc(owners, lb.Owner.Compare)
	return slices.Compact(owners)
}

func (s *state) storedRows() []*plan.Row {
	var rows []*plan.Row
	for _, owner := range s.owners() {
		rows = append(rows, s.mirror.Stored(owner).Rows...)
	}
	return rows
}

// namespaceOf puts a rule in the namespace of its backends.
func (s *state) namespaceOf(owner lb.Owner) string {
	if rule := s.rule(owner); rule != nil {
		return rule.BackendNamespace
	}
	return owner.Namespace
}

func (s *state) rule(owner lb.Owner) *object.Rule {
	if owner.Kind != lb.Rule {
		return nil
	}
	return object.Get[*object.Rule](s.cluster, object.Name{Name: owner.Name})
}

func (s *state) exists(owner lb.Owner) bool {
	return s.rule(owner) != nil || object.Get[*object.Service](s.cluster, object.Name{Namespace: owner.Namespace, Name: owner.Name}) != nil
}

// assessment is what a sync of one owner would find.
type assessment struct {
	lb.Balancer
	stored, want plan.Plan
	change       northbound.Change
}

func (s *state) assess(owner lb.Owner) *assessment {
	a := &assessment{Balancer: s.cluster.Resolve(owner, s.home), stored: s.mirror.Stored(owner)}
	a.want = plan.Build(&a.Balancer, s.cluster.Nodes(), s.options)
	a.Problems, a.change = a.want.Problems, s.mirror.Diff(owner, &a.want)
	return a
}

func (s *state) world(locality doctor.Locality) *explain.World {
	return &explain.World{Cluster: s.cluster, Foreign: s.mirror.Foreign(), Switches: s.mirror.Switches(), Locality: locality}
}

var errNoSouthbound = errors.New("the southbound database was not reached")

// locality judges northd by any row that asks for local backends, Kube-OVN's too.
func (s *snapshot) locality(ctx context.Context) (doctor.Locality, error) {
	if s.south == nil {
		return doctor.LocalityUnknown, errNoSouthbound
	}
	locality, err := southbound.Locality(ctx, s.south, doctor.Witnesses(slices.Concat(s.storedRows(), s.mirror.Foreign())))
	if err != nil {
		err = fmt.Errorf("the southbound database: %w", err)
	}
	return locality, err
}
