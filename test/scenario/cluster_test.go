package scenario_test

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/controller/rules"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/program/config"
	"github.com/ovnlb/ovnlb/test/driver"
)

var (
	honoured = ovn.ByFamily{IPv4: ovn.Supported, IPv6: ovn.Supported}
	ignored  = ovn.ByFamily{IPv4: ovn.Ignored, IPv6: ovn.Ignored}

	// builds holds what the canary rows show of each build of OVN.
	builds = map[string]ovn.Features{
		"away":           {},
		"stock-25.03":    {Watched: true, PreferLocal: ignored, Marker: ovn.Ignored},
		"kube-ovn-25.03": {Watched: true, PreferLocal: honoured, Marker: ovn.Supported},
		"26.03":          {Watched: true, NewChassis: true, PreferLocal: ignored, Distributed: honoured, Marker: ovn.Ignored},
	}
)

// stage is the state that the steps change.
type stage struct {
	t       *testing.T
	objects []cluster.Object
	// build is empty if the controller has no southbound database.
	build      string
	controller *driver.Controller
	daemons    map[string]*driver.Daemon
}

func newStage(t *testing.T, flags []string) *stage {
	settings := config.DefaultController(func(string) string { return "" })
	args := append([]string{"--ovn-nb-addr=unix:nb", "--service-cluster-ip-range=192.0.2.0/24"}, flags...)
	_, err := config.Load(settings, args, os.Stdout)
	must(t, err)
	c := &stage{t: t, controller: server.Start(t, settings.ClusterOptions(), settings.RenderOptions(lb.NewestSchema())), daemons: map[string]*driver.Daemon{}}
	c.controller.OnRuleWork = func(work rules.RuleWork) {
		puts, deletes := driver.Objects(work)
		for _, o := range deletes {
			c.delete(cluster.Convert(o))
		}
		for _, o := range puts {
			c.put(cluster.Convert(o))
		}
	}
	return c
}

func (c *stage) put(o cluster.Object) {
	c.objects = append(c.without(o), o)
	c.controller.Put(o)
	for _, daemon := range c.daemons {
		daemon.Put(o)
	}
}

func (c *stage) delete(o cluster.Object) {
	c.objects = c.without(o)
	c.controller.Delete(o)
	for _, daemon := range c.daemons {
		daemon.Delete(o)
	}
}

func (c *stage) take(step, text string) {
	switch step {
	case "objects.yaml":
		base, err := os.ReadFile("testdata/cluster.yaml")
		must(c.t, err)
		c.take("edit", string(base)+"---\n"+text)
	case "edit":
		for _, o := range c.parse(text) {
			c.put(o)
		}
	case "delete":
		for _, o := range c.parse(text) {
			c.delete(o)
		}
	case "ovn":
		c.build = strings.TrimSpace(text)
		if _, known := builds[c.build]; !known {
			c.t.Fatalf("%q is none of %v", c.build, slices.Sorted(maps.Keys(builds)))
		}
	case "failing":
		failing := strings.Split(text, "\n")
		c.controller.Fails = func(check lb.Check) bool { return slices.Contains(failing, check.Port+" "+check.Backend.String()) }
	case "chassis":
		var registered []lb.Registration
		for entry := range strings.Lines(text) {
			id, hostname, _ := strings.Cut(strings.TrimSpace(entry), " ")
			registered = append(registered, lb.Registration{ChassisID: id, Hostname: hostname})
		}
		c.controller.Register(registered)
	case "router-port":
		words := strings.Fields(text)
		c.controller.SetRouterPort(words[0], words[1], words[2])
	case "wait":
		length, err := time.ParseDuration(strings.TrimSpace(text))
		must(c.t, err)
		c.controller.Clock.Step(length)
	case "restart":
		c.controller.Restart(c.objects)
		for _, daemon := range c.daemons {
			daemon.Restart(c.objects)
		}
	case "wipe":
		c.controller.Wipe()
	default:
		c.t.Fatalf("there is no step %q", step)
	}
}

func (c *stage) without(o cluster.Object) []cluster.Object {
	return slices.DeleteFunc(c.objects, func(other cluster.Object) bool { return other.Kind() == o.Kind() && other.Key() == o.Key() })
}

func (c *stage) parse(documents string) []cluster.Object {
	scheme, err := kube.NewScheme()
	must(c.t, err)
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	var objects []cluster.Object
	for document := range strings.SplitSeq(documents, "---\n") {
		// The comment keeps a document in YAML's flow style from being taken for JSON.
		decoded, _, err := decoder.Decode([]byte("#\n"+document), nil, nil)
		if err != nil {
			c.t.Fatalf("%v in:\n%s", err, document)
		}
		objects = append(objects, cluster.Convert(decoded))
	}
	return objects
}

// settle lets the controller and the daemons do all that they have to.
func (c *stage) settle() {
	c.controller.Observe(c.observed(), builds[c.build])
	c.controller.Settle()
	for i, node := range c.controller.Cluster.Nodes() {
		if c.daemons[node.Name] == nil {
			c.daemons[node.Name] = driver.NewDaemon(node.Name, c.controller.Cluster.Options())
			c.daemons[node.Name].Restart(c.objects)
		}
		c.daemons[node.Name].Now = c.controller.Clock.Now()
		c.daemons[node.Name].Sync(byte(i + 1))
	}
}

// observed binds every port where its IP object says.
func (c *stage) observed() lb.Observed {
	switch c.build {
	case "":
		return lb.Observed{}
	case "away":
		return lb.Observed{Southbound: lb.SouthboundStale}
	}
	observed := lb.Observed{Southbound: lb.SouthboundLive, Bindings: map[string]string{}}
	for _, site := range c.controller.Cluster.Topology().All {
		observed.Bindings[lb.JoinPort(site.Name)] = site.ChassisID
	}
	for port := range cluster.All[*cluster.SwitchPort](c.controller.Cluster) {
		observed.Bindings[port.Name] = observed.Bindings[lb.JoinPort(port.Node)]
	}
	return observed
}
