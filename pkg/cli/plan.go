package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// preview is what the controller would change.
type preview struct {
	Changes []changeSet `json:"changes"`
	// Behaviour is what clients would notice.
	Behaviour []remark `json:"behaviour"`
	Problems  []remark `json:"problems"`
}

// changeSet is the writes for one owner, or for all of them.
type changeSet struct {
	Owner string `json:"owner"`
	// Diff lines start with +, - or ~.
	Diff []string `json:"diff"`
}

type remark struct {
	Owner string `json:"owner,omitempty"`
	// Position is a file and a line.
	Position string    `json:"position,omitempty"`
	Reason   lb.Reason `json:"reason,omitempty"`
	Message  string    `json:"message"`
}

// shared stands for the owner of what belongs to none.
const shared = "Cluster"

func (a *app) planCommand() *cobra.Command {
	var files []string
	var recursive, all bool
	cmd := &cobra.Command{
		Use:   "plan [-f FILE...]",
		Short: "Show what the controller would change, and write nothing",
		Long: `Show what the controller would change, as a diff, and whose behaviour changes with it. Nothing is written.
It covers the whole cluster unless -n is given. The exit status is 1 if there is a difference.

With -f it reads manifests and contacts nothing. The exit status is then 1 if ovnlb would refuse an object or an address.`,
		Example: "  kubectl ovnlb plan --enable-ovn-lb-prefer-local\n  kubectl ovnlb plan -f manifests/ -R",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(files) > 0 {
				// The shell turns -f *.yaml into one flag and many arguments.
				return a.planFiles(append(files, args...), recursive)
			}
			if len(args) > 0 {
				return errors.New("files must follow -f")
			}
			if all {
				return a.planCluster(cmd.Context(), "")
			}
			return a.planCluster(cmd.Context(), *a.kube.Namespace)
		},
	}
	cmd.Flags().StringArrayVarP(&files, "filename", "f", nil, "Work offline on this `file`, directory, or - for standard input.")
	cmd.Flags().BoolVarP(&recursive, "recursive", "R", false, "Read the subdirectories of -f too.")
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "Cover every namespace, which is the default.")
	a.outputFlag(cmd)
	return cmd
}

