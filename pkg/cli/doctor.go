package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/southbound"
)

// doctorReport is the doctor's output.
type doctorReport struct {
	Findings []doctor.Finding `json:"findings"`
	Passed   []doctor.Check   `json:"passed"`
	// Renderings say how each kind of locality is rendered, and why.
	Renderings []doctor.Rendering `json:"renderings"`
	// Unchecked says why a check lacked some of its facts.
	Unchecked unchecked `json:"unchecked,omitempty"`
}

type unchecked map[doctor.Check]string

func (u unchecked) note(err error, checks ...doctor.Check) {
	for _, check := range checks {
		if err != nil {
			u[check] = err.Error()
		}
	}
}

func (a *app) doctorCommand() *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use: "doctor", Args: cobra.NoArgs,
		Short: "Check the installation, and give the fix for each finding",
		Long:  "Check the whole installation, and give the fix for each finding. The exit status is 1 if there is an error.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := a.openBoth(cmd.Context())
			if err != nil {
				return err
			}
			defer s.close()
			c := s.doctorReport(cmd.Context())
			failed := slices.ContainsFunc(c.Findings, func(f doctor.Finding) bool { return strict || f.Severity == doctor.Error })
			return foundIf(failed, a.print(c, func(p *page) { p.doctorReport(c) }))
		},
	}
	cmd.Flags().BoolVar(&strict, "strict", false, "Exit with 1 for a warning too.")
	a.outputFlag(cmd)
	return cmd
}

// trafficFacts gathers the facts that can explain why a VIP does not answer. The caller sets Balancers.
func (s *snapshot) trafficFacts(ctx context.Context) (*doctor.Facts, unchecked) {
	facts := &doctor.Facts{
		Cluster: s.cluster, GlobalOptions: s.mirror.GlobalOptions(), Foreign: s.mirror.Foreign(),
		Newer: doctor.NewerFormats(s.mirror.Owners(), s.mirror.Served), Mode: s.inputs.Options.Mode, RouterMAC: s.mirror.RouterMAC,
	}
	unread := unchecked{}
	err := errNoSouthbound
	if s.south == nil {
		unread.note(err, doctor.NorthdLocality)
	} else {
		facts.Features = s.southMirror.Features()
		facts.Chassis, err = southbound.Chassis(ctx, s.south)
	}
	unread.note(err, doctor.NodeChassis)
	facts.Workloads, err = s.finder.Workloads(ctx, s.controller)
	unread.note(err, doctor.Controller, doctor.NodeDaemon)
	unread.note(s.readSpeakers(ctx, facts), doctor.Announcer, doctor.PoolExcluded)
	return facts, unread
}

// readSpeakers adds MetalLB's pools, and the objects that say which node announces an ingress IP.
func (s *snapshot) readSpeakers(ctx context.Context, facts *doctor.Facts) (err error) {
	facts.Pools, err = s.finder.Pools(ctx)
	if err != nil {
		return err
	}
	facts.Speakers, err = s.finder.Speakers(ctx)
	return err
}

// facts gathers the input of every check.
func (s *snapshot) facts(ctx context.Context) (*doctor.Facts, unchecked) {
	facts, unread := s.trafficFacts(ctx)
	if facts.Features.PreferLocal.IPv4 == ovn.Unproven && facts.Mode == lb.ModeNative && unread[doctor.NorthdLocality] == "" {
		unread.note(errors.New("what northd does with prefer_local_backend is not known yet: it has answered no canary row"), doctor.NorthdLocality)
	}
	var err error
	facts.KubeOVN, err = s.finder.KubeOVN(ctx)
	unread.note(err, doctor.KubeOVNBalancer, doctor.KubeOVNGC, doctor.KubeOVNMemory, doctor.Unserved)
	facts.VpcDNSes, err = s.finder.Names(ctx, "vpc-dnses")
	unread.note(err, doctor.Unserved)
	facts.ServesVpcDNS = s.controller.Settings.VpcDNSNamespace != ""
	facts.Leftovers, err = s.finder.Leftovers(ctx)
	unread.note(err, doctor.KubeOVNLeftovers)
	for _, owner := range s.owners() {
		assessed := s.assess(owner)
		facts.Balancers = append(facts.Balancers, assessed.Balancer)
		if !assessed.change.Empty() {
			facts.Stale = append(facts.Stale, owner.String())
		}
	}
	if !s.assess(ovn.ClusterOwner()).change.Empty() {
		facts.Stale = append(facts.Stale, "the node variables or canary rows")
	}
	if len(s.switchChanges()) > 0 {
		facts.Stale = append(facts.Stale, "the switches")
	}
	return facts, unread
}

func (s *snapshot) doctorReport(ctx context.Context) *doctorReport {
	facts, unread := s.facts(ctx)
	unread.note(s.readLag(ctx, facts), doctor.NodeLag)
	checks := doctor.Checks()
	if s.proxyPods(ctx) == nil {
		checks = slices.DeleteFunc(checks, func(check doctor.Check) bool { return slices.Contains(doctor.ProxyChecks(), check) })
	} else {
		var err error
		facts.Hosts, err = s.finder.Hosts(ctx, s.cluster.Nodes())
		unread.note(err, doctor.ProxyChecks()...)
	}
	c := &doctorReport{Findings: append([]doctor.Finding{}, doctor.Examine(facts)...), Passed: []doctor.Check{}, Renderings: s.renderings(), Unchecked: unread}
	for _, check := range checks {
		if unread[check] == "" && !slices.ContainsFunc(c.Findings, func(f doctor.Finding) bool { return f.Check == check }) {
			c.Passed = append(c.Passed, check)
		}
	}
	return c
}

func (p *page) doctorReport(c *doctorReport) {
	const most = 10
	tally := map[doctor.Severity]int{}
	for _, check := range doctor.Checks() {
		if slices.Contains(c.Passed, check) {
			p.linef("%s %s", p.paint(green, "ok     "), check)
		}
		seen := 0
		for _, f := range c.Findings {
			if f.Check != check {
				continue
			}
			label := p.paint(yellow, "warning")
			tally[f.Severity]++
			if f.Severity == doctor.Error {
				label = p.paint(red, "error  ")
			}
			seen++
			if seen <= most {
				p.linef("%s %s: %s\n        Fix: %s", label, check, f.Message, f.Fix)
			}
		}
		if seen > most {
			p.linef("        and %d more, which -o yaml lists", seen-most)
		}
		if why := c.Unchecked[check]; why != "" {
			p.linef("%s %s: %s", p.paint(yellow, "unknown"), check, why)
		}
	}
	rows := [][]string{{"LOCALITY", "FAMILY", "RENDERING", "BECAUSE"}}
	for _, r := range c.Renderings {
		rows = append(rows, []string{string(r.Behaviour), string(r.Family), string(r.Rendering), r.Because})
	}
	p.linef("")
	p.table("", rows)
	p.linef("\n%s, %s, %d not fully checked.", count(tally[doctor.Error], "error"), count(tally[doctor.Warning], "warning"), len(c.Unchecked))
}
