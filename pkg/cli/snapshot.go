package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/pkg/cli/explain"
	"github.com/ovnlb/ovnlb/pkg/cli/live"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovn/southbound"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// snapshot is the state of a live cluster, and the connections behind it.
type snapshot struct {
	planner
	finder     *live.Finder
	controller *live.Controller
	session    *northbound.Session
	north      *ovsdb.Conn
	// south and southMirror are nil if the southbound database was not reached. The controller may not use it.
	south       *ovsdb.Conn
	southMirror *southbound.Mirror
	// proxies is what proxyPods returned, if explain has asked.
	proxies map[string]*corev1.Pod
}

func (s *snapshot) close() {
	s.north.Close()
	if s.south != nil {
		s.south.Close()
	}
}

// open reads the cluster and the northbound database.
func (a *app) open(ctx context.Context) (*snapshot, error) {
	finder, err := a.finder()
	if err != nil {
		return nil, err
	}
	s := &snapshot{finder: finder}
	s.controller, err = finder.Controller(ctx, a.overrides())
	if err != nil {
		return nil, err
	}
	s.north, err = finder.Connect(ctx, live.Northbound(), s.controller, live.Direct{Address: a.northbound, TLSDir: a.tlsDir})
	if err != nil {
		return nil, err
	}
	state := cluster.NewState(s.controller.Settings.ClusterOptions())
	err = readCluster(ctx, finder, state)
	if err == nil {
		s.session, err = northbound.Open(ctx, s.north, nil)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	s.planner = newPlanner(state, s.session.Mirror, s.controller.Settings.RenderOptions(s.session.Schema))
	return s, nil
}

func readCluster(ctx context.Context, finder *live.Finder, state *cluster.State) error {
	client, err := kube.NewClient(finder.Config)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	for _, kind := range kube.ControllerKinds() {
		group.Go(func() error {
			objects, _, err := client.List(ctx, kube.ResourceOf(kind), state.Options())
			if errors.Is(err, kube.ErrNotServed) {
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			state.Replace(kind, objects, nil)
			return err
		})
	}
	return group.Wait()
}

// openBoth also reads the southbound database. If that fails, it prints a note that says what is assumed instead.
func (a *app) openBoth(ctx context.Context) (*snapshot, error) {
	s, err := a.open(ctx)
	if err != nil {
		return nil, err
	}
	err = s.watchSouthbound(ctx, live.Direct{Address: a.southbound, TLSDir: a.tlsDir})
	if err != nil && a.southbound != "" {
		s.close()
		return nil, err
	}
	switch watched := s.controllerWatches(); {
	case watched && err == nil:
		s.inputs.Observations, s.inputs.Features = s.southMirror, s.southMirror.Features()
		s.keepsTemplateRow = s.southMirror.Holds
		s.cluster.SetChassis(s.southMirror.Registered(), nil)
	case watched:
		s.inferSouthbound()
		a.notef("taking OVN's features from the stored rows, and every port as bound where its IP object says: %v", err)
	case err != nil:
		a.notef("assuming that northd honours the rows' options, and that every port is bound where its IP object says: %v", err)
	}
	return s, nil
}

func (s *snapshot) watchSouthbound(ctx context.Context, direct live.Direct) error {
	conn, err := s.finder.Connect(ctx, live.Southbound(), s.controller, direct)
	if err != nil {
		return err
	}
	mirror := southbound.NewMirror(nil)
	err = mirror.Watch(ctx, conn)
	if err != nil {
		conn.Close()
		return err
	}
	s.south, s.southMirror = conn, mirror
	return nil
}

// controllerWatches reports whether the controller reads the southbound database. With no Deployment
// to say so, it is assumed to if we can reach that database, or if there are canary rows.
func (s *snapshot) controllerWatches() bool {
	if s.controller.Deployment != nil {
		return s.controller.Settings.OVN.SouthboundAddress != ""
	}
	return s.south != nil || len(s.mirror.Stored(ovn.ClusterOwner()).Rows) > 0
}

var errNoSouthbound = errors.New("the southbound database was not reached")

// liveReader extends reader with the southbound state, and with the template variables that are not ours.
func (s *snapshot) liveReader(ctx context.Context, common *assessment) (*explain.Reader, error) {
	reader := s.reader(common)
	if s.southMirror != nil {
		reader.Features, reader.Observations = s.southMirror.Features(), s.southMirror
	}
	if !slices.ContainsFunc(reader.Foreign, (*ovn.Row).IsTemplate) {
		return reader, nil
	}
	rows, err := ovsdb.Select[struct {
		Chassis   string    `json:"chassis"`
		Variables ovsdb.Map `json:"variables"`
	}](ctx, s.north, "Chassis_Template_Var", []string{"chassis", "variables"})
	if err != nil {
		return nil, fmt.Errorf("read Chassis_Template_Var: %w", err)
	}
	reader.ForeignVariables = map[ovn.Variable]string{}
	for _, row := range rows {
		for name, value := range row.Variables {
			if _, ours := ovn.VariableOwner(name); !ours {
				reader.ForeignVariables[ovn.Variable{Chassis: row.Chassis, Name: name}] = value
			}
		}
	}
	return reader, nil
}
