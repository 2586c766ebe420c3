package ovn

import "github.com/ovnlb/ovnlb/pkg/lb"

// ClusterOwner owns what all owners share: the variables that select chassis, and the canary rows. No
// namespace can have its name.
func ClusterOwner() lb.Owner { return lb.ServiceOwner("_ovnlb", "cluster") }

// RenderCluster plans what ClusterOwner has. The canaries go in the group of vpc.
func (env Environment) RenderCluster(vpc string, stored *Plan) Rendered {
	want := Plan{Rows: env.canaries(vpc, stored), Variables: make(map[Variable]string, len(env.Topology.All)*(hashDepth+2))}
	for _, chassis := range env.Topology.All {
		want.Variables[Variable{chassis.ChassisID, markerVariable(letterNode, chassis.Name)}] = ""
		want.Variables[Variable{chassis.ChassisID, markerVariable(letterZone, chassis.Zone)}] = ""
		for bits := 1; bits <= hashDepth; bits++ {
			want.Variables[Variable{chassis.ChassisID, hashVariable(chassis.Hash, bits)}] = ""
		}
	}
	if !differsOnlyByRemovedChassis(stored.Variables, want.Variables, env.Topology) {
		return Rendered{Plan: want}
	}
	return Rendered{Plan: want, Interim: &Plan{Rows: want.Rows, Variables: stored.Variables}}
}

// differsOnlyByRemovedChassis reports whether have differs from want, and only by the variables of chassis that no node
// has any more. Removing those can be rate-limited, but a new or changed node needs its variables at once.
func differsOnlyByRemovedChassis(have, want map[Variable]string, topology *lb.Topology) bool {
	matched := 0
	for variable, value := range have {
		_, wanted := want[variable]
		_, inUse := topology.WithID(variable.Chassis)
		if inUse && (!wanted || value != "") {
			return false
		}
		if wanted {
			matched++
		}
	}
	return matched == len(want) && len(have) > len(want)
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
