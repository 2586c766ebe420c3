package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/explain"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/plan"
)

func (a *app) explainCommand() *cobra.Command {
	var from string
	cmd := &cobra.Command{
		Use:   "explain (" + strings.Join(ownerForms(), " | ") + ")",
		Short: "Say which backends a client reaches, and what is broken",
		Long: "Say which backends a client reaches and why the others are left out, the rows behind that,\n" +
			"and the first thing that is broken. The exit status is 1 if something is.",
		Example:           "  kubectl ovnlb explain svc/web -n shop --from pod/client\n  kubectl ovnlb explain slr/db --from node/node-3",
		ValidArgsFunction: a.completeOwners,
		RunE: func(cmd *cobra.Command, args []string) error {
			namespace, err := a.namespace()
			owner, ownerErr := parseOwner(strings.Join(args, "/"), namespace)
			asker, fromErr := parseClient(from, namespace)
			if err := cmp.Or(ownerErr, fromErr, err); err != nil {
				return err
			}
			report, err := a.explain(cmd.Context(), owner, asker)
			if err != nil {
				return err
			}
			return foundIf(report.Broken != nil, a.print(report, func(p *page) { p.report(report) }))
		},
	}
	cmd.Flags().StringVar(&from, "from", "", "The `client`: pod/NAME, pod/NAMESPACE/NAME, or node/NAME for any pod there. The default is every node.")
	_ = cmd.RegisterFlagCompletionFunc("from", a.completeClients)
	a.outputFlag(cmd)
	return cmd
}

// parseOwner takes kubectl's names for the kinds, and the form in rows and logs.
func parseOwner(text, namespace string) (lb.Owner, error) {
	if owner, ok := lb.ParseOwner(text); ok {
		return owner, nil
	}
	alias, name, _ := strings.Cut(text, "/")
	alias = strings.TrimSuffix(strings.ToLower(alias), "."+apis.KubeOVN.Group)
	for kind, info := range lb.OwnerKinds() {
		switch {
		case name == "" || strings.Contains(name, "/") || !slices.Contains(info.Aliases, alias):
		case info.Namespaced:
			return lb.Owner{Kind: kind, Namespace: namespace, Name: name}, nil
		default:
			return lb.Owner{Kind: kind, Name: name}, nil
		}
	}
	return lb.Owner{}, fmt.Errorf("expected %s, and got %q", strings.Join(ownerForms(), " or "), text)
}

// shortName is an owner as one types it.
func shortName(owner lb.Owner) string { return owner.Kind.Info().Aliases[0] + "/" + owner.Name }

func ownerForms() []string {
	var forms []string
	for kind := range lb.OwnerKinds() {
		forms = append(forms, shortName(lb.Owner{Kind: kind, Name: "NAME"}))
	}
	return forms
}

// clientName is a pod, a node, or neither.
type clientName struct {
	node string
	pod  object.Name
}

func parseClient(text, namespace string) (clientName, error) {
	parts := strings.Split(text, "/")
	kind := strings.ToLower(parts[0])
	isPod := kind == "pod" || kind == "pods" || kind == "po"
	switch {
	case text == "":
		return clientName{}, nil
	case slices.Contains(parts, ""):
	case len(parts) == 2 && (kind == "node" || kind == "nodes" || kind == "no"):
		return clientName{node: parts[1]}, nil
	case len(parts) == 2 && isPod:
		return clientName{pod: object.Name{Namespace: namespace, Name: parts[1]}}, nil
	case len(parts) == 3 && isPod:
		return clientName{pod: object.Name{Namespace: parts[1], Name: parts[2]}}, nil
	}
	return clientName{}, fmt.Errorf("--from: expected node/NAME, pod/NAME or pod/NAMESPACE/NAME, and got %q", text)
}

func (a *app) explain(ctx context.Context, owner lb.Owner, asker clientName) (*explain.Report, error) {
	s, err := a.openBoth(ctx)
	if err != nil {
		return nil, err
	}
	defer s.close()
	if _, exists := object.RequestOf(s.cluster, owner); !exists {
		return nil, fmt.Errorf("%s not found", owner)
	}
	assessed, common := s.assess(owner), s.assess(plan.ClusterOwner())
	q := explain.Question{
		Balancer: &assessed.Balancer, Stored: &assessed.Stored, Want: &assessed.Plan,
		Pending: pending(assessed, common), Uses: assessed.Uses, Presumed: s.presumed,
	}
	if asker != (clientName{}) {
		q.From, err = s.client(ctx, asker, cmp.Or(assessed.Balancer.VPC, s.mirror.Record(owner).VPC))
		if err != nil {
			return nil, err
		}
	}
	facts, unread := s.trafficFacts(ctx)
	if len(unread) > 0 && s.south != nil {
		a.notef("some causes could not be checked; kubectl ovnlb doctor says which")
	}
	facts.Balancers = []lb.Balancer{assessed.Balancer}
	q.Findings = doctor.Examine(facts)
	reader, err := s.liveReader(ctx, common, facts.Locality)
	if err != nil {
		return nil, err
	}
	return new(reader.Explain(q)), nil
}

