package lab

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
)

func (p *Pod) newObjectName() string {
	if p.spec.VM {
		// The API server cuts the base of a generated name so.
		return fmt.Sprintf("%.58s%05d", "virt-launcher-"+p.Name+"-", p.lab.nextID())
	}
	return p.Name
}

func (p *Pod) createObject() error {
	if p.spec.Exists {
		return nil
	}
	container := corev1.Container{Name: "server", Image: "none"}
	for _, port := range p.spec.Ports {
		container.Ports = append(container.Ports, corev1.ContainerPort{Name: port.Name, Protocol: port.Protocol, ContainerPort: int32(port.Number)})
	}
	annotations := map[string]string{}
	for _, i := range p.Interfaces {
		prefix := i.Subnet.CNIProvider + ".kubernetes.io/"
		annotations[prefix+"allocated"], annotations[prefix+"routed"] = "true", "true"
		annotations[prefix+"ip_address"], annotations[prefix+"mac_address"] = i.IPs.String(), i.MAC.String()
		annotations[prefix+"cidr"], annotations[prefix+"gateway"] = i.Subnet.CIDR, i.Subnet.podGateway().String()
		annotations[prefix+"logical_switch"] = i.Subnet.Name
		if i.Subnet.RouterMAC != nil {
			annotations[prefix+"logical_router"] = i.Subnet.VPC
		}
		if p.spec.VM {
			annotations[prefix+"virtualmachine"] = p.Name
		}
	}
	meta := metav1.ObjectMeta{Name: p.ObjectName, Labels: p.spec.Labels, Annotations: annotations}
	if p.spec.VM {
		// Kube-OVN knows a launcher by its owner.
		meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "kubevirt.io/v1", Kind: "VirtualMachineInstance", Name: p.Name, UID: "vmi"}}
	}
	ctx, cancel := p.lab.bounded()
	defer cancel()
	_, err := p.lab.Kube.CoreV1().Pods(p.Namespace).Create(ctx, &corev1.Pod{
		ObjectMeta: meta,
		Spec:       corev1.PodSpec{NodeName: p.Node.Name, HostNetwork: p.spec.HostNetwork, Containers: []corev1.Container{container}},
	}, metav1.CreateOptions{})
	return err
}

func (p *Pod) publishIPs() error {
	owner := fields{"podName": p.Name, "namespace": p.Namespace, "nodeName": p.Node.Name, "podType": ""}
	if p.spec.VM {
		owner["podType"] = "VirtualMachine"
	}
	for _, i := range p.Interfaces {
		if err := p.lab.publishIP(i.Port, i.Subnet, i.MAC, i.IPs, owner); err != nil {
			return err
		}
	}
	return nil
}

// SetReady sets the pod's Ready condition. On a terminating pod, that is the endpoint's "serving".
func (p *Pod) SetReady(ready bool) error { return p.setReady(p.ObjectName, ready) }

func (p *Pod) setReady(object string, ready bool) error {
	condition := corev1.ConditionFalse
	if ready {
		condition = corev1.ConditionTrue
	}
	ips := p.IPs
	if p.spec.ForeignIPs != nil {
		ips = p.spec.ForeignIPs
	}
	status := applycorev1.PodStatus().WithPhase(corev1.PodRunning).WithPodIP(ips[0].String()).
		WithConditions(applycorev1.PodCondition().WithType(corev1.PodReady).WithStatus(condition))
	for _, addr := range ips {
		status.WithPodIPs(applycorev1.PodIP().WithIP(addr.String()))
	}
	ctx, cancel := p.lab.bounded()
	defer cancel()
	_, err := p.lab.Kube.CoreV1().Pods(p.Namespace).ApplyStatus(ctx,
		applycorev1.Pod(object, p.Namespace).WithStatus(status), metav1.ApplyOptions{FieldManager: labManager, Force: true})
	return err
}

// Terminate begins a graceful deletion. The pod goes on serving until Delete.
func (p *Pod) Terminate() error { return p.deleteObject(p.ObjectName, 3600) }

func (p *Pod) deleteObject(name string, graceSeconds int64) error {
	ctx, cancel := p.lab.bounded()
	defer cancel()
	return ignoreNotFound(p.lab.Kube.CoreV1().Pods(p.Namespace).Delete(ctx, name, metav1.DeleteOptions{GracePeriodSeconds: &graceSeconds}))
}
