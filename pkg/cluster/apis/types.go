package apis

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Numbers are int64 throughout: the schemas set no range, and one value that
// does not decode would fail the list of every object of its kind.

// SwitchLBRule is a VIP inside a VPC.
type SwitchLBRule struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              RuleSpec   `json:"spec"`
	Status            RuleStatus `json:"status,omitzero"`
}

// RuleSpec is the spec of a SwitchLBRule.
type RuleSpec struct {
	VIP             string     `json:"vip,omitempty"`
	Namespace       string     `json:"namespace,omitempty"`
	Selector        []string   `json:"selector,omitempty"`
	Endpoints       []string   `json:"endpoints,omitempty"`
	SessionAffinity string     `json:"sessionAffinity,omitempty"`
	Ports           []RulePort `json:"ports,omitempty"`
}

// RulePort is one port of a SwitchLBRule.
type RulePort struct {
	Name       string `json:"name,omitempty"`
	Port       int64  `json:"port"`
	TargetPort int64  `json:"targetPort,omitempty"`
	Protocol   string `json:"protocol,omitempty"`
}

// RuleStatus is the status of a SwitchLBRule. Older schemas have no conditions.
type RuleStatus struct {
	Ports      string      `json:"ports"`
	Service    string      `json:"service"`
	Conditions []Condition `json:"conditions,omitempty"`
}

// Condition is Kube-OVN's form of a status condition. The times stay text
// because not every schema checks their format.
type Condition struct {
	Type               string                 `json:"type"`
	Status             metav1.ConditionStatus `json:"status"`
	Reason             string                 `json:"reason,omitempty"`
	Message            string                 `json:"message,omitempty"`
	ObservedGeneration int64                  `json:"observedGeneration,omitempty"`
	LastUpdateTime     string                 `json:"lastUpdateTime,omitempty"`
	LastTransitionTime string                 `json:"lastTransitionTime,omitempty"`
}

// Subnet is a logical switch and its ranges.
type Subnet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              SubnetSpec   `json:"spec"`
	Status            SubnetStatus `json:"status,omitzero"`
}

// SubnetSpec is the spec of a Subnet.
type SubnetSpec struct {
	VPC                     string   `json:"vpc,omitempty"`
	Provider                string   `json:"provider,omitempty"`
	Vlan                    string   `json:"vlan,omitempty"`
	CIDRBlock               string   `json:"cidrBlock,omitempty"`
	Gateway                 string   `json:"gateway,omitempty"`
	GatewayType             string   `json:"gatewayType,omitempty"`
	ExcludeIPs              []string `json:"excludeIps,omitempty"`
	VIPs                    []string `json:"vips,omitempty"`
	EnableExternalLBAddress bool     `json:"enableExternalLBAddress,omitempty"`
	EnableLB                bool     `json:"enableLb,omitempty"`
	U2OInterconnection      bool     `json:"u2oInterconnection,omitempty"`
	LogicalGateway          bool     `json:"logicalGateway,omitempty"`
}

// SubnetStatus is the status of a Subnet.
type SubnetStatus struct {
	U2OInterconnectionIP  string `json:"u2oInterconnectionIP,omitempty"`
	U2OInterconnectionMAC string `json:"u2oInterconnectionMAC,omitempty"`
}

// Vlan ties an underlay Subnet to a provider network.
type Vlan struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              VlanSpec `json:"spec"`
}

// VlanSpec is the spec of a Vlan. OldID is read if ID is zero.
type VlanSpec struct {
	ID       int64  `json:"id,omitempty"`
	OldID    int64  `json:"vlanId,omitempty"`
	Provider string `json:"provider,omitempty"`
}

// IP records the addresses of a logical switch port, and has that port's name.
type IP struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              IPSpec `json:"spec"`
}

// IPSpec is the spec of an IP.
type IPSpec struct {
	PodName     string `json:"podName,omitempty"`
	PodType     string `json:"podType,omitempty"`
	MACAddress  string `json:"macAddress,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
	Subnet      string `json:"subnet,omitempty"`
	NodeName    string `json:"nodeName,omitempty"`
	IPAddress   string `json:"ipAddress,omitempty"`
	V4IPAddress string `json:"v4IpAddress,omitempty"`
	V6IPAddress string `json:"v6IpAddress,omitempty"`
}

// Vip reserves addresses in a Subnet.
type Vip struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              VipSpec   `json:"spec"`
	Status            VipStatus `json:"status,omitzero"`
}

// VipSpec is the spec of a Vip.
type VipSpec struct {
	Subnet    string `json:"subnet"`
	Namespace string `json:"namespace,omitempty"`
	Type      string `json:"type,omitempty"`
	// V4IP and V6IP ask for these addresses.
	V4IP string `json:"v4ip,omitempty"`
	V6IP string `json:"v6ip,omitempty"`
	// AttachSubnets offers the rules that have the Vip's address in Subnets of other VPCs.
	AttachSubnets []string `json:"attachSubnets,omitempty"`
}

// VipStatus holds the addresses that Kube-OVN allocated.
type VipStatus struct {
	V4IP string `json:"v4ip,omitempty"`
	V6IP string `json:"v6ip,omitempty"`
	MAC  string `json:"mac,omitempty"`
}

// ServiceL2Status is MetalLB's record of the node that announces a Service.
type ServiceL2Status struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Status            L2Status `json:"status,omitzero"`
}

// L2Status is the status of a ServiceL2Status. It is empty at first.
type L2Status struct {
	Node             string `json:"node,omitempty"`
	ServiceName      string `json:"serviceName,omitempty"`
	ServiceNamespace string `json:"serviceNamespace,omitempty"`
}

// IPAddressPool is addresses that MetalLB hands out.
type IPAddressPool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              PoolSpec `json:"spec"`
}

// PoolSpec is the spec of an IPAddressPool.
type PoolSpec struct {
	// Addresses are CIDRs, or first-last.
	Addresses []string `json:"addresses,omitempty"`
	// ServiceAllocation reserves the pool for some Services.
	ServiceAllocation ServiceAllocation `json:"serviceAllocation,omitzero"`
}

// ServiceAllocation says which Services may use a pool. What the selectors hold is not read.
type ServiceAllocation struct {
	Namespaces         []string   `json:"namespaces,omitempty"`
	NamespaceSelectors []struct{} `json:"namespaceSelectors,omitempty"`
	ServiceSelectors   []struct{} `json:"serviceSelectors,omitempty"`
}
