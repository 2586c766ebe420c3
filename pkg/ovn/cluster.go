package ovn

import (
	"maps"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// ClusterOwner owns what all owners share: the variables that select chassis, and the canary rows. No
// namespace can have its name.
func ClusterOwner() lb.Owner { return lb.ServiceOwner("_ovnlb", "cluster") }

// RenderCluster plans what ClusterOwner has. The canaries go in the group of vpc.
func (env Environment) RenderCluster(vpc string, stored *Plan) Rendered {
	want := Plan{Rows: env.canaries(vpc, stored), Variables: make(map[Variable]string, len(env.Topology.All)*(hashDepth+4))}
	for _, chassis := range env.Topology.All {
		want.Variables[Variable{chassis.ChassisID, variableIPv6}] = ""
		want.Variables[Variable{chassis.ChassisID, variableColon}] = ":"
		want.Variables[Variable{chassis.ChassisID, markerVariable(letterNode, chassis.Name)}] = ""
		want.Variables[Variable{chassis.ChassisID, markerVariable(letterZone, chassis.Zone)}] = ""
		for bits := 1; bits <= hashDepth; bits++ {
			want.Variables[Variable{chassis.ChassisID, hashVariable(chassis.Hash, bits)}] = ""
		}
	}
	if !differsOnlyByUnused(stored.Variables, want.Variables) {
		return Rendered{Plan: want}
	}
	return Rendered{Plan: want, Interim: &Plan{Rows: want.Rows, Variables: stored.Variables}}
}

// differsOnlyByUnused reports whether have is want, and some more variables that select no key: those of a chassis
// that has gone, and those that no chassis should have. Removing them can be rate-limited.
func differsOnlyByUnused(have, want map[Variable]string) bool {
	if len(have) <= len(want) {
		return false
	}
	chassis, names := map[string]bool{}, map[string]bool{}
	for variable, value := range want {
		if stored, found := have[variable]; !found || stored != value {
			return false
		}
		chassis[variable.Chassis], names[variable.Name] = true, true
	}
	for variable := range have {
		if _, wanted := want[variable]; !wanted && chassis[variable.Chassis] && names[variable.Name] {
			return false
		}
	}
	return true
}

// Transition returns the Plan of ClusterOwner with all its stored variables kept, or nil if none is to go. Under it
// every chassis can expand a key of each row, whether the row was made for the earlier nodes or for the present ones.
func (d *Decision) Transition() *Plan {
	both := make(map[Variable]string, len(d.Plan.Variables))
	maps.Copy(both, d.Stored.Variables)
	maps.Copy(both, d.Plan.Variables)
	if len(both) == len(d.Plan.Variables) {
		return nil
	}
	return &Plan{Rows: d.Plan.Rows, Variables: both}
}

// NodelessChassis returns, sorted, the chassis without a Node that ClusterOwner's variables were written for.
// They stand in for the southbound database while that cannot be read.
func NodelessChassis(stored Plan) []lb.Registration {
	var found []lb.Registration
	for variable := range stored.Variables {
		name, isEncoded := encodedNode(variable.Name)
		if !isEncoded {
			continue
		}
		if registration, isNodeless := lb.ParseRegistration(name, variable.Chassis); isNodeless {
			found = append(found, registration)
		}
	}
	slices.SortFunc(found, lb.Registration.Compare)
	return found
}

// Attachments is what the logical switches and the chassis' rows should have, apart from any owner.
type Attachments struct {
	// VPCs holds the VPC of each switch that should balance. With an empty one, a switch keeps what it has.
	VPCs map[string]string
	// ACLs are those that all owners share.
	ACLs ACLs
	// Gateways holds, for some underlay switches, a value that changes when a gateway there moves. If it is nil,
	// the gateways are not known, and the switches keep what they have.
	Gateways map[string]string
	// Spare reports whether a chassis must keep its Chassis_Template_Var row even when that is empty.
	Spare func(chassis string) bool
}
