package soak_test

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/ovnlb/ovnlb/test/lab"
)

const frailRule = `{apiVersion: kubeovn.io/v1, kind: SwitchLBRule, spec: {vip: 203.0.113.2, selector: ["app:frail"], ports: [{port: 80}]},
	metadata: {name: frail, annotations: {ovnlb.io/health-check.httpGet.port: "8081", ovnlb.io/health-check.periodSeconds: "1",
		ovnlb.io/health-check.failureThreshold: "1", ovnlb.io/health-check.successThreshold: "1"}}}`

// frailBackend is a pod whose health check fails and recovers amid the other faults.
type frailBackend struct {
	*lab.Pod
	server  *lab.HTTPServer
	failing bool
}

func (c *cluster) addFrailRule() error {
	for _, n := range c.Nodes {
		pod, err := c.AddPod(lab.PodSpec{Name: "frail-" + n.Name, Node: n, Labels: map[string]string{"app": "frail"}})
		if err != nil {
			return err
		}
		server, err := pod.ServeHTTP(8081)
		if err != nil {
			return err
		}
		c.frail = append(c.frail, frailBackend{Pod: pod, server: server})
	}
	return c.Apply(frailRule)
}

// flipBackend leaves the backend as it is for the end of the round, so that the verdict on it is checked.
func (c *cluster) flipBackend(f fault) error {
	b, status := &c.frail[f.victim], http.StatusOK
	if b.failing = !b.failing; b.failing {
		status = []int{http.StatusServiceUnavailable, lab.Hang}[f.length%2]
	}
	b.server.SetStatus(status)
	c.history.add(fmt.Sprintf("%s: %s answers %d", f.name, b.Name, status))
	return nil
}

// checkVerdicts wants exactly the healthy ones in the rule's rows.
func (c *cluster) checkVerdicts() error {
	rows, err := c.Rows("SwitchLBRule/frail")
	var lists string
	for _, row := range rows {
		lists += fmt.Sprint(row.VIPs)
	}
	for _, b := range c.frail {
		if served := strings.Contains(lists, b.IPs.V4().String()+":"); err == nil && served == b.failing {
			return fmt.Errorf("%s: failing is %t, and the rows have %s", b.Name, b.failing, lists)
		}
	}
	return err
}
