package install_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/lb"
	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	annotationFromSubnet = "ovn.kubernetes.io/service_external_ip_from_subnet"
	kubeOVNCookie        = "cookie=0x1000"
)

// kubeOVNFlags are the flags of kube-ovn-controller that a move changes.
type kubeOVNFlags struct{ balancer, collect bool }

// kubeOVN is a kube-ovn-controller: the real one if the environment names it, or else played by the test.
type kubeOVN struct {
	// version is the release that the played one acts as.
	version string
	// routerRule is set while the RouterLBRule "portal" exists.
	routerRule bool
	process    *lab.Process
	// seen is the version of the LoadBalancer Service when the played one started.
	seen  string
	flags kubeOVNFlags
}

// restart returns once the start-up garbage collection is over.
func (k *kubeOVN) restart(ctx context.Context, flags kubeOVNFlags) {
	GinkgoHelper()
	By(fmt.Sprintf("restarting kube-ovn-controller with %+v", flags))
	k.flags = flags
	interval := 0
	if flags.collect {
		interval = 360
	}
	args := []string{fmt.Sprint("--enable-lb=", flags.balancer), fmt.Sprint("--gc-interval=", interval), PreferLocal}
	layout := usualLayout()
	// The tag is that of the release which deletes the least, whatever the program is.
	layout.version, layout.args = "v1.17.0", strings.Join(args, ", ")
	Do(l.Apply(layout.manifests()))
	if lab.HasKubeOVN() {
		k.stop()
		k.process = Must(l.StartKubeOVN(args...))
	} else {
		k.play(ctx, flags)
	}
	deployments := l.Kube.AppsV1().Deployments(namespace)
	d := Must(deployments.Get(ctx, "kube-ovn-controller", metav1.GetOptions{}))
	d.Status = appsv1.DeploymentStatus{ObservedGeneration: d.Generation, Replicas: 1, UpdatedReplicas: 1, ReadyReplicas: 1, AvailableReplicas: 1}
	Must(deployments.UpdateStatus(ctx, d, metav1.UpdateOptions{}))
}

func (k *kubeOVN) is(minor string) bool { return strings.HasPrefix(k.version, minor+".") }

func (k *kubeOVN) stop() {
	GinkgoHelper()
	if k.process != nil {
		Do(k.process.Stop())
	}
}

func sharedRow(protocol corev1.Protocol) string {
	return "cluster-" + strings.ToLower(string(protocol)) + "-loadbalancer"
}

// play does what one start of kube-ovn-controller does, as far as balancing goes.
func (k *kubeOVN) play(ctx context.Context, flags kubeOVNFlags) {
	GinkgoHelper()
	if flags.balancer {
		k.seen = shopService(ctx).ResourceVersion
		playRule()
		k.playRows(ctx)
	}
	if flags.balancer && k.routerRule {
		playRouterRule()
	}
	if flags.balancer && !k.is("v1.17") {
		nameRowsInStatus(ctx, sharedRow(lab.TCP), sharedRow(lab.UDP))
	}
	if !flags.collect {
		return
	}
	if !flags.balancer && k.routerRule && routerVIPOfService() != "" {
		Must(l.Kubectl("delete", "service/rlr-portal"))
	}
	var command []string
	for _, row := range Must(l.Rows("")) {
		own := !strings.HasPrefix(row.Name, "ovnlb")
		if flags.balancer && !own && !k.is("v1.17") || !flags.balancer && (own || k.is("v1.14")) {
			command = append(command, "--", "--if-exists", "destroy", "Load_Balancer", row.UUID)
		}
	}
	if len(command) > 0 {
		Must(l.NBCtl(command...))
	}
	if !flags.balancer {
		nameRowsInStatus(ctx, "", "")
	}
}

// noticeUpdates has the played one annotate the LoadBalancer Service if that has changed. A start alone does not.
func (k *kubeOVN) noticeUpdates(ctx context.Context) {
	GinkgoHelper()
	if lab.HasKubeOVN() || !k.flags.balancer {
		return
	}
	if service := shopService(ctx); service.ResourceVersion != k.seen && service.Annotations[annotationFromSubnet] != underlay.Name {
		Must(l.Kubectl("annotate", "--overwrite", "service/shop", annotationFromSubnet+"="+underlay.Name))
	}
}

func shopService(ctx context.Context) *corev1.Service {
	GinkgoHelper()
	return Must(l.Kube.CoreV1().Services("default").Get(ctx, "shop", metav1.GetOptions{}))
}

func nameRowsInStatus(ctx context.Context, tcp, udp string) {
	GinkgoHelper()
	patch := fmt.Appendf(nil, `{"status": {"tcpLoadBalancer": %q, "udpLoadBalancer": %q}}`, tcp, udp)
	Must(l.Dynamic.Resource(lab.Vpcs).Patch(ctx, lab.DefaultVPC, types.MergePatchType, patch, metav1.PatchOptions{}, "status"))
}

