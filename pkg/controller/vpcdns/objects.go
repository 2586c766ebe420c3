package vpcdns

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
)

// These names are Kube-OVN's, and users' ServiceAccount, Corefile and network policies depend on them.
const (
	theirLabel      = "ovn.kubernetes.io/vpc-dns"
	podLabel        = "k8s-app"
	containerName   = "coredns"
	volumeName      = "config-volume"
	serviceAccount  = "vpc-dns"
	defaultCorefile = "vpc-dns-corefile"
	defaultSubnet   = "ovn-default"
	defaultReplicas = 2
	dnsPort         = 53
	metricsPort     = 9153
)

func corefileOf(dns *apis.VpcDNS) string {
	return cmp.Or(strings.TrimSpace(dns.Spec.Corefile), defaultCorefile)
}

func selectorOf(name string) []string { return []string{podLabel + ":" + name} }

func containerOf(d *appsv1.Deployment) *corev1.Container {
	if d == nil {
		return nil
	}
	containers := d.Spec.Template.Spec.Containers
	at := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == containerName })
	if at < 0 {
		return nil
	}
	return &containers[at]
}

func imageOf(d *appsv1.Deployment) string {
	if container := containerOf(d); container != nil {
		return container.Image
	}
	return ""
}

// adopt makes an object the VpcDns's. With its balancer off, Kube-OVN v1.17 deletes those that have its label.
func adopt(meta *metav1.ObjectMeta, dns *apis.VpcDNS) {
	delete(meta.Labels, theirLabel)
	meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: apis.KubeOVN.String(), Kind: Kind, Name: dns.Name, UID: dns.UID, Controller: new(true)}}
}

func newRule(name string) *apis.SwitchLBRule {
	return &apis.SwitchLBRule{
		TypeMeta:   metav1.TypeMeta{APIVersion: apis.KubeOVN.String(), Kind: "SwitchLBRule"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
	}
}

func (f *Facts) fillRule(rule *apis.SwitchLBRule, dns *apis.VpcDNS, c *config) {
	// The pods have a port in the default VPC too.
	metav1.SetMetaDataAnnotation(&rule.ObjectMeta, apis.AnnotationRouter, f.vpcOf(dns.Spec.Subnet))
	rule.Spec = apis.RuleSpec{
		VIP: c.vipText(), Namespace: f.Namespace, Selector: selectorOf(rule.Name),
		Ports: []apis.RulePort{
			{Name: "dns", Port: dnsPort, Protocol: "UDP"},
			{Name: "dns-tcp", Port: dnsPort, Protocol: "TCP"},
			{Name: "metrics", Port: metricsPort, Protocol: "TCP"},
		},
	}
}

// newDeployment returns the fields that no setting affects. They are written only at creation, so adopting a
// Deployment restarts no pod.
func newDeployment(namespace, name string) *appsv1.Deployment {
	labels := map[string]string{podLabel: name}
	selector := &metav1.LabelSelector{MatchLabels: labels}
	apart := corev1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: corev1.PodAffinityTerm{LabelSelector: selector, TopologyKey: corev1.LabelHostname}}
	pod := corev1.PodSpec{
		ServiceAccountName: serviceAccount,
		// The account may turn this off, and CoreDNS needs the token.
		AutomountServiceAccountToken: new(true),
		PriorityClassName:            "system-cluster-critical",
		DNSPolicy:                    corev1.DNSDefault,
		NodeSelector:                 map[string]string{corev1.LabelOSStable: "linux"},
		Tolerations:                  []corev1.Toleration{{Key: "CriticalAddonsOnly", Operator: corev1.TolerationOpExists}},
		SecurityContext:              &corev1.PodSecurityContext{SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}},
		Affinity: &corev1.Affinity{
			PodAntiAffinity: &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{apart}},
		},
		Containers: []corev1.Container{newContainer()},
		Volumes:    []corev1.Volume{{Name: volumeName, VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{}}}},
	}
	return &appsv1.Deployment{
		TypeMeta:   metav1.TypeMeta{APIVersion: appsv1.SchemeGroupVersion.String(), Kind: "Deployment"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       appsv1.DeploymentSpec{Selector: selector, Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod}},
	}
}

func newContainer() corev1.Container {
	return corev1.Container{
		Name:         containerName,
		Args:         []string{"-conf", "/etc/coredns/Corefile"},
		VolumeMounts: []corev1.VolumeMount{{Name: volumeName, MountPath: "/etc/coredns", ReadOnly: true}},
		Ports: []corev1.ContainerPort{
			{Name: "dns", ContainerPort: dnsPort, Protocol: corev1.ProtocolUDP},
			{Name: "dns-tcp", ContainerPort: dnsPort, Protocol: corev1.ProtocolTCP},
			{Name: "metrics", ContainerPort: metricsPort, Protocol: corev1.ProtocolTCP},
		},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("70Mi")},
			Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("170Mi")},
		},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}, Add: []corev1.Capability{"NET_BIND_SERVICE"}},
		},
	}
}

// fillDeployment sets the fields that the VpcDns and the ConfigMap decide, and leaves the rest.
func (f *Facts) fillDeployment(d *appsv1.Deployment, dns *apis.VpcDNS, c *config, image string) {
	d.Spec.Replicas = new(int32(cmp.Or(dns.Spec.Replicas, defaultReplicas)))
	container := containerOf(d)
	container.Image = image
	setVariable(container, "KUBERNETES_SERVICE_HOST", c.apiHost)
	setVariable(container, "KUBERNETES_SERVICE_PORT", c.apiPort)
	for _, volume := range d.Spec.Template.Spec.Volumes {
		if volume.Name == volumeName && volume.ConfigMap != nil {
			volume.ConfigMap.Name = corefileOf(dns)
		}
	}

	pod := &d.Spec.Template.ObjectMeta
	metav1.SetMetaDataAnnotation(pod, apis.AnnotationSwitch, strings.TrimSpace(dns.Spec.Subnet))
	metav1.SetMetaDataAnnotation(pod, "k8s.v1.cni.cncf.io/networks", metav1.NamespaceDefault+"/"+c.attachment)
	metav1.SetMetaDataAnnotation(pod, c.provider+".kubernetes.io/logical_switch", defaultSubnet)
	if route := f.routeTo(f.apiServer(c)); route != "" {
		metav1.SetMetaDataAnnotation(pod, c.provider+".kubernetes.io/routes", route)
	}
}

// setVariable removes the variable if the value is empty.
func setVariable(container *corev1.Container, name, value string) {
	at := slices.IndexFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == name })
	switch {
	case at >= 0 && value == "":
		container.Env = slices.Delete(container.Env, at, at+1)
	case at >= 0:
		container.Env[at].Value = value
	case value != "":
		container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: value})
	}
}

// routeTo returns Kube-OVN's annotation for a host route through the default Subnet's gateway, or "" if there is none.
func (f *Facts) routeTo(ip netip.Addr) string {
	subnet := f.subnet(defaultSubnet)
	if subnet == nil || !ip.IsValid() {
		return ""
	}
	for _, gateway := range subnet.Gateways {
		if gateway.Is4() == ip.Is4() {
			return fmt.Sprintf(`[{"dst":%q,"gw":%q}]`, netip.PrefixFrom(ip, ip.BitLen()), gateway)
		}
	}
	return ""
}
