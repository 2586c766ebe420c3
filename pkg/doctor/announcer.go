package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Speakers is what is known about the announcers of ingress IPs, besides the cluster's ServiceL2Statuses.
type Speakers struct {
	Advertisements []Advertisement
	// Nodes holds, by Service, the nodes that MetalLB's ServiceBGPStatuses or kube-vip's annotation name.
	Nodes map[cluster.Name][]string
	// KeepsL2Status is false for a MetalLB that is too old to say which node announces.
	KeepsL2Status bool
}

// Advertisement is an L2Advertisement or a BGPAdvertisement. One that selects no pool is for all.
type Advertisement struct {
	BGP       bool
	Pools     []string
	Selectors []labels.Selector
	// NodeSelectors choose the nodes that may announce. With none, all may.
	NodeSelectors []labels.Selector
}

// MayAnnounce reports whether an Advertisement lets a node with these labels announce a pool's addresses.
func (s *Speakers) MayAnnounce(pool *Pool, node labels.Set) bool {
	selects := func(selector labels.Selector) bool { return selector.Matches(node) }
	return slices.ContainsFunc(s.Advertisements, func(a Advertisement) bool {
		return a.covers(pool) && (len(a.NodeSelectors) == 0 || slices.ContainsFunc(a.NodeSelectors, selects))
	})
}

func (a *Advertisement) covers(pool *Pool) bool {
	_, name, _ := strings.Cut(pool.Name, "/")
	selects := func(s labels.Selector) bool { return s.Matches(labels.Set(pool.Labels)) }
	return len(a.Pools)+len(a.Selectors) == 0 || slices.Contains(a.Pools, name) || slices.ContainsFunc(a.Selectors, selects)
}

// Announcing says who announces an ingress IP. Exactly one of its fields is set.
type Announcing struct {
	// Nodes are sorted.
	Nodes []string
	// Nobody says why no node does.
	Nobody *Finding
	// Unknown says why the announcer cannot be determined.
	Unknown string
}

// Announcing returns who announces one of a Service's ingress IPs.
func (f *Facts) Announcing(service cluster.Name, ip netip.Addr) Announcing {
	var nodes []string
	for _, status := range f.Cluster.AnnouncementsOf(service) {
		if status.Node != "" {
			nodes = append(nodes, status.Node)
		}
	}
	if f.Speakers != nil {
		nodes = append(nodes, f.Speakers.Nodes[service]...)
	}
	at := slices.IndexFunc(f.Pools, func(p Pool) bool { return p.contains(ip) })
	switch {
	case len(nodes) > 0:
		return Announcing{Nodes: slices.Compact(slices.Sorted(slices.Values(nodes)))}
	case f.Speakers == nil:
		return Announcing{Unknown: "MetalLB's objects could not be read"}
	case at < 0:
		return Announcing{Unknown: fmt.Sprintf("no MetalLB pool holds %s, and nothing else says who announces it", ip)}
	}
	pool := &f.Pools[at]
	covering := slices.DeleteFunc(slices.Clone(f.Speakers.Advertisements), func(a Advertisement) bool { return !a.covers(pool) })
	nobody := func(fix, why string) Announcing {
		message := fmt.Sprintf("nobody announces the ingress IP of Service %s: %s", service, why)
		owner := lb.ServiceOwner(service.Namespace, service.Name)
		return Announcing{Nobody: &Finding{Check: Announcer, Severity: Error, Message: message, Fix: fix, Owners: []lb.Owner{owner}}}
	}
	switch {
	case len(covering) == 0:
		return nobody("Create an L2Advertisement that lists that pool in spec.ipAddressPools.",
			"no L2Advertisement or BGPAdvertisement selects the IPAddressPool "+pool.Name)
	case !f.Speakers.KeepsL2Status || slices.ContainsFunc(covering, func(a Advertisement) bool { return a.BGP }):
		return Announcing{Unknown: "MetalLB has no status that says which node announces " + ip.String()}
	}
	return nobody("See that a speaker runs on a node with a ready backend, and that the L2Advertisement's nodeSelectors admit that node.",
		"its pool is advertised, but no MetalLB speaker has taken it")
}

func (e *examiner) announcers() {
	if e.Speakers == nil {
		return
	}
	for s := range cluster.All[*cluster.Service](e.Cluster) {
		if s.AwaitsAddress {
			e.add(Announcer, Warning, "Create an IPAddressPool with a free address of each of its families; the Service's Events say what MetalLB lacks.",
				"the LoadBalancer Service %s has no address yet", s.Key()).Owners = []lb.Owner{s.Owner()}
		}
		for _, vip := range s.VIPs {
			if vip.Origin != lb.IngressIP {
				continue
			}
			if nobody := e.Announcing(s.Key(), vip.IP).Nobody; nobody != nil {
				e.found = append(e.found, *nobody)
				break
			}
		}
	}
}
