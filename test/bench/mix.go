package main

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/pkg/ovsdb"
	"github.com/ovnlb/ovnlb/test/lab"
)

// feature is what an app has beyond a plain Service.
type feature uint8

const (
	noFeature feature = iota
	withAffinity
	// withRanges is a steered ingress IP with source ranges.
	withRanges
)

const (
	mixedUnderlay = "underlay"
	mixedCIDR     = "10.32.0.0/15"
)

// mixed gives a tenth of the apps affinity, and another tenth source ranges.
func (a app) mixed(i int) app {
	switch i % 10 {
	case 1:
		a.feature = withAffinity
	case 2:
		a.feature, a.ingress = withRanges, offset("10.32.1.0", i/10)
		for k := range a.pods {
			a.pods[k].subnet, a.pods[k].ip = mixedUnderlay, offset("10.32.128.0", backendsPer*(i/10)+k)
		}
	}
	return a
}

func (a app) addFeature(spec *corev1.ServiceSpec) {
	switch a.feature {
	case withAffinity:
		spec.SessionAffinity = corev1.ServiceAffinityClientIP
	case withRanges:
		spec.Type, spec.ExternalTrafficPolicy = corev1.ServiceTypeLoadBalancer, corev1.ServiceExternalTrafficPolicyLocal
		spec.AllocateLoadBalancerNodePorts = new(false)
		spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"}
	case noFeature:
	}
}

type storedRow map[string]json.RawMessage

func (d *direct) selectAll(table string) []storedRow {
	must(d.conn.Write(encode(object{"op": "select", "table": table, "where": [][]any{}})))
	var reply struct{ Result []struct{ Rows []storedRow } }
	check(d.replies.Decode(&reply))
	return reply.Result[0].Rows
}

// copyDirectRows returns the operations that would write the ACLs again, and the rows that are on switches directly.
func (d *direct) copyDirectRows() []object {
	var operations []object
	for _, table := range []string{"Load_Balancer", "ACL"} {
		for _, row := range d.selectAll(table) {
			if table == "Load_Balancer" && !strings.Contains(string(row["name"]), "+") {
				continue
			}
			var id [2]string
			check(json.Unmarshal(row["_uuid"], &id))
			for column, value := range row {
				if strings.HasPrefix(column, "_") || string(value) == `["set",[]]` || string(value) == `["map",[]]` {
					delete(row, column)
				}
			}
			operations = append(operations, object{"op": "insert", "table": table, "uuid": id[1], "row": row})
		}
	}
	for _, s := range d.selectAll("Logical_Switch") {
		operations = append(operations, object{
			"op": "update", "table": "Logical_Switch", "where": where("name", s["name"]),
			"row": object{"acls": s["acls"], "load_balancer": s["load_balancer"]},
		})
	}
	return operations
}

func clearACLs() object {
	return object{"op": "update", "table": "Logical_Switch", "where": [][]any{}, "row": object{"acls": ovsdb.EncodeUUIDs(nil)}}
}

// changeFeatures times endpoint changes of the apps with affinity and with source ranges, which must cost northd no recompute.
func (r *rig) changeFeatures() {
	controller, _ := r.start()
	awaitDrained(controller, 0)
	quiesce(r.Lab, 300*time.Millisecond)
	// An ACL's recompute is of the logical flows alone, which any other includes.
	recomputes := func() int {
		return must(strconv.Atoi(must(r.AppCtl(r.Northd, "inc-engine/show-stats", "lflow", "recompute"))))
	}
	before := recomputes()
	for _, kind := range []struct {
		name  string
		first int
	}{{"affinity", 0}, {"source ranges", 1}} {
		var took samples
		for i := kind.first; i < len(r.apps) && len(took) < 20; i += 10 {
			backend := r.replace(i)
			quiesce(r.Lab, settleWindow)
			began := time.Now()
			r.updateSlice(r.apps[i].slice())
			took = append(took, r.south.awaitBackend(r.apps[i].key(), backend).Sub(began))
		}
		figure(fmt.Sprintf("Endpoint change with %s: to southbound", kind.name), "%v", took)
	}
	bound("Recomputes for those changes", float64(recomputes()-before), 0, "")
	check(controller.Stop())
}

func addMixedUnderlay(l *lab.Lab) {
	must(l.AddSubnet(lab.SubnetSpec{Name: mixedUnderlay, CIDR: mixedCIDR, Provider: "physical", U2O: true, EnableExternalLBAddress: true}))
}