// pending summarises the writes that an owner lacks. Those include the node variables, if its keys need one that is not right.
func pending(a, common *assessment) string {
	if !a.change.Empty() {
		return a.change.Summary()
	}
	checked := map[string]bool{}
	for _, v := range common.change.Variables {
		if !checked[v.Name] && slices.ContainsFunc(a.Stored.Rows, func(row *plan.Row) bool { return row.IsTemplate() && row.Uses(v.Name) }) {
			return "write the variable " + v.Name + " of chassis " + v.Chassis
		}
		checked[v.Name] = true
	}
	return ""
}

func (s *snapshot) client(ctx context.Context, name clientName, vpc string) (*explain.Client, error) {
	c := &explain.Client{Name: "node/" + name.node}
	if name.node == "" {
		pod, err := s.finder.Kube.CoreV1().Pods(name.pod.Namespace).Get(ctx, name.pod.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		c.Name, c.HostNetwork, name.node = "pod/"+name.pod.String(), pod.Spec.HostNetwork, pod.Spec.NodeName
		c.Subnet = s.subnetOf(name.pod, pod.Status.PodIP, vpc)
		if name.node == "" || c.Subnet == "" && !c.HostNetwork {
			return nil, fmt.Errorf("%s has no Kube-OVN port; is it running?", c.Name)
		}
	}
	node := object.Get[*object.Node](s.cluster, object.Name{Name: name.node})
	if node == nil {
		return nil, fmt.Errorf("node %s not found", name.node)
	}
	c.Node = node.Node
	return c, nil
}

// subnetOf chooses among a pod's networks: one in the VIP's VPC, and then the primary one.
func (s *state) subnetOf(pod object.Name, primary, vpc string) string {
	best, bestScore := "", -1
	for port := range object.All[*object.Port](s.cluster) {
		isPrimary := slices.Contains(texts(port.IPs), primary)
		// A VM's port has the VM's name, not that of its launcher pod.
		isVMs := isPrimary && strings.HasPrefix(pod.Name, "virt-launcher-"+port.Pod+"-")
		if port.Namespace != pod.Namespace || port.Pod != pod.Name && !isVMs {
			continue
		}
		score := 0
		if subnet := object.Get[*object.Subnet](s.cluster, object.Name{Name: port.Subnet}); subnet != nil && s.cluster.VPCOf(subnet) == vpc {
			score += 2
		}
		if isPrimary {
			score++
		}
		if score > bestScore || score == bestScore && port.Subnet < best {
			best, bestScore = port.Subnet, score
		}
	}
	return best
}

func (p *page) report(r *explain.Report) {
	head := r.Owner
	if r.VPC != "" {
		head += " in VPC " + r.VPC
	}
	if r.From != "" {
		head += ", from " + r.From
	}
	p.linef("%s", p.paint(bold, head))
	for _, f := range r.Frontends {
		p.frontend(f)
	}
	for _, why := range r.LeftOut {
		p.linef("\n%s", why)
	}
	for _, row := range r.Rows {
		where := "on switch " + doctor.Some(row.Switches)
		if len(row.Switches) == 0 {
			where = "on no switch"
		}
		if row.Group != "" {
			where = "in group " + row.Group + ", " + where
		}
		if row.Router != "" {
			where += ", on router " + row.Router
		}
		p.linef("\nRow %s, %s", row.Name, where)
		if row.Meaning != "" {
			p.linef("  (%s)", row.Meaning)
		}
		variables := map[string]string{}
		for name, value := range row.Variables {
			variables[name] = shown(value)
		}
		for _, line := range slices.Concat(pairs("vip ", row.VIPs, " -> "), pairs("variable ", variables, " = "), pairs("port of ", row.Mappings, " = ")) {
			p.linef("  %s", line)
		}
		if len(row.Options) > 0 {
			p.linef("  options %s", strings.Join(pairs("", row.Options, "="), " "))
		}
	}
	if r.Broken == nil {
		p.linef("\n%s", p.paint(green, "Nothing is broken."))
	} else {
		p.linef("\n%s %s\n   Fix: %s", p.paint(red, "Broken:"), r.Broken.What, r.Broken.Fix)
	}
	for _, fault := range r.Also {
		p.linef("  %s %s\n   Fix: %s", p.paint(yellow, "Also:"), fault.What, fault.Fix)
	}
}

func (p *page) frontend(f explain.Frontend) {
	p.linef("\n%s (%s, locality %s)", f.Address, f.Origin, f.Locality)
	if f.Rendering != nil {
		p.linef("  rendering: %s, because %s", f.Rendering.Rendering, f.Rendering.Because)
	}
	if f.Affinity {
		p.linef("  each client keeps to one backend")
	}
	if f.Locality == lb.Steered.String() {
		p.linef("  outside traffic is let in at: %s", cmp.Or(doctor.Some(f.Entries), "no node"))
	}
	for _, path := range f.Paths {
		p.linef("  from %s: %s", doctor.Some(path.Nodes), path.Outcome)
		var rows [][]string
		for _, b := range path.Backends {
			rows = append(rows, []string{b.String(), p.paint(green, "reached")})
		}
		for _, u := range path.Unused {
			rows = append(rows, []string{u.Backend.String(), "left out: " + u.Why})
		}
		p.table("    ", rows)
	}
}
