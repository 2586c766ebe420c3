// Package doctor checks an installation, from facts that the controller or the
// tool has gathered, and gives the fix for each finding. It is pure.
package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// Check names a kind of Finding. It is a metric label.
type Check string

// The checks.
const (
	KubeOVNBalancer Check = "kube-ovn-balancer"
	NorthdLocality  Check = "northd-locality"
	ConntrackSkip   Check = "conntrack-skip"
	UnderlayDNAT    Check = "underlay-dnat"
	PoolExcluded    Check = "pool-excluded"
	BackendSubnet   Check = "backend-subnet"
	NodeChassis     Check = "node-chassis"
	RowFormat       Check = "row-format"
	Subnets         Check = "subnets"
	U2ORoute        Check = "u2o-route"

	NodeDaemon       Check = "node-daemon"
	NodeProxy        Check = "node-proxy"
	TwoProxies       Check = "two-proxies"
	ForwardPolicy    Check = "forward-policy"
	NodeLag          Check = "node-lag"
	Controller       Check = "controller"
	KubeOVNGC        Check = "kube-ovn-gc"
	KubeOVNLeftovers Check = "kube-ovn-leftovers"
	KubeOVNMemory    Check = "kube-ovn-memory"
	Announcer        Check = "announcer"
	VipMAC           Check = "vip-mac"
	Unserved         Check = "unserved"
	Objects          Check = "objects"
	InSync           Check = "in-sync"
)

// ControllerChecks are those for which the controller has the facts.
func ControllerChecks() []Check {
	return []Check{KubeOVNBalancer, NorthdLocality, ConntrackSkip, UnderlayDNAT, PoolExcluded, BackendSubnet, NodeChassis, RowFormat, Subnets, U2ORoute}
}

// Checks lists every Check, causes before their effects.
func Checks() []Check {
	rest := []Check{NodeDaemon, NodeLag, KubeOVNGC, KubeOVNMemory, KubeOVNLeftovers, Unserved, Announcer, VipMAC, Objects, InSync}
	return slices.Concat([]Check{Controller}, ControllerChecks(), ProxyChecks(), rest)
}

// Severity says whether traffic is affected.
type Severity string

// The severities.
const (
	// Error means that some traffic is lost or goes to the wrong place.
	Error Severity = "error"
	// Warning means that it may, after an ordinary event.
	Warning Severity = "warning"
)

// Finding is one thing that is wrong.
type Finding struct {
	Check    Check    `json:"check"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	Fix      string   `json:"fix"`
	// Owners, Nodes and Subnets are what it affects, where that can be said.
	Owners         []lb.Owner `json:"-"`
	Nodes, Subnets []string   `json:"-"`
}

// Facts are the input of Examine. A nil field is one that could not be read, and the checks that need it find nothing.
type Facts struct {
	Cluster *cluster.State
	// Balancers must include every owner for which IsExposed is true. The Objects check covers all that are given.
	Balancers []lb.Balancer

	GlobalOptions map[string]string
	Foreign       []*ovn.Row
	// Newer holds the format of each owner whose rows a later release wrote.
	Newer map[lb.Owner]string
	// Mode is the controller's --locality. Only native relies on northd's support without testing it.
	Mode lb.Mode
	// Features is what the canary rows show.
	Features ovn.Features
	// Chassis holds the names that the southbound database has.
	Chassis map[string]bool
	// Lagging names the nodes that have not applied what the northbound database holds.
	Lagging []string

	// RouterMAC returns the MAC of the port that joins a VPC's router to a Subnet, or zero.
	RouterMAC func(vpc, subnet string) lb.MAC

	Pools     []Pool
	Speakers  *Speakers
	KubeOVN   *KubeOVN
	Workloads *Workloads
	// Hosts is by node. It is read only where ovnlb replaces kube-proxy, or is about to.
	Hosts map[string]Host
	// VpcDNSes are names of objects, and ServesVpcDNS says that the controller serves them.
	VpcDNSes     []string
	ServesVpcDNS bool
	// Leftovers are the Services with AnnotationLeftover.
	Leftovers []string
	// Stale describes what the controller has yet to write.
	Stale []string
}

// Workloads is the state of ovnlb's own programs.
type Workloads struct {
	// Leading is true if a controller holds the Lease, or runs without one.
	Leading bool
	// Daemons says, for each node that has a daemon's pod, whether it is ready.
	Daemons map[string]bool
}

// IsExposed reports whether an owner is a rule or has an ingress IP.
func IsExposed(request *cluster.Request) bool {
	return request.Owner.Kind.IsRule() || slices.ContainsFunc(request.VIPs, func(vip cluster.VIP) bool { return vip.Origin == lb.IngressIP })
}

// Examine returns the findings in the order of Checks.
func Examine(facts *Facts) []Finding {
	e := examiner{Facts: facts}
	for _, check := range []func(){
		e.controller, e.kubeOVNBalancer, e.northdLocality, e.conntrackSkip, e.skippedRanges, e.underlayDNAT, e.pools,
		e.chassis, e.rowFormat, e.refusedSubnets, e.u2oRoutes, e.daemons, e.garbageCollection, e.leftovers, e.unserved, e.objects, e.inSync,
		e.memory, e.announcers, e.subnetsWithoutVlan, e.vipMACs, e.lag, e.proxies,
	} {
		check()
	}
	order := Checks()
	slices.SortFunc(e.found, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(slices.Index(order, a.Check), slices.Index(order, b.Check)), cmp.Compare(a.Message, b.Message))
	})
	return e.found
}

type examiner struct {
	*Facts
	found []Finding
}

// add returns the Finding, which is valid until the next call.
func (e *examiner) add(check Check, severity Severity, fix, format string, args ...any) *Finding {
	e.found = append(e.found, Finding{Check: check, Severity: severity, Message: fmt.Sprintf(format, args...), Fix: fix})
	return &e.found[len(e.found)-1]
}

// Some joins the first few of names, sorted, and counts the rest.
func Some(names []string) string {
	const most = 5
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

func (e *examiner) subnets(keep func(*cluster.Subnet) bool) []string {
	var names []string
	for s := range cluster.All[*cluster.Subnet](e.Cluster) {
		if keep(s) {
			names = append(names, s.Name)
		}
	}
	return names
}

func (e *examiner) controller() {
	if e.Workloads != nil && !e.Workloads.Leading {
		const fix = "Install ovnlb, or see why its pods are not ready: " +
			"kubectl logs -l app.kubernetes.io/name=ovnlb,app.kubernetes.io/component=controller, in its namespace."
		e.add(Controller, Error, fix, "no controller leads, so OVN does not follow the cluster")
	}
}

func (e *examiner) objects() {
	for i := range e.Balancers {
		b := &e.Balancers[i]
		for _, p := range b.Problems {
			if p.Reason == lb.NewerFormat && e.Newer[b.Owner] != "" {
				continue // The RowFormat check reports it.
			}
			check := Objects
			if p.Reason == lb.NotSteered {
				check = BackendSubnet
			}
			severity, fix := Advise(p.Reason)
			e.add(check, severity, fix, "%s: %s", b.Owner, p.Message).Owners = []lb.Owner{b.Owner}
		}
	}
}

func (e *examiner) inSync() {
	if len(e.Stale) > 0 {
		e.add(InSync, Error, "kubectl ovnlb plan shows the difference. If it lasts, the controller's log says why it cannot write.",
			"OVN is not as the controller would have it for %s", Some(e.Stale))
	}
}