func (a *app) planCluster(ctx context.Context, namespace string) error {
	s, err := a.openWithHealth(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	locality, err := s.locality(ctx)
	if err != nil && s.south != nil {
		return err
	}
	v := s.preview(namespace, locality)
	return foundIf(len(v.Changes) > 0, a.print(v, func(p *page) { p.preview(v) }))
}

// preview covers one namespace, or everything for "".
func (s *state) preview(namespace string, locality doctor.Locality) *preview {
	v := &preview{Changes: []changeSet{}, Behaviour: []remark{}, Problems: []remark{}}
	world, probed := s.world(locality), map[string]bool{}
	covers := func(owner lb.Owner) bool { return namespace == "" || s.namespaceOf(owner) == namespace }
	var balancers []lb.Balancer
	for _, owner := range s.owners() {
		a := s.assess(owner)
		balancers = append(balancers, a.Balancer)
		for _, subnet := range a.ProbeSubnets {
			probed[subnet] = true
		}
		if !covers(owner) {
			continue
		}
		if diff := slices.Concat(s.ruleObjectDiff(owner), diffOf(&a.change)); len(diff) > 0 {
			v.Changes = append(v.Changes, changeSet{owner.String(), diff})
		}
		if !a.change.Empty() {
			for _, effect := range world.Effects(&a.Balancer, &a.stored, &a.want) {
				v.Behaviour = append(v.Behaviour, remark{Owner: owner.String(), Message: effect})
			}
		}
		for _, p := range a.Problems {
			v.Problems = append(v.Problems, remark{Owner: owner.String(), Reason: p.Reason, Message: p.Message})
		}
	}
	for _, orphan := range world.Orphans(balancers) {
		if name := shared; covers(orphan.Owner) {
			if orphan.Owner != (lb.Owner{}) {
				name = orphan.Owner.String()
			}
			v.Behaviour = append(v.Behaviour, remark{Owner: name, Message: orphan.Effect})
		}
	}
	if namespace == "" {
		s.previewShared(v, probed)
	}
	return v
}

func (s *state) previewShared(v *preview, probed map[string]bool) {
	var diff, objects []string
	for _, change := range s.mirror.DiffAttachments(s.cluster.Switches(), s.cluster.Nodes()) {
		diff = append(diff, diffOf(&change)...)
		for _, link := range change.Links {
			if !link.Attach && link.Switch != "" {
				v.Behaviour = append(v.Behaviour, remark{Owner: shared, Message: fmt.Sprintf("pods of Subnet %s will lose the VIPs of %s", link.Switch, link.Group)})
			}
		}
	}
	work := s.cluster.PlanProbeVips(probed, true)
	for _, vip := range work.Create {
		objects = append(objects, "+ Vip "+vip.Name+", for health checks")
	}
	for _, vip := range work.Adopt {
		objects = append(objects, "~ Vip "+vip.Name+": adopt")
	}
	for _, vip := range work.Delete {
		objects = append(objects, "- Vip "+vip.Name)
	}
	for subnet := range s.cluster.WrongRouterMACs(s.mirror.RouterMAC) {
		objects = append(objects, "~ Subnet "+subnet+": annotation "+apis.AnnotationRouterMAC)
	}
	if diff = append(diff, slices.Sorted(slices.Values(objects))...); len(diff) > 0 {
		v.Changes = append(v.Changes, changeSet{shared, diff})
	}
}

// ruleObjectDiff lists the writes to a rule's Service and Endpoints.
func (s *state) ruleObjectDiff(owner lb.Owner) []string {
	if owner.Kind != lb.Rule {
		return nil
	}
	var diff []string
	for _, service := range s.cluster.StaleServices(owner.Name) {
		diff = append(diff, "- Service "+object.Name{Namespace: service.Namespace, Name: service.Name}.String())
	}
	rule := s.rule(owner)
	if rule == nil || len(rule.Problems) > 0 {
		return diff
	}
	name := rule.ServiceName().String()
	switch have := s.cluster.ServiceOf(rule); {
	case have == nil && rule.Selector != nil:
		diff = append(diff, "+ Service "+name+"; the rule's backends are known only once it exists")
	case have == nil:
		diff = append(diff, "+ Service "+name)
	case !have.Serves(rule):
		return diff
	case !have.Generated():
		diff = append(diff, "~ Service "+name+": adopt")
	case !equality.Semantic.DeepEqual(rule.WantService(have.Object), have.Object):
		diff = append(diff, "~ Service "+name)
	}
	if _, differ := s.cluster.WantEndpoints(rule); differ {
		diff = append(diff, "~ Endpoints "+name)
	}
	return diff
}

func (p *page) preview(v *preview) {
	for _, set := range v.Changes {
		p.linef("%s", p.paint(bold, set.Owner))
		for _, line := range set.Diff {
			p.linef("%s", p.paint(map[byte]colour{'+': green, '-': red, '~': yellow}[line[0]], line))
		}
		p.linef("")
	}
	p.remarks("Behaviour that will change:", v.Behaviour)
	p.remarks("Problems:", v.Problems)
	if len(v.Changes) == 0 {
		p.linef("No changes.")
	} else {
		p.linef("%s, %s of behaviour, %s. Nothing was written.", count(len(v.Changes), "difference"), count(len(v.Behaviour), "change"), count(len(v.Problems), "problem"))
	}
}

func (p *page) remarks(title string, remarks []remark) {
	if len(remarks) == 0 {
		return
	}
	p.linef("%s", p.paint(yellow, title))
	for _, r := range remarks {
		if r.Position != "" {
			r.Position += ": "
		}
		p.linef("  %s%s: %s", r.Position, r.Owner, r.Message)
	}
	p.linef("")
}
