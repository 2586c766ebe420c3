package source

import (
	"iter"
	"maps"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/headless"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/resolve"
	"github.com/ovnlb/ovnlb/pkg/upkeep"
)

// This file keeps the names that this package has released for jobs that are
// done elsewhere. ovnlb itself uses none of them.

// Deprecated: Use the types of package object.
type (
	Name          = object.Name
	Options       = object.Options
	Kind          = object.Kind
	Object        = object.Object
	Identity      = object.Identity
	Service       = object.Service
	VIP           = object.VIP
	ServicePort   = object.ServicePort
	Slice         = object.Slice
	Member        = object.Member
	Rule          = object.Rule
	RuleService   = object.RuleService
	RuleEndpoints = object.RuleEndpoints
	Node          = object.Node
	Subnet        = object.Subnet
	Port          = object.Port
	Vlan          = object.Vlan
	Vip           = object.Vip
	Announcement  = object.Announcement
	ServiceRange  = object.ServiceRange
)

// Deprecated: Use the constants of package object.
const (
	KindService       = object.KindService
	KindSlice         = object.KindSlice
	KindRule          = object.KindRule
	KindNode          = object.KindNode
	KindSubnet        = object.KindSubnet
	KindPort          = object.KindPort
	KindVlan          = object.KindVlan
	KindVip           = object.KindVip
	KindAnnouncement  = object.KindAnnouncement
	KindServiceRange  = object.KindServiceRange
	KindRuleEndpoints = object.KindRuleEndpoints
)

// Deprecated: Use lb.Health.
type Health = lb.Health

// Deprecated: Use the constants of package lb.
const (
	HealthOff   = lb.HealthOff
	HealthStale = lb.HealthStale
	HealthLive  = lb.HealthLive
)

// Deprecated: Use headless.Endpoints.
type Endpoints = headless.Endpoints

// Deprecated: Use upkeep.VipWork.
type VipWork = upkeep.VipWork

// Deprecated: Use object.Convert.
func Convert(in runtime.Object) Object { return object.Convert(in) }

// Deprecated: Use object.TriggerTime.
func TriggerTime(in runtime.Object) time.Time { return object.TriggerTime(in) }

// Deprecated: Use object.ParseVIPs.
func ParseVIPs(text string) ([]netip.Addr, error) { return object.ParseVIPs(text) }

// Deprecated: Use object.ParseSelector.
func ParseSelector(items []string) (map[string]string, error) { return object.ParseSelector(items) }

// Deprecated: Use object.ProbeVipNames.
func ProbeVipNames(subnet string) []string { return object.ProbeVipNames(subnet) }

// Deprecated: Use object.Get.
func Get[T Object](c *Cluster, name Name) T { return object.Get[T](c, name) }

// Deprecated: Use object.All.
func All[T Object](c *Cluster) iter.Seq[T] { return object.All[T](c) }

// Deprecated: Use object.ProbeVip.
func (c *Cluster) ProbeVip(subnet string) *Vip { return object.ProbeVip(c, subnet) }

// Deprecated: Use object.ServiceOf.
func (c *Cluster) ServiceOf(r *Rule) *RuleService { return object.ServiceOf(c, r) }

// Revision returns an owner's UID, or "" if it does not exist, and a rule's generation.
//
// Deprecated: Use object.RequestOf.
func (c *Cluster) Revision(owner lb.Owner) (uid types.UID, generation int64) {
	request, exists := object.RequestOf(c, owner)
	if !exists {
		return "", 0
	}
	return request.UID, request.Generation
}

// StaleServices returns the generated Services of a rule that is gone or has moved to another namespace.
//
// Deprecated: Use upkeep.ForRule.
func (c *Cluster) StaleServices(rule string) []*corev1.Service {
	return upkeep.ForRule(c, lb.RuleOwner(rule), false).Stale
}

// WantEndpoints returns the Endpoints of a rule that lists its backends, and whether the cluster's differ.
//
// Deprecated: Use upkeep.ForRule.
func (c *Cluster) WantEndpoints(r *Rule) (want *Endpoints, differs bool) {
	want = r.Headless().ListedEndpoints()
	return want, want != nil && !Get[*RuleEndpoints](c, r.ServiceName()).Matches(want)
}

// Deprecated: Use upkeep.ProbeVips.
func (c *Cluster) PlanProbeVips(wanted map[string]bool, complete bool) VipWork {
	return upkeep.ProbeVips(c, wanted, complete)
}

// Deprecated: Use upkeep.WrongRouterMACs.
func (c *Cluster) WrongRouterMACs(routerMAC func(vpc, subnet string) lb.MAC) map[string]lb.MAC {
	return upkeep.WrongRouterMACs(c, routerMAC)
}

// SetHealth records, for Resolve, the targets that fail their checks.
//
// Deprecated: Give decide.World its Observations.
func (c *Cluster) SetHealth(health Health, failing map[lb.Target]bool, impact *Impact) {
	observed := lb.Observed{State: health, Results: map[lb.Target]lb.CheckResult{}}
	for target, fails := range failing {
		if fails {
			observed.Results[target] = lb.Fails
		}
	}
	if impact != nil && (health != c.observed.State || !maps.Equal(observed.Results, c.observed.Results)) {
		c.AffectRules(impact)
	}
	c.observed = observed
}

// Homes returns the VPC that an owner's rows are in now, or "".
//
// Deprecated: Give decide.World a Database.
type Homes func(lb.Owner) string

// homeRecords is a database of which only the VPCs are known.
type homeRecords Homes

func (h homeRecords) Record(owner lb.Owner) lb.Record { return lb.Record{VPC: h(owner), Assumed: true} }
func (homeRecords) Holders(lb.Address) []lb.Owner     { return nil }

// Resolve returns what an owner should have. For one that does not exist, that is nothing.
//
// Deprecated: Use decide.World.Decide, which knows what is stored.
func (c *Cluster) Resolve(owner lb.Owner, home Homes) lb.Balancer {
	world := resolve.World{Index: c, Records: homeRecords(home), Observations: c.observed}
	return world.Resolve(owner, resolve.Past{Record: world.Records.Record(owner)})
}
