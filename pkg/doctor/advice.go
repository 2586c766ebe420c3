package doctor

import "github.com/ovnlb/ovnlb/pkg/lb"

// Advise returns how much a Problem matters, and what to do about it.
func Advise(reason lb.Reason) (severity Severity, fix string) {
	switch reason {
	case lb.InvalidSpec:
		return Error, "Correct that field. A refused object keeps the addresses that it had."
	case lb.LimitExceeded:
		return Error, "Split the object into smaller ones."
	case lb.BackendsLimited, lb.LocalityLimited:
		return Warning, "Split the object into ones with fewer ports or addresses."
	case lb.AddressConflict, lb.AddressRefused:
		return Error, "Choose another address or port."
	case lb.AddressUnanswered:
		return Warning, "Create what the message names, or choose another address."
	case lb.BackendUnreachable:
		return Error, "Choose a VIP outside every Subnet, or run all backends in the Vip's Subnet. If the router's port was made anew, make the Vip anew too."
	case lb.SubnetNotAttached:
		return Warning, "Correct the Vip's attachSubnets, or choose an address that is free in both VPCs."
	case lb.AffinityClamped:
		return Warning, "Set timeoutSeconds to 65535 or less."
	case lb.UnknownVPC, lb.AmbiguousVPC:
		return Error, "Check the selector and the namespace, or name a rule's VPC with the annotation ovn.kubernetes.io/logical_router."
	case lb.MixedVPCs:
		return Warning, "Narrow the selector to the pods of one VPC."
	case lb.ServiceNameTaken:
		return Error, "Rename the rule or the Service."
	case lb.NoBackends:
		return Error, "Check the selector, the pods' readiness, and that they listen on the target port."
	case lb.HealthCheckLacking:
		return Warning, "Remove the cause, or annotate the rule with ovn.kubernetes.io/service_health_check=false."
	case lb.InvalidAnnotation:
		return Warning, "Correct that annotation."
	case lb.WeightsRounded:
		return Warning, "Use smaller weights, or split the object into ones with fewer ports or addresses."
	case lb.NotSteered:
		return Error, "Run every backend in the VIP's Subnet (pod annotation ovn.kubernetes.io/logical_switch), and do not opt that Subnet out."
	case lb.AffinityHashed:
		return Warning, "If the timeout matters, split the object, or give it fewer ports or backends."
	case lb.BackendUnplaced:
		return Warning, "See that the pod's IP object and its Subnet exist, and give a hand-written endpoint a targetRef."
	case lb.BackendGone:
		return Warning, "Start that pod or VM, or take its address out of spec.endpoints."
	case lb.FamilyUnavailable:
		return Error, "List the backends in spec.endpoints, give the cluster a Service range of that family, or drop that VIP."
	case lb.NodeCannotServe:
		return Error, "Run the backends in the ingress IP's own Subnet, with enableExternalLBAddress: true, or set externalTrafficPolicy: Cluster."
	case lb.SubnetMisrouted:
		return Error, "Set the Subnet's spec.enableLb to true. Then give each node its on-link route back, by taking its address off the bridge " +
			"and putting it on again, or by a reboot."
	case lb.FloatingIPSilenced:
		return Error, "Make the OvnFip centralized, or give the rule other backends."
	case lb.NoAddress:
		return Error, "Name an OvnEip that has an address. If it has none, kube-ovn-controller's log says why."
	case lb.AmbiguousNetwork:
		return Warning, "Name the Subnet in the annotation ovnlb.io/backend-subnet."
	case lb.NewerFormat:
		return Error, "Run the later release again, or delete those rows (its kubectl ovnlb cleanup, or kubectl ko nbctl lb-del NAME) so that this one writes its own."
	default:
		return Error, "See the controller's log."
	}
}
