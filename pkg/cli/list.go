package cli

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovnlb/ovnlb/pkg/cli/explain"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// match says whether OVN holds what it should for a VIP's owner.
type match string

const (
	inSync   match = "in-sync"
	missing  match = "missing"
	differs  match = "differs"
	detached match = "detached"
	// stale is in OVN, and no longer wanted.
	stale match = "stale"
	// kept is in OVN from before its owner was refused.
	kept    match = "kept"
	leftOut match = "left-out"
	refused match = "refused"
)

// listItem is one VIP.
type listItem struct {
	Namespace string    `json:"namespace,omitempty"`
	Owner     string    `json:"owner"`
	VIP       string    `json:"vip,omitempty"`
	Origin    string    `json:"origin,omitempty"`
	VPC       string    `json:"vpc,omitempty"`
	Locality  string    `json:"locality,omitempty"`
	Backends  []backend `json:"backends"`
	// Announcers are the nodes that announce an ingress IP.
	Announcers []string `json:"announcers,omitempty"`
	OVN        match    `json:"ovn"`
	Problems   []string `json:"problems,omitempty"`
}

type backend struct {
	Address string `json:"address"`
	Node    string `json:"node,omitempty"`
	State   string `json:"state"`
	// Weight is left out unless one above zero was given. Health is set if a rule asks for health checks.
	Weight uint8      `json:"weight,omitempty"`
	Health *lb.Health `json:"health,omitempty"`
}

func (a *app) listCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls", "get"}, Args: cobra.NoArgs,
		Short: "List the VIPs, and whether OVN matches",
		Long: "List each VIP with its owner, VPC, locality and ready backends, and whether OVN matches.\n" +
			"Below them come the backends that fail their health check or lack one, and with -o wide all verdicts.\n" +
			"A rule is listed in the namespace of its backends.",
		Example: "  kubectl ovnlb list -A -o wide",
		RunE: func(cmd *cobra.Command, _ []string) error {
			namespace, err := a.namespace()
			if err != nil {
				return err
			}
			s, err := a.openBoth(cmd.Context())
			if err != nil {
				return err
			}
			defer s.close()
			items, switches, vpcs := []listItem{}, s.mirror.Switches(), s.cluster.Switches()
			unattached := map[string]bool{}
			for name, groups := range switches {
				if vpc := vpcs[name]; vpc != "" && !slices.Contains(groups, ovn.GroupName(vpc)) {
					unattached[vpc] = true
				}
			}
			facts := &doctor.Facts{Cluster: s.cluster}
			if err := s.readSpeakers(cmd.Context(), facts); err != nil {
				a.notef("only the nodes that announce by ARP or ND are shown: %v", err)
			}
			for _, owner := range s.owners() {
				if all || s.namespaceOf(owner) == namespace {
					items = append(items, s.items(s.assess(owner), unattached, announcing(facts, owner))...)
				}
			}
			slices.SortStableFunc(items, func(x, y listItem) int { return cmp.Compare(x.Namespace, y.Namespace) })
			if len(items) == 0 && all {
				a.notef("no VIPs found")
			} else if len(items) == 0 {
				a.notef("no VIPs found in namespace %s", namespace)
			}
			return a.print(map[string][]listItem{"items": items}, func(p *page) {
				p.list(items, all, a.output == "wide")
				p.verdicts(items, a.output == "wide")
			})
		},
	}
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "List every namespace.")
	a.outputFlag(cmd, "wide")
	return cmd
}

