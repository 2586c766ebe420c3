package locality_test

import (
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// rendering is a kind of row, as the metric names it.
type rendering string

const (
	native      rendering = "native"
	distributed rendering = "distributed"
	keyed       rendering = "keyed"
	// listed rows have each node's backends in a variable.
	listed rendering = "listed"
)

// family is an IP family, as the metric and a template row name it.
type family string

const (
	ipv4 family = "ipv4"
	ipv6 family = "ipv6"
)

// choice is a rendering for each behaviour and family.
type choice map[behaviour]map[family]rendering

func both(r rendering) map[family]rendering { return map[family]rendering{ipv4: r, ipv6: r} }

// fitting returns the cheapest renderings that are exact on an OVN with these abilities.
func fitting(can lab.Abilities) choice {
	c := choice{localFirst: both(keyed), localOnly: both(keyed), hints: both(keyed)}
	if can.PreferLocal {
		c[localFirst] = both(native)
	}
	if can.Distributed {
		c[localOnly] = both(distributed)
	}
	return c
}

// anyOVN is the choice that works everywhere.
var anyOVN = fitting(lab.Abilities{})

var renderingSample = regexp.MustCompile(`^\{behaviour="([^"]+)",family="([^"]+)",reason="([^"]+)",rendering="([^"]+)"\} 1$`)

// announced returns the choice that the controller's metric gives. Each sample must have a reason.
func announced() choice {
	GinkgoHelper()
	c := choice{localFirst: {}, localOnly: {}, hints: {}}
	for _, sample := range samples("ovnlb_rendering") {
		labels := renderingSample.FindStringSubmatch(sample)
		Expect(labels).NotTo(BeNil(), sample)
		// Two samples for one family add up to no rendering's name.
		c[behaviour(labels[1])][family(labels[2])] += rendering(labels[4])
	}
	return c
}

// stored returns how an owner's rows render each family. Rows that give every node the same count for nothing.
func stored(o owner) map[family]rendering {
	GinkgoHelper()
	found := map[family]rendering{}
	for _, row := range Must(l.Rows(o.key)) {
		for vip, backends := range row.VIPs {
			f, r := familyOf(row, vip), renderingOf(row, backends)
			if !strings.Contains(string(found[f]), string(r)) {
				found[f] += r
			}
		}
	}
	return found
}

func familyOf(row lab.Row, vip string) family {
	if strings.HasPrefix(vip, "[") || row.Options["address-family"] == string(ipv6) {
		return ipv6
	}
	return ipv4
}

func renderingOf(row lab.Row, backends string) rendering {
	switch {
	case backends == "":
		return ""
	case row.Options["prefer_local_backend"] == "true":
		return native
	case row.Options["distributed"] == "true":
		return distributed
	case strings.HasPrefix(backends, "^"):
		return listed
	case row.Options["template"] == "true":
		return keyed
	}
	return ""
}

// awaitRendered waits until the metric and the owners' rows both show a choice.
func (all owners) awaitRendered(want choice) {
	GinkgoHelper()
	Eventually(announced).Should(Equal(want), "in the metric")
	for _, o := range all {
		Eventually(stored).WithArguments(o).Should(Equal(want[o.behaviour]), "in the rows of %s", o.key)
	}
}

// serve makes the owners over web, and waits until the nodes forward by rows that fit this OVN.
func (all owners) serve() {
	GinkgoHelper()
	all.given("web")
	all.awaitRendered(fitting(abilities))
	all.awaitBackends(web...)
}

// variables returns the template variables of each chassis.
func variables() map[string]map[string]string {
	GinkgoHelper()
	found := map[string]map[string]string{}
	for _, record := range Must(l.NBList("Chassis_Template_Var")) {
		found[record.Text("chassis")] = record.Map("variables")
	}
	return found
}

// wipe stops the controller and removes all that it stored. The template rows
// are only emptied, since an ovn-controller can abort when its row is replaced.
func wipe() {
	GinkgoHelper()
	l.StopController()
	args := []string{"--", "--all", "destroy", "Load_Balancer", "--", "--all", "destroy", "Load_Balancer_Group"}
	for _, record := range Must(l.NBList("Logical_Switch")) {
		args = append(args, "--", "clear", "Logical_Switch", record.Text("_uuid"), "load_balancer_group")
	}
	for chassis := range variables() {
		args = append(args, "--", "clear", "Chassis_Template_Var", chassis, "variables")
	}
	Must(l.NBCtl(args...))
	Do(l.Sync())
}
