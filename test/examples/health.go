package examples

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"

	"github.com/ovnlb/ovnlb/test/lab"
)

// These repeat what the manifest says.
const (
	billingVIP = "203.0.113.20"
	healthPort = 8081
)

// healthCheck has one machine fail its check and recover. client is on a node with none of them.
func healthCheck(l *lab.Lab, client *lab.Pod) error {
	fmt.Printf("\n5. yamls/examples/health-check.yaml: VIP %s, an HTTP check on three VMs\n", billingVIP)
	var specs []lab.PodSpec
	for i, name := range []string{"billing-1", "billing-2", "billing-canary"} {
		specs = append(specs, lab.PodSpec{Name: name, Node: l.Nodes[i%2], VM: true, Labels: map[string]string{"app": "billing"}})
	}
	vms, err := l.AddPods(specs...)
	if err != nil {
		return err
	}
	servers := make([]*lab.HTTPServer, len(vms))
	for i, vm := range vms {
		if servers[i], err = vm.ServeHTTP(healthPort); err != nil {
			return err
		}
	}
	if err := l.ApplyFile(lab.RepoPath("yamls", "examples", "health-check.yaml")); err != nil {
		return err
	}
	step := func(status int, meaning string, want ...*lab.Pod) error {
		servers[0].SetStatus(status)
		return show("health check", check{
			label: fmt.Sprintf("billing-1 says %d", status), from: client.Host, to: netip.MustParseAddr(billingVIP), source: client.IPs.V4(),
			want: lab.Names(want...), meaning: meaning, count: 100,
		})
	}
	return errors.Join(
		step(http.StatusServiceUnavailable, "it is out", vms[1:]...),
		step(http.StatusOK, "it is back, and the canary has a fifth", vms...),
	)
}