// items lists an owner's VIPs, wanted or stored. unattached holds the VPCs with a switch that lacks its group.
func (s *planner) items(
	a *assessment, unattached map[string]bool, announced map[netip.Addr]doctor.Announcing,
) []listItem {
	b := &a.Balancer
	base := listItem{Namespace: s.namespaceOf(b.Owner), Owner: shortName(b.Owner), VPC: cmp.Or(b.VPC, s.mirror.Served(b.Owner).VPC), Backends: []backend{}}
	for _, p := range b.Problems {
		base.Problems = append(base.Problems, string(p.Reason))
	}
	base.Problems = slices.Compact(slices.Sorted(slices.Values(base.Problems)))
	var items []listItem
	add := func(vip string, ip netip.Addr, m match) *listItem {
		items = append(items, base)
		item := &items[len(items)-1]
		item.VIP, item.OVN, item.Announcers = vip, m, announced[ip].Nodes
		return item
	}
	stored := map[lb.Address]bool{}
	had := explain.Addresses(&a.Stored)
	for _, address := range had {
		stored[address] = true
	}
	for i := range b.Frontends {
		f := &b.Frontends[i]
		item := add(f.Address.String(), f.Address.Addr(), inSync)
		switch {
		case !a.change.Empty() && !stored[f.Address]:
			item.OVN = missing
		case !a.change.Empty():
			item.OVN = differs
		case unattached[b.VPC]:
			item.OVN = detached
		case b.Refused:
			item.OVN = kept
		}
		delete(stored, f.Address)
		item.Origin, item.Locality = f.Origin.String(), f.Locality.String()
		for j, e := range f.Endpoints {
			if j == 0 || f.Endpoints[j-1].Backend != e.Backend {
				item.Backends = append(item.Backends, backend{e.Backend.String(), e.Node, e.State.String(), e.Weight, e.Health})
			}
		}
	}
	for _, address := range had {
		if stored[address] && b.Problems.Has(lb.NewerFormat) {
			add(address.String(), address.Addr(), kept)
		} else if stored[address] {
			add(address.String(), address.Addr(), stale)
		}
	}
	for i, out := range b.LeftOut {
		if i == 0 || b.LeftOut[i-1].IP != out.IP {
			add(out.IP.String(), out.IP, leftOut)
		}
	}
	if len(items) == 0 && len(b.Problems) > 0 {
		add("", netip.Addr{}, refused)
	}
	return items
}

func (p *page) list(items []listItem, namespaces, wide bool) {
	if len(items) == 0 {
		return
	}
	rows := [][]string{{"NAMESPACE", "OWNER", "VIP", "VPC", "LOCALITY", "BACKENDS", "ORIGIN", "READY-ADDRESSES", "PROBLEMS", "OVN", "ANNOUNCER"}}
	for _, item := range items {
		var ready []string
		for _, b := range item.Backends {
			if b.State == lb.Ready.String() {
				ready = append(ready, b.Address)
			}
		}
		tally, shade := fmt.Sprintf("%d/%d", len(ready), len(item.Backends)), red
		if item.Locality == "" {
			tally = ""
		}
		switch item.OVN {
		case inSync:
			shade = green
		case leftOut:
			shade = yellow
		}
		rows = append(rows, []string{
			item.Namespace, item.Owner, item.VIP, item.VPC, item.Locality, tally,
			item.Origin, strings.Join(ready, ","), strings.Join(item.Problems, ","), p.paint(shade, string(item.OVN)),
			strings.Join(item.Announcers, ","),
		})
	}
	// tabwriter counts colour codes as width, so the heading of a coloured column needs codes of the same length.
	rows[0][9] = p.paint(plain, rows[0][9])
	for i, row := range rows {
		for j := range row {
			row[j] = cmp.Or(row[j], "<none>")
		}
		if !wide {
			row = slices.Delete(row, 6, 9)
		}
		if !namespaces {
			row = row[1:]
		}
		rows[i] = row
	}
	p.table("", rows)
}

// verdicts lists the backends that do not pass their health checks, and if wide is set the others too.
func (p *page) verdicts(items []listItem, wide bool) {
	rows := [][]string{{"OWNER", "VIP", "BACKEND", "NODE", "VERDICT", "SINCE", "REASON"}}
	for _, item := range items {
		for _, b := range item.Backends {
			if b.Health == nil || !wide && b.Health.Result != lb.Failed && b.Health.Result != lb.Unchecked {
				continue
			}
			since := "<none>"
			if !b.Health.Since.IsZero() {
				since = b.Health.Since.Format(time.RFC3339)
			}
			rows = append(rows, []string{item.Owner, item.VIP, b.Address, cmp.Or(b.Node, "<none>"), string(b.Health.Result), since, cmp.Or(b.Health.Reason, "<none>")})
		}
	}
	if len(rows) > 1 {
		p.linef("")
		p.table("", rows)
	}
}
