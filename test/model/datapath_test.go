package model_test

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/plan"
)

// datapath is one node's reading of the rows, for a client on an overlay switch of the default VPC.
type datapath struct {
	rows      []*plan.Row
	variables map[string]string
	// resident holds the logical ports that are bound here.
	resident []string
}

func newDatapath(w world, plans plans, node *corev1.Node) datapath {
	d := datapath{variables: map[string]string{}, resident: []string{"node-" + node.Name}}
	for _, ip := range all[*apis.IP](w) {
		if ip.Spec.NodeName == node.Name {
			d.resident = append(d.resident, ip.Name)
		}
	}
	for _, p := range plans {
		d.rows = append(d.rows, where(p.Rows, func(r *plan.Row) bool { return r.Group == plan.GroupName(defaultVPC) })...)
		for variable, value := range p.Variables {
			if variable.Chassis == node.Annotations[apis.AnnotationChassis] {
				d.variables[variable.Name] = value
			}
		}
	}
	return d
}

// connect returns the fate of a new connection, and whether the next would share it.
// What OVN would mishandle comes back as a verdict that the oracle never gives.
func (d datapath) connect(to destination) (result verdict, sticky bool) {
	result = untouched
	for _, row := range d.rows {
		if !strings.EqualFold(row.Protocol.String(), string(to.protocol)) {
			continue
		}
		for key, list := range row.VIPs {
			vip, backends, exists := d.flow(row, key, list)
			if !exists || vip != to.addr {
				continue
			}
			if port, marked := row.ExternalIDs["kube-ovn.io/local-external-vip/"+key]; marked && !slices.Contains(d.resident, port) {
				return "held back by a marker", false
			}
			if result != untouched {
				return "two flows match", false
			}
			result, sticky = d.balance(row, list, backends), sticks(row, vip.Addr())
		}
	}
	return result, sticky
}

var variablePattern = regexp.MustCompile(`\^[A-Za-z_.][A-Za-z0-9_.]*`)

// flow expands one VIP. It does not exist on a chassis that lacks any of its variables.
func (d datapath) flow(row *plan.Row, key, list string) (vip netip.AddrPort, backends string, exists bool) {
	if row.Options["template"] != "true" {
		vip, err := netip.ParseAddrPort(key)
		return vip, list, err == nil
	}
	exists = true
	expand := func(text string) string {
		return variablePattern.ReplaceAllStringFunc(text, func(name string) string {
			value, defined := d.variables[name[1:]]
			exists = exists && defined
			return value
		})
	}
	// northd splits at the first colon, before any variable has a value.
	host, port, _ := strings.Cut(key, ":")
	format := "%s:%s"
	if row.Options["address-family"] == "ipv6" {
		format = "[%s]:%s"
	}
	vip, err := netip.ParseAddrPort(fmt.Sprintf(format, expand(host), expand(port)))
	backends = expand(list)
	return vip, backends, exists && err == nil
}

func (d datapath) balance(row *plan.Row, list, expanded string) verdict {
	switch {
	case list == "" && row.Options["reject"] == "true":
		return rejected
	case list == "":
		return dropped
	case expanded == "":
		return "passes untranslated"
	case len(row.Checks) > 0:
		return "has a health check, which can crash northd"
	}
	backends := strings.Split(expanded, ",")
	if row.Options["prefer_local_backend"] != "true" || row.Options["template"] == "true" {
		return anyOf(backends)
	}
	local := where(backends, func(backend string) bool {
		port, _, _ := strings.Cut(row.Mappings[backend[:strings.LastIndex(backend, ":")]], ":")
		return slices.Contains(d.resident, port)
	})
	// Affinity flows outrank local ones.
	if len(local) == 0 || row.Options["affinity_timeout"] != "" {
		return anyOf(backends)
	}
	return anyOf(local)
}

func sticks(row *plan.Row, vip netip.Addr) bool {
	if row.Options["affinity_timeout"] != "" {
		return row.Options["template"] != "true"
	}
	if vip.Is6() {
		return slices.Contains(row.SelectionFields, "ipv6_src")
	}
	return slices.Contains(row.SelectionFields, "ip_src")
}
