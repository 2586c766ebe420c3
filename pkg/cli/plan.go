package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ovnlb/ovnlb/pkg/cli/explain"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/controller/rules"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// preview is what the controller would change.
type preview struct {
	Changes []changeSet `json:"changes"`
	// Waiting holds the writes that the controller's rate limit defers. They do not count as a difference.
	Waiting []changeSet `json:"waiting,omitempty"`
	// Behaviour is what clients would notice.
	Behaviour []remark `json:"behaviour"`
	Problems  []remark `json:"problems"`
}

// changeSet is the writes for one owner, or for all of them.
type changeSet struct {
	Owner string `json:"owner"`
	// Diff lines start with +, - or ~.
	Diff []string `json:"diff"`
	// brief says each change once, where Diff has it for each row and chassis.
	brief []string
}

type remark struct {
	Owner string `json:"owner,omitempty"`
	// Position is a file and a line.
	Position string    `json:"position,omitempty"`
	Reason   lb.Reason `json:"reason,omitempty"`
	Message  string    `json:"message"`
}

// shared is printed as the owner of whatever belongs to no Service or rule.
const shared = "Cluster"

func (a *app) planCommand() *cobra.Command {
	var files []string
	var recursive, all bool
	cmd := &cobra.Command{
		Use:   "plan [-f FILE...]",
		Short: "Show what the controller would change, and write nothing",
		Long: `Show what the controller would change, and whose behaviour changes with it; -o wide has the rows. Nothing is written.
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
	a.outputFlag(cmd, "wide")
	return cmd
}

func (a *app) planCluster(ctx context.Context, namespace string) error {
	s, err := a.openBoth(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	common := s.assess(ovn.ClusterOwner())
	reader, err := s.liveReader(ctx, common)
	if err != nil {
		return err
	}
	v := s.preview(namespace, common, reader)
	if s.inputs.Options.Mode == lb.ModeAuto && s.inputs.Features.Pending() && !s.inferred {
		a.notef("northd has not been asked yet what it can do, so locality is planned as keyed rows; clients get the same from any rendering")
	}
	return foundIf(len(v.Changes) > 0, a.print(v, func(p *page) { p.preview(v, a.output == "wide") }))
}

// preview covers one namespace, or everything for "". common is the assessment of ovn.ClusterOwner.
func (s *planner) preview(namespace string, common *assessment, reader *explain.Reader) *preview {
	v := &preview{Changes: []changeSet{}, Behaviour: []remark{}, Problems: []remark{}}
	covers := func(owner lb.Owner) bool { return namespace == "" || s.namespaceOf(owner) == namespace }
	var balancers []lb.Balancer
	for _, owner := range s.owners() {
		a := s.assess(owner)
		balancers = append(balancers, a.Balancer)
		if covers(owner) {
			v.addOwner(a, reader)
		}
	}
	for _, orphan := range reader.Orphans(balancers) {
		if name := shared; covers(orphan.Owner) {
			if orphan.Owner != (lb.Owner{}) {
				name = orphan.Owner.String()
			}
			v.Behaviour = append(v.Behaviour, remark{Owner: name, Message: orphan.Effect})
		}
	}
	if namespace == "" {
		s.previewShared(v, common)
		v.addNewerRows(slices.Concat(common.Stored.Rows, reader.Foreign))
	}
	return v
}

func (v *preview) addOwner(a *assessment, reader *explain.Reader) {
	owner := a.Owner.String()
	if diff := slices.Concat(ruleObjectDiff(&a.Objects), diffOf(&a.change)); len(diff) > 0 {
		brief := slices.Concat(ruleObjectDiff(&a.Objects), summaryOf(&a.change, &a.Stored, &a.Plan))
		v.Changes = append(v.Changes, changeSet{owner, diff, brief})
	}
	if !a.deferred.Empty() {
		v.Waiting = append(v.Waiting, changeSet{Owner: owner, Diff: diffOf(&a.deferred)})
	}
	if !a.change.Empty() {
		for _, effect := range reader.Effects(&a.Balancer, &a.Stored, &a.Plan) {
			v.Behaviour = append(v.Behaviour, remark{Owner: owner, Message: effect})
		}
	}
	for _, p := range a.Problems {
		v.Problems = append(v.Problems, remark{Owner: owner, Reason: p.Reason, Message: p.Message})
	}
}

// addNewerRows reports the rows of a newer format that belong to no known Service or rule.
func (v *preview) addNewerRows(rows []*ovn.Row) {
	for _, row := range rows {
		if format := row.NewerFormat(); format != "" {
			message := fmt.Sprintf("the row %s is of format %.16s, which a later release of ovnlb wrote; it is left as it is", row.Name, format)
			v.Problems = append(v.Problems, remark{Owner: shared, Reason: lb.NewerFormat, Message: message})
		}
	}
}

func (s *planner) previewShared(v *preview, common *assessment) {
	var diff, objects []string
	if !common.change.Empty() {
		diff = append(diff, commonDiff(&common.change))
	}
	if !common.deferred.Empty() {
		v.Waiting = append(v.Waiting, changeSet{Owner: shared, Diff: []string{commonDiff(&common.deferred)}})
	}
	for _, change := range s.switchChanges() {
		diff = append(diff, diffOf(&change)...)
		for _, link := range change.Links {
			if !link.Attach && link.Switch != "" {
				message := fmt.Sprintf("pods of Subnet %s will lose the VIPs of %s", link.Switch, link.Group)
				v.Behaviour = append(v.Behaviour, remark{Owner: shared, Message: message})
			}
		}
	}
	for _, vip := range cluster.ProbeVips(s.cluster) {
		objects = append(objects, "- Vip "+vip.Name)
	}
	for subnet := range rules.WrongRouterMACs(s.cluster, s.mirror.RouterMAC) {
		objects = append(objects, "~ Subnet "+subnet+": annotation "+apis.AnnotationRouterMAC)
	}
	for subnet := range cluster.All[*cluster.Subnet](s.cluster) {
		if cluster.NeedsEnableLB(s.cluster, subnet) && !slices.ContainsFunc(s.mirror.Foreign(), doctor.ShowsKubeOVNBalancing) {
			objects = append(objects, "~ Subnet "+subnet.Name+": enableLb: true")
		}
	}
	diff = append(diff, slices.Sorted(slices.Values(objects))...)
	if len(diff) > 0 {
		v.Changes = append(v.Changes, changeSet{shared, diff, diff})
	}
}

func (p *page) preview(v *preview, wide bool) {
	for _, set := range v.Changes {
		p.linef("%s", p.paint(bold, set.Owner))
		lines := set.brief
		if wide {
			lines = set.Diff
		}
		for _, line := range lines {
			p.linef("%s", p.paint(map[byte]colour{'+': green, '-': red, '~': yellow}[line[0]], line))
		}
		p.linef("")
	}
	if len(v.Waiting) > 0 {
		var owners []string
		for _, set := range v.Waiting {
			owners = append(owners, set.Owner)
		}
		p.linef("In sync, with a write that waits for the controller's pacer: %s\n", doctor.Some(owners))
	}
	p.remarks("Behaviour that will change:", v.Behaviour)
	p.remarks("Problems:", v.Problems)
	if len(v.Changes) == 0 {
		p.linef("No changes.")
	} else {
		p.linef("%s, %s of behaviour, %s. Nothing was written.",
			count(len(v.Changes), "difference"), count(len(v.Behaviour), "change"), count(len(v.Problems), "problem"))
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
