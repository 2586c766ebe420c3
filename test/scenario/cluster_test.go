package scenario_test

import (
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/ovnlb/ovnlb/pkg/config"
	"github.com/ovnlb/ovnlb/pkg/decide"
	"github.com/ovnlb/ovnlb/pkg/flow"
	"github.com/ovnlb/ovnlb/pkg/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/test/model/sim"
)

var (
	honoured = plan.ByFamily{IPv4: plan.Honoured, IPv6: plan.Honoured}
	ignored  = plan.ByFamily{IPv4: plan.Ignored, IPv6: plan.Ignored}

	// builds holds what the canary rows show of each build of OVN.
	builds = map[string]plan.Abilities{
		"away":           {},
		"stock-25.03":    {Watched: true, PreferLocal: ignored, Marker: plan.Ignored},
		"kube-ovn-25.03": {Watched: true, PreferLocal: honoured, Marker: plan.Honoured},
		"26.03":          {Watched: true, NewChassis: true, PreferLocal: ignored, Distributed: honoured, Marker: plan.Ignored},
	}
)

const bridgeName = "br-physical"

// cluster is the state that the steps change.
type cluster struct {
	t       *testing.T
	objects []object.Object
	// build is empty if the controller has no southbound database.
	build   string
	results map[lb.Target]lb.CheckResult
	writer  *sim.Writer
	nodes   map[string]*node
}

// node is a daemon and its bridge. The planner is nil until the daemon has started.
type node struct {
	planner *flow.Planner
	plan    flow.Plan
}

func newCluster(t *testing.T, flags []string) *cluster {
	settings := config.DefaultController(func(string) string { return "" })
	args := append([]string{"--ovn-nb-addr=unix:nb", "--service-cluster-ip-range=192.0.2.0/24"}, flags...)
	_, err := config.Load(settings, args, os.Stdout)
	must(t, err)
	return &cluster{t: t, writer: sim.New(settings.SourceOptions(), settings.PlanOptions(true)), nodes: map[string]*node{}}
}

func (c *cluster) take(step, text string) {
	switch step {
	case "objects.yaml":
		base, err := os.ReadFile("testdata/cluster.yaml")
		must(c.t, err)
		c.take("edit", string(base)+"---\n"+text)
	case "edit":
		for _, o := range c.parse(text) {
			c.objects = append(c.without(o), o)
			c.writer.Put(o)
		}
	case "delete":
		for _, o := range c.parse(text) {
			c.objects = c.without(o)
			c.writer.Delete(o)
		}
	case "ovn":
		c.build = strings.TrimSpace(text)
		if _, known := builds[c.build]; !known {
			c.t.Fatalf("%q is none of %v", c.build, slices.Sorted(maps.Keys(builds)))
		}
	case "failing":
		failed := c.results
		c.results = map[lb.Target]lb.CheckResult{}
		for target := range failed {
			c.results[target] = lb.Passes
		}
		for entry := range strings.Lines(text) {
			port, backend, _ := strings.Cut(strings.TrimSpace(entry), " ")
			c.results[lb.Target{Port: port, Address: lb.Address{AddrPort: netip.MustParseAddrPort(backend)}}] = lb.Fails
		}
	case "restart":
		c.writer.Restart(c.objects)
		for _, n := range c.nodes {
			n.planner = nil
		}
	case "wipe":
		c.writer.Wipe()
	default:
		c.t.Fatalf("there is no step %q", step)
	}
}

func (c *cluster) without(o object.Object) []object.Object {
	return slices.DeleteFunc(c.objects, func(other object.Object) bool { return other.Kind() == o.Kind() && other.Key() == o.Key() })
}

func (c *cluster) parse(documents string) []object.Object {
	scheme, err := kube.NewScheme()
	must(c.t, err)
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	var objects []object.Object
	for document := range strings.SplitSeq(documents, "---\n") {
		// The comment keeps a document in YAML's flow style from being taken for JSON.
		decoded, _, err := decoder.Decode([]byte("#\n"+document), nil, nil)
		if err != nil {
			c.t.Fatalf("%v in:\n%s", err, document)
		}
		objects = append(objects, object.Convert(decoded))
	}
	return objects
}

// settle lets the controller and the daemons do all that they have to.
func (c *cluster) settle() {
	c.writer.Observe(c.observed(), builds[c.build])
	must(c.t, c.writer.Turn())
	for i, site := range c.writer.Cluster.Nodes() {
		if c.nodes[site.Name] == nil {
			c.nodes[site.Name] = &node{}
		}
		c.nodes[site.Name].sync(c.host(site.Name, byte(i+1)), decide.Unlocked(c.writer.Cluster))
	}
}

// observed binds every port where its IP object says.
func (c *cluster) observed() lb.Observed {
	switch c.build {
	case "":
		return lb.Observed{}
	case "away":
		return lb.Observed{State: lb.HealthStale}
	}
	observed := lb.Observed{State: lb.HealthLive, Results: c.results, Bindings: map[string]string{}}
	for _, site := range c.writer.Cluster.Topology().Sites {
		observed.Bindings[lb.NodePort(site.Name)] = site.Chassis
	}
	for port := range object.All[*object.Port](c.writer.Cluster) {
		observed.Bindings[port.Name] = observed.Bindings[lb.NodePort(port.Node)]
	}
	return observed
}

// host gives a node one provider bridge, with the uplink on port 1 and a patch port for each Subnet from port 10 on.
func (c *cluster) host(name string, number byte) flow.Host {
	bridge := flow.Bridge{Name: bridgeName, Uplinks: []int{1}, Patches: map[string]int{}, MACs: []lb.MAC{{2, 0, 0, 0, 0, number}}}
	for i, subnet := range slices.Sorted(maps.Keys(c.writer.Cluster.Switches())) {
		bridge.Patches[subnet] = 10 + i
	}
	return flow.Host{Node: name, Providers: map[string]flow.Bridge{"physical": bridge}}
}

func (n *node) sync(host flow.Host, read decide.Reader) {
	if n.planner == nil {
		n.planner = flow.NewPlanner(host.Node, read)
		n.planner.Update(flow.Changes{All: true})
		n.planner.Adopt(host, bridgeName, n.plan.Tables[bridgeName])
	}
	n.planner.Update(flow.Changes{All: true})
	n.plan = n.planner.Plan(host)
}
