package apis

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// NodeCheck has the name of a Node. The controller lists that node's health checks in the spec, and the node's daemon
// gives its verdicts in the status.
type NodeCheck struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              NodeCheckSpec `json:"spec"`
	// Status is nil until a daemon has seen the object.
	Status *NodeCheckStatus `json:"status,omitempty"`
}

// NodeCheckSpec is the spec of a NodeCheck.
type NodeCheckSpec struct {
	Probes []Probe `json:"probes"`
	// Full means that the node has more checks than the object has room for.
	Full bool `json:"full"`
}

// Probe is one kind of probe, and the backends that get it.
type Probe struct {
	Protocol         string         `json:"protocol"`
	Path             string         `json:"path,omitempty"`
	Host             string         `json:"host,omitempty"`
	Statuses         string         `json:"statuses,omitempty"`
	PeriodSeconds    int64          `json:"periodSeconds"`
	TimeoutSeconds   int64          `json:"timeoutSeconds"`
	SuccessThreshold int64          `json:"successThreshold"`
	FailureThreshold int64          `json:"failureThreshold"`
	Backends         []ProbeBackend `json:"backends"`
}

// ProbeBackend is where one check goes. Its ID is a digest of the whole check.
type ProbeBackend struct {
	ID      string `json:"id"`
	Port    string `json:"port"`
	MAC     string `json:"mac"`
	Address string `json:"address"`
	Source  string `json:"source"`
}

// NodeCheckStatus is the status of a NodeCheck.
type NodeCheckStatus struct {
	Verdicts []Verdict `json:"verdicts"`
}

// Verdict is the result of the check with that ID.
type Verdict struct {
	ID      string `json:"id"`
	Verdict string `json:"verdict"`
	Since   string `json:"since"`
	Reason  string `json:"reason"`
}

// DeepCopyObject implements runtime.Object.
func (in *NodeCheck) DeepCopyObject() runtime.Object {
	out := &NodeCheck{TypeMeta: in.TypeMeta, ObjectMeta: *in.DeepCopy(), Spec: NodeCheckSpec{Full: in.Spec.Full}}
	for _, probe := range in.Spec.Probes {
		probe.Backends = slices.Clone(probe.Backends)
		out.Spec.Probes = append(out.Spec.Probes, probe)
	}
	if in.Status != nil {
		out.Status = &NodeCheckStatus{Verdicts: slices.Clone(in.Status.Verdicts)}
	}
	return out
}
