package soak_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ovnlb/ovnlb/test/lab"
)

// expectFreshRows waits until the database equals what a new controller writes into an empty copy
// of it. The replicas are left alone, so nothing but their own work can get it there.
func (c *cluster) expectFreshRows() (lines int, err error) {
	// This comes first, since the new controller would mend generated objects too.
	if err := lab.Poll(patience, func() error { return errors.Join(c.checkPrograms(), c.checkOwners(), c.checkVerdicts()) }); err != nil {
		return 0, err
	}
	server, address, err := c.ForkNorthbound()
	if err != nil {
		return 0, err
	}
	reference, err := c.StartController(lab.ProgramOptions{Args: slices.Concat(c.flags, []string{"--leader-elect=false", "--ovn-nb-addr=" + address})})
	if err != nil {
		return 0, err
	}
	if err := reference.WaitReady(); err != nil {
		return 0, err
	}
	err = lab.Poll(patience, func() error {
		want, wantErr := c.Balancing(address)
		got, gotErr := c.Balancing(c.NBSocket)
		lines = len(got)
		return errors.Join(wantErr, gotErr, differ("the database and a fresh sync", withoutHistory(want), withoutHistory(got)))
	})
	return lines, errors.Join(err, reference.Stop(), server.Kill())
}

// withoutHistory drops what a fresh sync cannot know: that a Service with no backend has had some, which confirmed
// its VPC; which backends a router had before; and which backends with affinity have changed their node.
func withoutHistory(lines []string) []string {
	lines = slices.DeleteFunc(lines, func(line string) bool {
		isLocalAffinity := strings.Contains(line, "/affinity") && (strings.Contains(line, "ovnlb.io/node/") || strings.Contains(line, "-moved"))
		return strings.Contains(line, "/draining") || isLocalAffinity || strings.Contains(line, " holds ") && strings.Contains(line, "/affinity")
	})
	for i, line := range lines {
		lines[i] = strings.Replace(line, " ovnlb.io/vpc-assumed:true", "", 1)
	}
	return lines
}

func differ(what string, want, got []string) error {
	if slices.Equal(want, got) {
		return nil
	}
	return fmt.Errorf("%s differ (-want +got):\n%s", what, cmp.Diff(want, got))
}

func (c *cluster) checkPrograms() error {
	programs := slices.Clone(c.controllers)
	for _, n := range c.Nodes {
		programs = append(programs, n.Daemon, n.Proxy)
	}
	var errs []error
	for _, p := range programs {
		errs = append(errs, p.Healthy(), p.Ready())
	}
	return errors.Join(errs...)
}

// checkOwners needs none of ovnlb's code: each Service has rows, each rule its Service, and nothing outlives its object.
func (c *cluster) checkOwners() error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	services, servicesErr := c.Kube.CoreV1().Services("default").List(ctx, metav1.ListOptions{})
	rules, rulesErr := c.Dynamic.Resource(lab.SwitchLBRules).List(ctx, metav1.ListOptions{})
	routerRules, routerRulesErr := c.Dynamic.Resource(lab.RouterLBRules).List(ctx, metav1.ListOptions{})
	rows, rowsErr := c.Rows("")
	nodes, nodesErr := c.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	templates, templatesErr := c.NBList("Chassis_Template_Var")
	if err := errors.Join(servicesErr, rulesErr, routerRulesErr, rowsErr, nodesErr, templatesErr); err != nil {
		return err
	}
	// The canary row belongs to no object.
	want, got := sets.New("rows of Service/_ovnlb/cluster"), sets.New[string]()
	for _, row := range rows {
		got.Insert("rows of " + row.Owner())
	}
	for _, s := range services.Items {
		if s.Spec.ClusterIP == corev1.ClusterIPNone {
			got.Insert("generated " + s.Name)
		} else {
			want.Insert("rows of Service/default/" + s.Name)
		}
	}
	for _, r := range rules.Items {
		want.Insert("generated slr-" + r.GetName())
		// One that has lost its address to another has no rows.
		got.Delete("rows of SwitchLBRule/" + r.GetName())
	}
	for _, r := range routerRules.Items {
		want.Insert("generated rlr-" + r.GetName())
		got.Delete("rows of RouterLBRule/" + r.GetName())
	}
	for _, r := range templates {
		got.Insert("variables of " + r.Text("chassis"))
	}
	for _, n := range nodes.Items {
		got.Delete("variables of " + n.Annotations["ovn.kubernetes.io/chassis"])
	}
	return differ("the objects and what was made for them", sets.List(want), sets.List(got))
}

// expectFreshFlows compares each node's flows with what a new daemon writes to an empty table.
func (c *cluster) expectFreshFlows() error {
	bridge := c.Provider(c.underlay.Provider).Bridge
	for _, n := range c.Nodes {
		if err := n.Daemon.Kill(); err != nil {
			return err
		}
		got, err := n.Flows(bridge)
		if err != nil {
			return err
		}
		if _, err := n.OFCtl("del-flows", bridge, "cookie="+lab.FlowCookie+"/-1"); err != nil {
			return err
		}
		if err := errors.Join(n.Daemon.Start(), n.Daemon.WaitReady()); err != nil {
			return err
		}
		want, err := n.Flows(bridge)
		slices.Sort(want)
		slices.Sort(got)
		if err := errors.Join(err, differ("the flows of "+n.Name+" and a fresh sync", want, got)); err != nil {
			return err
		}
	}
	return nil
}

// expectFreshTable compares a node's nftables table with the one that its proxy writes in place of it when it starts.
func (c *cluster) expectFreshTable(n *lab.Node) error {
	if failed, err := n.Proxy.Metric(`ovnlb_proxy_writes_total{result="failed"}`); err != nil || failed > 0 {
		return errors.Join(err, fmt.Errorf("%s has failed to write %v times:\n%s", n.Proxy.Name, failed, n.Proxy.Tail(10)))
	}
	// A proxy that has lost its watch is ready until it notices, so it gets a change to follow before its table is read.
	marker := fmt.Sprint("marker-", len(c.Processes()))
	manifest := "{apiVersion: v1, kind: Service, metadata: {name: " + marker + "}, spec: {ports: [{port: 9}]}}"
	if err := c.Apply(manifest); err != nil {
		return err
	}
	var got []string
	ips, err := c.ClusterIPs("default", marker)
	if err == nil {
		err = lab.Poll(patience, func() (err error) {
			if got, err = tableOf(n); err == nil && !slices.Contains(got, ips.V4().String()+" . tcp . 9") {
				err = fmt.Errorf("the table of %s lacks %s", n.Name, marker)
			}
			return err
		})
	}
	if err := errors.Join(err, n.Proxy.Restart(), n.Proxy.WaitReady()); err != nil {
		return err
	}
	want, err := tableOf(n)
	return errors.Join(err, differ("the table of "+n.Name+" and a fresh sync", want, got), c.Delete(manifest))
}

// tableOf returns the rules and elements, sorted. Only clients with affinity would leave pins, and the hosts have none.
func tableOf(n *lab.Node) ([]string, error) {
	listing, err := n.NFT("list", "table", "inet", "ovnlb")
	var items []string
	for item := range strings.FieldsFuncSeq(listing, func(r rune) bool { return strings.ContainsRune("\n,{}", r) }) {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	slices.Sort(items)
	return items, err
}
