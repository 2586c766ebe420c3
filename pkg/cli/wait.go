package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/southbound"
)

const (
	lagPoll = 100 * time.Millisecond
	// lagPatience is how long a node may take over a change before it is named.
	lagPatience = 5 * time.Second
)

// waitReport is the output of wait.
type waitReport struct {
	Owner string `json:"owner"`
	Live  bool   `json:"live"`
	// Reason says why the owner is not live, and Lagging names the nodes if they are the reason.
	Reason  string   `json:"reason,omitempty"`
	Lagging []string `json:"lagging,omitempty"`
	// final means that more time would not help.
	final bool
}

// waiter waits for one owner.
type waiter struct {
	*app
	owner    lb.Owner
	deleted  bool
	deadline time.Time
}

func (a *app) waitCommand() *cobra.Command {
	w := &waiter{app: a}
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "wait (" + strings.Join(ownerForms(), " | ") + ")",
		Short: "Wait until a change is live on every node, and name the nodes that lag",
		Long: `Wait until OVN holds what a Service or a rule and its EndpointSlices say now, and every node has applied that.
The exit status is 1 if the time runs out, or if the object is refused.`,
		Example:           "  kubectl ovnlb wait svc/web -n shop --timeout 2m",
		ValidArgsFunction: a.completeOwners,
		RunE: func(cmd *cobra.Command, args []string) error {
			namespace, err := a.namespace()
			owner, ownerErr := parseOwnerArguments(args, namespace)
			if err := cmp.Or(ownerErr, err); err != nil {
				return err
			}
			w.owner, w.deadline = owner, time.Now().Add(timeout)
			report, err := w.wait(cmd.Context())
			if err != nil {
				return err
			}
			return foundIf(!report.Live, a.print(report, func(p *page) { p.waitReport(report, w.deleted) }))
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", time.Minute, "How long to wait.")
	cmd.Flags().BoolVar(&w.deleted, "deleted", false, "Wait until the object is gone, and no node balances its addresses.")
	a.outputFlag(cmd)
	return cmd
}

// parseOwnerArguments takes KIND/NAME or KIND NAME.
func parseOwnerArguments(args []string, namespace string) (lb.Owner, error) {
	text := strings.Join(args, "/")
	owner, err := parseOwner(text, namespace)
	if err != nil {
		return owner, fmt.Errorf("expected %s, and got %q", strings.Join(ownerForms(), " or "), text)
	}
	return owner, nil
}

func (w *waiter) wait(ctx context.Context) (*waitReport, error) {
	for {
		began := time.Now()
		report, err := w.attempt(ctx)
		if err != nil || report.Live || report.final || time.Now().After(w.deadline) {
			return report, err
		}
		w.notef("waiting: %s", report.Reason)
		// Each attempt lists the whole cluster, so a large one is asked less often.
		if err := sleep(ctx, min(lagPoll+time.Since(began), time.Until(w.deadline))); err != nil {
			return nil, err
		}
	}
}

func (w *waiter) attempt(ctx context.Context) (*waitReport, error) {
	s, err := w.openBoth(ctx)
	if err != nil {
		return nil, err
	}
	defer s.close()
	if s.south == nil {
		return nil, fmt.Errorf("cannot tell what the nodes have applied: %w", errNoSouthbound)
	}
	report, assessed := &waitReport{Owner: w.owner.String()}, s.assess(w.owner)
	if _, exists := cluster.RequestOf(s.cluster, w.owner); !exists && !w.deleted {
		return nil, fmt.Errorf("%s not found; --deleted waits for a deletion", w.owner)
	}
	if assessed.Refused && !w.deleted {
		report.Reason, report.final = "it is refused"+problemsOf(assessed), true
		return report, nil
	}
	report.Reason, err = w.obstacle(ctx, s, assessed)
	if err != nil || report.Reason != "" {
		return report, err
	}
	if err := s.session.Mark(ctx); err != nil {
		return nil, fmt.Errorf("ask the nodes to report: %w", err)
	}
	sequence, nodes := s.session.Sequence(), s.cluster.Nodes()
	// Even when the time has run out, the nodes get a second in which to answer.
	patience := max(time.Second, min(lagPatience, time.Until(w.deadline)))
	report.Lagging, err = s.awaitNodes(ctx, nodes, sequence, patience)
	if err == nil && len(report.Lagging) > 0 && time.Now().Before(w.deadline) {
		w.notef("waiting for node %s", doctor.Some(report.Lagging))
		report.Lagging, err = s.awaitNodes(ctx, nodes, sequence, time.Until(w.deadline))
	}
	if len(report.Lagging) > 0 {
		report.Reason = fmt.Sprintf("node %s has not applied it", doctor.Some(report.Lagging))
	}
	report.Live, report.final = len(report.Lagging) == 0, true
	return report, err
}

func problemsOf(a *assessment) string {
	var text strings.Builder
	for _, p := range a.Problems {
		text.WriteString("; " + p.Message)
	}
	return text.String()
}

// obstacle returns what must happen before the nodes are asked, or "".
func (w *waiter) obstacle(ctx context.Context, s *snapshot, a *assessment) (string, error) {
	request, exists := cluster.RequestOf(s.cluster, w.owner)
	write := pending(a, s.assess(ovn.ClusterOwner()))
	switch {
	case exists && w.deleted:
		return "it still exists", nil
	case write != "":
		return "the controller has yet to " + write, nil
	case w.deleted:
		return "", nil
	case a.Objects.Service != nil:
		return "the controller has yet to write the rule's Service", nil
	case len(a.Frontends) == 0:
		return "ovnlb serves none of its addresses" + problemsOf(a), nil
	case len(s.switchChanges()) > 0:
		return "the controller has yet to update the switches", nil
	}
	if reason, err := s.lackingSlices(ctx, &request); reason != "" || err != nil {
		return reason, err
	}
	return s.lackingDaemons(ctx, a)
}

// lackingSlices notices a new Service that Kubernetes has not got to. It makes a slice for any selector, even if no pod matches.
func (s *snapshot) lackingSlices(ctx context.Context, request *cluster.Request) (string, error) {
	name := cluster.Name{Namespace: request.Owner.Namespace, Name: request.Owner.Name}
	if request.Rule != nil {
		name = request.Rule.ServiceName()
	}
	if len(s.cluster.SlicesOf(name).Slices) > 0 {
		return "", nil
	}
	service, err := s.finder.Kube.CoreV1().Services(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && len(service.Spec.Selector) > 0 {
		return "Kubernetes has yet to make its EndpointSlices", nil
	}
	return "", err
}

// lackingDaemons names the nodes that cannot steer an owner's ingress IPs. A daemon is ready while its flows follow the cluster.
func (s *snapshot) lackingDaemons(ctx context.Context, a *assessment) (string, error) {
	if !slices.ContainsFunc(a.Frontends, func(f lb.Frontend) bool { return f.Locality == lb.Steered }) {
		return "", nil
	}
	workloads, err := s.finder.Workloads(ctx, s.controller)
	if err != nil {
		return "", err
	}
	var lacking []string
	for _, node := range s.cluster.Nodes() {
		if node.ChassisID != "" && !workloads.Daemons[node.Name] {
			lacking = append(lacking, node.Name)
		}
	}
	if len(lacking) == 0 {
		return "", nil
	}
	return "no daemon is ready on node " + doctor.Some(lacking), nil
}

// awaitNodes returns the nodes that have not reached a value of nb_cfg within a time.
func (s *snapshot) awaitNodes(ctx context.Context, nodes []lb.Node, sequence int64, patience time.Duration) ([]string, error) {
	for deadline := time.Now().Add(patience); ; {
		lagging, err := southbound.Lagging(ctx, s.south, nodes, sequence)
		if err != nil || len(lagging) == 0 || time.Now().After(deadline) {
			return lagging, err
		}
		if err := sleep(ctx, lagPoll); err != nil {
			return nil, err
		}
	}
}

// readLag adds the nodes that lag behind the writes which the controller has marked. It writes nothing itself.
func (s *snapshot) readLag(ctx context.Context, facts *doctor.Facts) (err error) {
	if s.south == nil {
		return errNoSouthbound
	}
	// Another check reports the nodes whose chassis is not in the database.
	nodes := slices.DeleteFunc(slices.Clone(s.cluster.Nodes()), func(node lb.Node) bool { return !facts.Chassis[node.ChassisID] })
	facts.Lagging, err = s.awaitNodes(ctx, nodes, s.session.Sequence(), lagPatience)
	return err
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pause):
		return nil
	}
}

func (p *page) waitReport(r *waitReport, deleted bool) {
	state := "live"
	if deleted {
		state = "gone"
	}
	if r.Live {
		p.linef("%s is %s on every node.", r.Owner, state)
		return
	}
	p.linef("%s is not %s: %s.", r.Owner, state, r.Reason)
	if len(r.Lagging) > 0 {
		p.linef("Fix: %s", doctor.LagFix)
	}
}