// playRule makes the Service and the probe Vip of the rule "moved", with no label and no owner.
func playRule() {
	GinkgoHelper()
	Do(l.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: slr-moved, annotations: {%s: %s}},
		spec: {clusterIP: None, selector: {app: web}, %s}}`, lb.AnnotationRuleVIP, ruleVIP, HTTPPort)))
	Do(l.Apply(fmt.Sprintf("{apiVersion: kubeovn.io/v1, kind: Vip, metadata: {name: %s}, spec: {subnet: %[1]s}}", lab.DefaultSubnet)))
}

// playRouterRule makes the Service and the row of the rule "portal".
func playRouterRule() {
	GinkgoHelper()
	const row = "routerlbrule:default/portal:tcp:external"
	Do(l.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: rlr-portal, annotations: {%s: %s, ovn.kubernetes.io/logical_router: %s}},
		spec: {clusterIP: None, selector: {app: portal}, %s}}`, lb.RouterRule.Info().TheirAnnotation, portalIP, tenant.VPC, HTTPPort)))
	Must(l.NBCtl("--may-exist", "lb-add", row, portalIP.String()+":80", portal[0].IPs.V4().String()+":80"))
	Must(l.NBCtl("set", "Load_Balancer", row, "external_ids:vendor=kube-ovn",
		"--", "--may-exist", "ls-lb-add", tenant.Name, row, "--", "--may-exist", "lr-lb-add", tenant.VPC, row))
}

// routerVIPOfService returns the annotation without which Kube-OVN does not serve the rule "portal".
func routerVIPOfService() string {
	GinkgoHelper()
	return Must(l.Kubectl("get", "service/rlr-portal", `--output=jsonpath={.metadata.annotations.ovn\.kubernetes\.io/router_lb_vip}`))
}

type theirRow struct {
	name     string
	protocol corev1.Protocol
}

// rowFor returns a shared row, or on v1.17 the Service's own.
func (k *kubeOVN) rowFor(service string, protocol corev1.Protocol) theirRow {
	if k.is("v1.17") && !lab.HasKubeOVN() {
		return theirRow{"service:default/" + service + ":" + strings.ToLower(string(protocol)) + ":internal", protocol}
	}
	return theirRow{sharedRow(protocol), protocol}
}

// playRows fills the rows from the IPv4 Services, and attaches them where spec.enableLb is true.
func (k *kubeOVN) playRows(ctx context.Context) {
	GinkgoHelper()
	vips := map[theirRow][]string{}
	for _, service := range Must(l.Kube.CoreV1().Services("default").List(ctx, metav1.ListOptions{})).Items {
		if service.Spec.IPFamilies[0] != corev1.IPv4Protocol {
			continue
		}
		addresses := []string{service.Spec.ClusterIP}
		if vip := service.Annotations[lb.AnnotationRuleVIP]; vip != "" {
			addresses = []string{vip}
		}
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			addresses = append(addresses, ingress.IP)
		}
		for _, port := range service.Spec.Ports {
			var backends []string
			for _, pod := range map[string][]*lab.Pod{"web": web, "shop": shop}[service.Spec.Selector["app"]] {
				backends = append(backends, netip.AddrPortFrom(pod.IPs.V4(), uint16(port.Port)).String())
			}
			for _, address := range addresses {
				if row := k.rowFor(service.Name, port.Protocol); len(backends) > 0 {
					vips[row] = append(vips[row], fmt.Sprintf(`"%s:%d"=%q`, address, port.Port, strings.Join(backends, ",")))
				}
			}
		}
	}
	subnets := Must(l.Dynamic.Resource(lab.Subnets).List(ctx, metav1.ListOptions{})).Items
	for row, entries := range vips {
		name := row.name
		if len(Must(l.NBList("Load_Balancer", "name="+strconv.Quote(name)))) == 0 {
			Must(l.NBCtl("create", "Load_Balancer", "name="+strconv.Quote(name), "protocol="+strings.ToLower(string(row.protocol))))
		}
		command := []string{"set", "Load_Balancer", name, "vips={" + strings.Join(entries, ",") + "}"}
		if !k.is("v1.14") {
			command = append(command, "external_ids:vendor=kube-ovn")
		}
		for _, subnet := range subnets {
			if enabled, _, _ := unstructured.NestedBool(subnet.Object, "spec", "enableLb"); enabled && subnet.GetName() != tenant.Name {
				command = append(command, "--", "--may-exist", "ls-lb-add", subnet.GetName(), name)
			}
		}
		Must(l.NBCtl(command...))
	}
}

// playCNI does what kube-ovn-cni does on every node, whatever --enable-lb is: it steers the Services that have the annotation.
func playCNI(ctx context.Context) {
	GinkgoHelper()
	service := shopService(ctx)
	provider := l.Provider(underlay.Provider)
	mac := "00:00:00:01:00:01"
	if underlay.U2O {
		mac = underlay.RouterMAC.String()
	}
	for _, node := range l.Nodes {
		if service.Annotations[annotationFromSubnet] == "" {
			Must(node.OFCtl("del-flows", provider.Bridge, kubeOVNCookie+"/-1"))
			continue
		}
		if !slices.Contains(strings.Fields(Must(node.VSCtl("list-ports", provider.Bridge))), underlay.PatchPort()) {
			continue
		}
		patch := Must(node.VSCtl("get", "Interface", underlay.PatchPort(), "ofport"))
		for _, protocol := range []string{"tcp", "udp"} {
			Must(node.OFCtl("add-flow", provider.Bridge, fmt.Sprintf("%s,priority=10000,in_port=%s,%s,nw_dst=%s,tp_dst=80,actions=mod_dl_dst:%s,output:%s",
				kubeOVNCookie, provider.Uplink, protocol, ingressIP(), mac, patch)))
		}
	}
}
