package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/spf13/cobra"

	"github.com/ovnlb/ovnlb/pkg/cli/explain"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

func (a *app) explainCommand() *cobra.Command {
	var from, protocol string
	var probing probeOptions
	cmd := &cobra.Command{
		Use:   "explain (" + strings.Join(ownerForms(), " | ") + " | IP[:PORT[/PROTOCOL]])",
		Short: "Say what is broken on the way to a VIP, and which backends a client reaches",
		Long: `Follow a connection from its client to the backend's socket, and say first what is broken. The exit status is 1 if something is.
Steps that could not be checked are named. Network policies and the nodes' flows need --from.

Only --probe sends packets. From a pod, it adds an ephemeral container to that pod. From outside, it connects from this machine,
or for an ADDRESS that this machine lacks, it puts frames on the bridge of the announcing node.`,
		Example: `  kubectl ovnlb explain svc/web -n shop --from pod/client --probe
  kubectl ovnlb explain 198.51.100.16:443 --from outside/203.0.113.9`,
		ValidArgsFunction: a.completeOwners,
		RunE: func(cmd *cobra.Command, args []string) error {
			namespace, err := a.namespace()
			asked, subjectErr := parseSubject(strings.Join(args, "/"), protocol, namespace)
			client, fromErr := parseClient(from, namespace)
			if fromErr == nil && probing.on && !client.outside && !client.host && client.pod.Name == "" {
				fromErr = errors.New("--probe needs a client: --from pod/NAME or --from outside")
			}
			if err := cmp.Or(subjectErr, fromErr, err); err != nil {
				return err
			}
			report, err := a.explain(cmd.Context(), asked, client, probing)
			if err != nil {
				return err
			}
			err = a.print(report, func(p *page) { p.report(report, a.output == "wide") })
			if err == nil && probing.on && report.Broken == nil && len(report.Probes) == 0 {
				return errors.New("no connection was made: " + report.Gap(explain.CheckProbe))
			}
			return foundIf(report.Broken != nil, err)
		},
	}
	cmd.Flags().StringVar(&from, "from", "",
		"The `client`: pod/NAME, pod/NAMESPACE/NAME, node/NAME for any pod there, host/NAME for the node itself, outside, or outside/ADDRESS. The default is every node.")
	cmd.Flags().StringVar(&protocol, "protocol", "", "The client's `protocol`: TCP, UDP or SCTP. The default is each that is served.")
	cmd.Flags().BoolVar(&probing.on, "probe", false, "Make real connections from the client's place, and say how far they came.")
	cmd.Flags().StringVar(&probing.image, "image", "", imageUsage)
	_ = cmd.RegisterFlagCompletionFunc("from", a.completeClients)
	a.outputFlag(cmd, "wide")
	return cmd
}

type probeOptions struct {
	on    bool
	image string
}

func (a *app) explain(ctx context.Context, asked subject, from clientName, probing probeOptions) (*explain.Report, error) {
	s, err := a.openBoth(ctx)
	if err != nil {
		return nil, err
	}
	defer s.close()
	owner, err := s.ownerOf(asked, from)
	if err != nil {
		return nil, err
	}
	var nodePortOn string
	if s.proxies = s.proxyPods(ctx); s.proxies != nil {
		if service, node := s.nodePortOwner(asked.address); node != "" {
			owner, nodePortOn = service, node
		}
	}
	if owner == (lb.Owner{}) {
		fault := &explain.Fault{What: "no Service or rule has the address " + asked.address.Addr().String(), Fix: "kubectl ovnlb list -A shows those that exist."}
		return &explain.Report{Frontends: []explain.Frontend{}, Rows: []explain.Row{}, Broken: fault}, nil
	}
	assessed, common := s.assess(owner), s.assess(ovn.ClusterOwner())
	q := explain.Question{
		Balancer: &assessed.Balancer, Stored: &assessed.Stored, Want: &assessed.Plan, Only: asked.address, Protocol: asked.protocol,
		Pending: pending(assessed, common), Uses: assessed.Uses, Inferred: s.inferred, Selection: s.selection(ctx, owner),
	}
	request, _ := cluster.RequestOf(s.cluster, owner)
	q.NodePortOn, q.Exposed = nodePortOn, isExposed(request)
	q.From, err = s.client(ctx, from, cmp.Or(assessed.VPC, s.mirror.Served(owner).VPC))
	if err != nil {
		return nil, err
	}
	facts, unread := s.trafficFacts(ctx)
	if len(unread) > 0 && s.south != nil {
		a.notef("some causes could not be checked; kubectl ovnlb doctor says which")
	}
	facts.Balancers = []lb.Balancer{assessed.Balancer}
	q.Findings, q.Announcing = doctor.Examine(facts), announcing(facts, owner)
	reader, err := s.liveReader(ctx, common)
	if err != nil {
		return nil, err
	}
	report := s.follow(ctx, reader, q)
	if !probing.on {
		return &report, nil
	}
	if err := s.probe(ctx, reader.Probes(q, &report), from, probing.image, &report); err != nil {
		return nil, fmt.Errorf("--probe: %w", err)
	}
	return &report, nil
}

// follow answers a Question from OVN, from the nodes' tables, or from both.
func (s *snapshot) follow(ctx context.Context, reader *explain.Reader, q explain.Question) explain.Report {
	report := explain.NewReport(q)
	if s.proxies == nil || !q.IsForHosts() {
		report = reader.Explain(q)
		queries := reader.Queries(q, &report)
		s.runQueries(ctx, queries)
		queries.Evaluate(&report)
	}
	if s.proxies != nil {
		s.explainHosts(ctx, reader, q, &report)
	}
	return report
}

// announcing returns who announces each of an owner's ingress IPs.
func announcing(facts *doctor.Facts, owner lb.Owner) map[netip.Addr]doctor.Announcing {
	byIP := map[netip.Addr]doctor.Announcing{}
	request, _ := cluster.RequestOf(facts.Cluster, owner)
	for _, vip := range request.VIPs {
		if vip.Origin == lb.IngressIP {
			byIP[vip.IP] = facts.Announcing(request.Service.Key(), vip.IP)
		}
	}
	return byIP
}

// selection reads an owner's Service and the pods that it selects. It returns nil if it cannot.
func (s *snapshot) selection(ctx context.Context, owner lb.Owner) *explain.Selection {
	name := cluster.Name{Namespace: owner.Namespace, Name: owner.Name}
	if request, _ := cluster.RequestOf(s.cluster, owner); request.Rule != nil {
		name = request.Rule.ServiceName()
	}
	service, err := s.finder.Kube.CoreV1().Services(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	if len(service.Spec.Selector) == 0 {
		return &explain.Selection{Service: service}
	}
	pods, err := s.finder.Kube.CoreV1().Pods(name.Namespace).List(ctx, metav1.ListOptions{LabelSelector: labels.Set(service.Spec.Selector).String()})
	if err != nil {
		s.finder.Notef("the backends' pods were not read: %v", err)
		return nil
	}
	return &explain.Selection{Service: service, Pods: pods.Items}
}

// pending summarises the writes that an owner still needs, including a stale node variable that its rows use.
func pending(a, common *assessment) string {
	if !a.change.Empty() {
		return a.change.Summary()
	}
	checked := map[string]bool{}
	for _, v := range common.change.Variables {
		if !checked[v.Name] && slices.ContainsFunc(a.Stored.Rows, func(row *ovn.Row) bool { return row.IsTemplate() && row.Uses(v.Name) }) {
			return "write the variable " + v.Name + " of chassis " + v.Chassis
		}
		checked[v.Name] = true
	}
	return ""
}
