package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	manyNodes   = 500
	localOwners = 200
)

// benchNodes has SwitchLBRules for "local first" and Services for "local only",
// since one controller gives all Services of a policy the same locality.
func benchNodes(*settings) {
	for _, mode := range []string{"native", "template"} {
		heading("%d Nodes, %d local-first and %d local-only owners, --locality=%s", manyNodes, localOwners, localOwners, mode)
		withLab(lab.Options{ControlPlaneOnly: true, ServiceCIDR: serviceCIDR}, func(l *lab.Lab) {
			c := newAPI(l)
			apps := c.createLocalOwners()
			var controller *lab.Program
			cost := func(name string, act func()) {
				quiesce(l, 300*time.Millisecond)
				before := map[string]float64{}
				if controller != nil {
					before = scrape(controller)
				}
				cpu, recomputes, began := cpuTime(l.Northd), recomputesOf(l), time.Now()
				act()
				awaitDrained(controller, before[syncs])
				check(l.Sync())
				took, after := time.Since(began), scrape(controller)
				quiesce(l, 300*time.Millisecond)
				figure(name, "%s to southbound, %v transactions, %+.0f variables; northd: %d recomputes, %s of CPU", short(took),
					after[committed]-before[committed], after["ovnlb_template_variables"]-before["ovnlb_template_variables"],
					recomputesOf(l)-recomputes, short(cpuTime(l.Northd)-cpu))
			}
			// Paced template writes wait outside the queue, so each step waits for its own result.
			variables := func(want float64) {
				every(25*time.Millisecond, "the variables", func() bool { return scrape(controller)["ovnlb_template_variables"] == want })
			}
			perNode := float64(localOwners)
			if mode == "template" {
				perNode *= 2
			}
			nodes := float64(manyNodes + len(l.Nodes))
			cost("Cold start", func() {
				controller = must(l.StartController(lab.ProgramOptions{Args: []string{"--locality=" + mode, "--enable-ovn-lb-prefer-local", "--strict-internal-traffic-policy"}}))
				variables(perNode * nodes)
			})
			cost("One Node joins", func() {
				c.createNode(manyNodes)
				variables(perNode * (nodes + 1))
			})
			cost("Rollout of 100 local-first pods in 5 s", func() { c.rollOut(apps[:20]) })
			cost("Rollout of 100 local-only pods in 5 s", func() { c.rollOut(apps[localOwners : localOwners+20]) })
			figure("Peak memory", "%.0f MiB", peakMiB(controller.Process))
		})
	}
}

func recomputesOf(l *lab.Lab) int {
	return must(strconv.Atoi(strings.TrimSpace(must(l.AppCtl(l.Northd, "inc-engine/show-stats", "northd", "recompute")))))
}

func workerName(i int) string { return fmt.Sprintf("worker-%d", i) }

func (c api) createNode(i int) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: workerName(i), Annotations: map[string]string{apis.AnnotationChassis: "chassis-" + workerName(i)}}}
	must(c.kube.CoreV1().Nodes().Create(context.Background(), node, metav1.CreateOptions{}))
}

// createLocalOwners returns the rules' apps and then the Services'.
func (c api) createLocalOwners() []app {
	inParallel(manyNodes, c.createNode)
	apps := newApps(0, 2*localOwners)
	inParallel(len(apps), func(i int) {
		a := &apps[i]
		for k := range a.pods {
			a.pods[k].node = workerName((backendsPer*i + k) % manyNodes)
		}
		if i >= localOwners {
			service := a.service()
			service.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
			c.createService(service)
		} else {
			rule := custom("SwitchLBRule", a.name, nil, object{
				"vip": offset("203.0.113.1", i).String(), "namespace": namespace, "selector": []any{"app:" + a.name},
				"ports": []any{object{"name": "http", "port": int64(80), "targetPort": int64(8080)}},
			})
			rule.SetAnnotations(map[string]string{apis.AnnotationHealthCheck: "false"})
			c.createCustom("switch-lb-rules", rule)
			a.name = "slr-" + a.name
		}
		c.createBackends(*a)
	})
	return apps
}

// rollOut replaces every pod of the apps, twenty a second, and waits until northbound has the last.
func (c api) rollOut(apps []app) {
	var last pod
	n := 0
	every(50*time.Millisecond, "the rollout", func() bool {
		a := apps[n%len(apps)]
		p := &a.pods[n/len(apps)]
		p.name, p.ip = p.name+"-new", offset(p.ip.String(), 1<<15)
		c.createCustom("ips", p.ipObject())
		c.updateSlice(a.slice())
		last, n = *p, n+1
		return n == len(apps)*backendsPer
	})
	query := func(table, column, value string) string {
		return must(c.Run("ovsdb-client", "query", c.NBSocket, fmt.Sprintf(`["OVN_Northbound",{"op":"select","table":%q,"where":[[%q,"==",%q]]}]`, table, column, value)))
	}
	rule := "ovnlb/SwitchLBRule/" + strings.TrimPrefix(apps[len(apps)-1].name, "slr-") + "/tcp/local"
	every(100*time.Millisecond, "the last pod", func() bool {
		return strings.Contains(query("Chassis_Template_Var", "chassis", "chassis-"+last.node)+query("Load_Balancer", "name", rule), last.ip.String()+":")
	})
}
