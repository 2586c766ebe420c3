package main

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	libovsdb "github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// firstClosedPort is past port 80, on which a pod would answer.
const firstClosedPort = 100

// shape is a row. Its backends are closed ports of one pod, so a reset shows that a packet was balanced.
type shape struct {
	name, kind          string
	ipv6                bool
	frontends, backends int
	// nodes is how many chassis have a list of their own, in a keyed or template row. Only the first is real.
	nodes int
}

const shapeSyntax = `^(plain|hash|affinity|template|keyed)(6?)/([1-9]\d{0,4})x([1-9]\d{0,4})(?:x([1-9]\d{0,3}))?$`

// parseShape reads a name such as keyed6/40x20x500: the kind, 6 for IPv6, and the frontends, backends in a list, and nodes.
func parseShape(name string) (shape, error) {
	parts := regexp.MustCompile(shapeSyntax).FindStringSubmatch(name)
	if parts == nil {
		return shape{}, fmt.Errorf("the shape %q does not match %s", name, shapeSyntax)
	}
	number := func(text string) int {
		n, _ := strconv.Atoi(text) // Only the optional part can fail.
		return max(1, n)
	}
	return shape{name, parts[1], parts[2] != "", number(parts[3]), number(parts[4]), number(parts[5])}, nil
}

// place is what a shape needs of the lab.
type place struct {
	vip, backend netip.Addr
	chassis      string
	switches     []string
}

// list returns the backends of one frontend on one node. Equal lists would share an OpenFlow group.
func (s shape) list(at place, frontend, node int) string {
	backends := make([]string, s.backends)
	first := frontend + node*s.backends
	for i := range backends {
		backends[i] = netip.AddrPortFrom(at.backend, uint16(firstClosedPort+(first+i)%65_000)).String()
	}
	return strings.Join(backends, ",")
}

// entries returns the row's vips, and each node's template variables.
func (s shape) entries(at place) (vips map[string]string, variables []map[string]string) {
	vips = map[string]string{}
	templated := s.kind == "template" || s.kind == "keyed"
	for node := range s.nodes {
		own := map[string]string{}
		for i := range s.frontends {
			key, list := netip.AddrPortFrom(at.vip, uint16(1+i)).String(), s.list(at, i, node)
			if templated && s.ipv6 {
				// northd splits a template's VIP at colons.
				key, own["vip"] = fmt.Sprintf("^vip:%d", 1+i), at.vip.String()
			}
			switch s.kind {
			case "keyed":
				name := fmt.Sprintf("ovnlb.n.worker_%d", node)
				key, own[name] = key+"^"+name, ""
			case "template":
				name := fmt.Sprintf("ovnlb.s.default.example.tcp%d_cb007101_b", 1+i)
				list, own[name] = "^"+name, list
			}
			vips[key] = list
		}
		if templated {
			variables = append(variables, own)
		}
	}
	return vips, variables
}

func (s shape) operations(at place) (operations []libovsdb.Operation) {
	insert := func(table, id string, row libovsdb.Row) {
		operations = append(operations, libovsdb.Operation{Op: libovsdb.OperationInsert, Table: table, UUIDName: id, Row: row})
	}
	vips, variables := s.entries(at)
	for node, own := range variables {
		chassis := at.chassis
		if node > 0 {
			chassis = fmt.Sprintf("absent-%d", node)
		}
		insert("Chassis_Template_Var", "", libovsdb.Row{"chassis": chassis, "variables": ovsdb.EncodeMap(own)})
	}

	options, row := map[string]string{}, libovsdb.Row{"name": s.name, "protocol": "tcp", "vips": ovsdb.EncodeMap(vips)}
	switch s.kind {
	case "hash":
		row["selection_fields"] = "ip_src"
	case "affinity":
		options["affinity_timeout"] = "10800"
	case "template", "keyed":
		options["template"] = "true"
		if s.ipv6 {
			options["address-family"] = "ipv6"
		}
	}
	row["options"] = ovsdb.EncodeMap(options)
	insert("Load_Balancer", "row", row)
	for _, name := range at.switches {
		operations = append(operations, libovsdb.Operation{
			Op: libovsdb.OperationUpdate, Table: "Logical_Switch", Where: []libovsdb.Condition{libovsdb.NewCondition("name", libovsdb.ConditionEqual, name)},
			Row: libovsdb.Row{"load_balancer": ovsdb.Encoded{"named-uuid", "row"}},
		})
	}
	return operations
}
