package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovn/southbound"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
	"github.com/ovnlb/ovnlb/test/lab"
)

const zones = 3

// fleet is a cluster with one real node. The others are what the API server and
// OVN's databases would hold of them: a Node, a Chassis and a bound port.
type fleet struct {
	api
	real *lab.Node
	// nodes counts the real node too, which has the number 0.
	nodes int
}

// withFleet runs f in a lab of that many nodes.
func withFleet(build lab.Build, nodes int, f func(*fleet)) {
	withLab(lab.Options{Build: build, ServiceCIDR: lab.LargeServiceCIDR}, func(l *lab.Lab) {
		check(errors.Join(l.Nodes[2].Delete(), l.Nodes[1].Delete()))
		c := &fleet{api: newAPI(l), real: l.Nodes[0], nodes: 1}
		c.grow(nodes)
		c.settle()
		f(c)
	})
}

// version is the release of the lab's OVN.
func (c *fleet) version() string {
	return strings.Fields(must(c.Run("ovn-northd", "--version")))[1]
}

func (c *fleet) nodeName(i int) string {
	if i == 0 {
		return c.real.Name
	}
	return fmt.Sprintf("worker-%d", i)
}

// zoneOf agrees with the lab about the real node.
func zoneOf(node int) string { return fmt.Sprintf("zone-%c", 'a'+node%zones) }

func chassisOf(node string) string { return "chassis-" + node }

// grow adds simulated nodes, whose chassis claim the features of the real one.
func (c *fleet) grow(to int) {
	config := must(c.SBList("Chassis", "name="+c.real.Chassis))[0].Map("other_config")
	var chassis []object
	var ports []pod
	for i := c.nodes; i < to; i++ {
		name, encap := c.nodeName(i), fmt.Sprintf("encap%d", i)
		chassis = append(chassis,
			object{"op": "insert", "table": "Encap", "uuid-name": encap, "row": object{
				"type": "geneve", "ip": offset("10.254.0.0", i).String(), "chassis_name": chassisOf(name),
			}},
			object{"op": "insert", "table": "Chassis", "uuid": stableID(chassisOf(name)), "row": object{
				"name": chassisOf(name), "hostname": name, "encaps": []string{"named-uuid", encap}, "other_config": ovsdb.EncodeMap(config),
			}})
		ports = append(ports, pod{lb.JoinPort(name), name, lab.JoinSubnet, offset("100.64.1.0", i)})
	}
	transact(c.SBSocket, southbound.Database, chassis)
	c.addPorts(lab.JoinSubnet, "", ports)
	inParallel(len(ports), func(k int) {
		i := c.nodes + k
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Name:        c.nodeName(i),
			Labels:      map[string]string{corev1.LabelTopologyZone: zoneOf(i)},
			Annotations: map[string]string{apis.AnnotationChassis: chassisOf(c.nodeName(i))},
		}}
		must(c.kube.CoreV1().Nodes().Create(context.Background(), node, metav1.CreateOptions{}))
	})
	c.nodes = to
}

// addPodPorts gives pods of the default Subnet their logical ports.
func (c *fleet) addPodPorts(pods []pod) { c.addPorts(lab.DefaultSubnet, "."+namespace, pods) }

// addPorts binds each port to its node. Those of the real node stay unbound,
// because its ovn-controller releases a port that has no interface.
func (c *fleet) addPorts(subnet, suffix string, pods []pod) {
	var ports, bindings []object
	var members []any
	for i, p := range pods {
		id, ip := fmt.Sprintf("port%d", i), p.ip.As4()
		address := fmt.Sprintf("0a:00:%02x:%02x:%02x:%02x %s", ip[0], ip[1], ip[2], ip[3], p.ip)
		members = append(members, []string{"named-uuid", id})
		ports = append(ports, object{
			"op": "insert", "table": "Logical_Switch_Port", "uuid-name": id, "row": object{"name": p.name + suffix, "addresses": address},
		})
		if p.node != c.real.Name {
			bindings = append(bindings, object{
				"op": "update", "table": "Port_Binding", "where": where("logical_port", p.name+suffix),
				"row": object{"chassis": ovsdb.EncodeUUID(stableID(chassisOf(p.node))), "up": true},
			})
		}
	}
	transact(c.NBSocket, northbound.Database, append(ports, object{
		"op": "mutate", "table": "Logical_Switch", "where": where("name", subnet), "mutations": [][]any{{"ports", "insert", []any{"set", members}}},
	}))
	c.sync("sb")
	transact(c.SBSocket, southbound.Database, bindings)
}

// sync waits for the southbound database ("sb") or the real node ("hv"), for longer than the lab would.
func (c *fleet) sync(what string) {
	every(time.Second, "OVN to catch up", func() bool {
		check(c.Crashes())
		_, err := c.NBCtl("--wait="+what, "sync")
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			check(err)
		}
		return err == nil
	})
}

// settle waits until the real node has all that the northbound database holds, and OVN is idle.
func (c *fleet) settle() {
	c.sync("hv")
	c.quiesce(300 * time.Millisecond)
}

func (c *fleet) quiesce(window time.Duration) { quiesce(c.Lab, window, c.real.OVNController) }

// recomputes counts the times that northd has started afresh.
func (c *fleet) recomputes() int {
	return must(strconv.Atoi(must(c.AppCtl(c.Northd, "inc-engine/show-stats", "northd", "recompute"))))
}

// rowNames returns what follows the owner in the names of its rows. The parts of a split row count as one.
func (c *fleet) rowNames(owner string) []string {
	names := strings.Fields(must(c.NBCtl("--bare", "--columns=name", "find", "Load_Balancer", fmt.Sprintf(`external_ids:"ovnlb.io/owner"=%q`, owner))))
	for i, name := range names {
		names[i], _, _ = strings.Cut(strings.TrimPrefix(name, "ovnlb/"+owner+"/"), "#")
	}
	slices.Sort(names)
	return slices.Compact(names)
}
