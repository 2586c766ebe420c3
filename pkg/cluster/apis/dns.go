package apis

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// VpcDNS asks for a CoreDNS inside a VPC. Its kind is spelled VpcDns.
type VpcDNS struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              DNSSpec   `json:"spec"`
	Status            DNSStatus `json:"status"`
}

// DNSSpec is the spec of a VpcDns.
type DNSSpec struct {
	VPC      string `json:"vpc"`
	Subnet   string `json:"subnet"`
	Replicas int64  `json:"replicas,omitempty"`
	// Corefile names a ConfigMap.
	Corefile string `json:"corefile,omitempty"`
}

// DNSStatus is the status of a VpcDns.
type DNSStatus struct {
	Active bool `json:"active"`
}
