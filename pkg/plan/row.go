// Package plan turns an owner's Frontends into OVN Load_Balancer rows and
// template variables. It is pure.
package plan

import (
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Keys of external_ids, and the version of what is stored.
const (
	KeyOwner  = "ovnlb.io/owner"
	KeyFormat = "ovnlb.io/format"
	KeyVPC    = "ovnlb.io/vpc"
	Format    = "1"

	keyMarker = "kube-ovn.io/local-external-vip/"
	// Kube-OVN spares a Subnet's probe Vip while a health check has this key.
	keyProbeSubnet = "switch_lb_subnet"
)

// Plan is all that the northbound database should hold for one owner.
type Plan struct {
	// Rows are sorted by name.
	Rows      []*Row
	Variables map[Variable]string
	// Keep leaves the owner's serving rows and its variables as they are.
	Keep     bool
	Problems lb.Problems
}

// Row is a Load_Balancer row and where it is attached.
type Row struct {
	Name            string
	Protocol        lb.Protocol
	VIPs            map[string]string
	Options         map[string]string
	Mappings        map[string]string
	ExternalIDs     map[string]string
	SelectionFields []string
	Checks          []Check
	// Group or Switch names what holds the row. A probe row has neither.
	Group, Switch string
}

// Check is a Load_Balancer_Health_Check row.
type Check struct {
	VIP         string
	Options     map[string]string
	ExternalIDs map[string]string
}

// Variable is one key of a chassis' Chassis_Template_Var row.
type Variable struct {
	Chassis, Name string
}

const groupPrefix = "ovnlb_"

// GroupName names a VPC's Load_Balancer_Group.
func GroupName(vpc string) string { return groupPrefix + vpc }

// IsGroup reports whether a group is ours. Groups have no external_ids to say so.
func IsGroup(name string) bool { return strings.HasPrefix(name, groupPrefix) }

// variableName encodes the owner, so that a stray variable can be traced to it.
// OVN allows letters, digits, dots and underscores; Kubernetes names have
// dashes and no underscores, so swapping the two loses nothing.
func variableName(owner lb.Owner, a lb.Address, role string) string {
	prefix := "ovnlb.r."
	if owner.Kind == lb.Service {
		prefix = "ovnlb.s." + owner.Namespace + "."
	}
	return strings.ReplaceAll(prefix+owner.Name, "-", "_") + "." +
		a.Protocol.String() + strconv.Itoa(int(a.Port())) + "_" + hex.EncodeToString(a.Addr().AsSlice()) + "_" + role
}

// VariableOwner returns the owner of a template variable, if it is ours.
func VariableOwner(name string) (lb.Owner, bool) {
	if !strings.HasPrefix(name, "ovnlb.") {
		return lb.Owner{}, false
	}
	parts := strings.Split(strings.ReplaceAll(name, "_", "-"), ".")
	switch {
	case len(parts) == 4 && parts[1] == "r":
		return lb.RuleOwner(parts[2]), true
	case len(parts) == 5 && parts[1] == "s":
		return lb.ServiceOwner(parts[2], parts[3]), true
	}
	return lb.Owner{}, false
}
