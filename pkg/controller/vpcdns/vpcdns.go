// Package vpcdns maintains the Deployment and the SwitchLBRule of each VpcDns. They have the names that Kube-OVN gives
// them, so existing ones are adopted in place. Facts.Decide is pure, and Run makes the writes.
package vpcdns

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Kind is that of a VpcDns.
const Kind = "VpcDns"

const (
	namePrefix = "vpc-dns-"
	// coreDNS names the Deployment whose image is the default.
	coreDNS = "coredns"
)

// Facts are the inputs of Decide. The maps are by name, and Deployments are those of Namespace.
type Facts struct {
	Index     cluster.Index
	Namespace string
	// Config is nil if the ConfigMap does not exist.
	Config      *corev1.ConfigMap
	Objects     map[string]*apis.VpcDNS
	Deployments map[string]*appsv1.Deployment
	Rules       map[string]*apis.SwitchLBRule
	// ClusterDNS is the Deployment kube-system/coredns, or nil.
	ClusterDNS *appsv1.Deployment
}

// Work is what one VpcDns needs.
type Work struct {
	Object *apis.VpcDNS
	// Problems, if there are any, leave its objects serving as they are.
	Problems lb.Problems
	Active   bool
	// Deployment and Rule are nil if they need no write. One with no UID is new.
	Deployment *appsv1.Deployment
	Rule       *apis.SwitchLBRule
}

// Decision is the Work of each VpcDns, by name, and the objects that none needs any more.
type Decision struct {
	Work             []Work
	StaleDeployments []*appsv1.Deployment
	StaleRules       []*apis.SwitchLBRule
}

// Decide compares the objects with what they should be.
func (f *Facts) Decide() Decision {
	var d Decision
	c, broken := f.config()
	off := len(broken) == 0 && !c.enabled
	for _, name := range slices.Sorted(maps.Keys(f.Objects)) {
		work := Work{Object: f.Objects[name]}
		if !off {
			work = f.workOf(f.Objects[name], &c, broken)
		}
		d.Work = append(d.Work, work)
	}
	isStale := func(meta *metav1.ObjectMeta) bool {
		owner := metav1.GetControllerOf(meta)
		return owner != nil && owner.Kind == Kind && (off || f.Objects[owner.Name] == nil)
	}
	for _, deployment := range f.Deployments {
		if isStale(&deployment.ObjectMeta) {
			d.StaleDeployments = append(d.StaleDeployments, deployment)
		}
	}
	for _, rule := range f.Rules {
		if isStale(&rule.ObjectMeta) {
			d.StaleRules = append(d.StaleRules, rule)
		}
	}
	return d
}

// needsClusterDNS reports whether Decide would use ClusterDNS. In kube-system, Deployments has it already.
func (f *Facts) needsClusterDNS() bool {
	c, _ := f.config()
	return len(f.Objects) > 0 && c.enabled && c.image == "" && f.Namespace != metav1.NamespaceSystem
}

func (f *Facts) config() (c config, problems lb.Problems) {
	if f.Config == nil {
		problems.Addf(lb.InvalidSpec, "there is no ConfigMap %s/%s", f.Namespace, ConfigMap)
		return c, problems
	}
	c, err := parseConfig(f.Config.Data)
	if err != nil {
		problems.Addf(lb.InvalidSpec, "ConfigMap %s/%s: %v", f.Namespace, ConfigMap, err)
	}
	return c, problems
}

func (f *Facts) workOf(dns *apis.VpcDNS, c *config, broken lb.Problems) Work {
	name := namePrefix + dns.Name
	deployment, rule := f.Deployments[name], f.Rules[name]
	w := Work{Object: dns, Problems: f.checkNames(name)}
	if len(w.Problems) > 0 {
		return w
	}
	image := cmp.Or(c.image, imageOf(f.Deployments[coreDNS]), imageOf(f.ClusterDNS), imageOf(deployment))
	w.Problems = slices.Concat(broken, f.checkSpec(dns))
	if len(broken) == 0 && image == "" {
		w.Problems.Addf(lb.InvalidSpec, "ConfigMap %s/%s: coredns-image is needed, since no Deployment kube-system/coredns can be read", f.Namespace, ConfigMap)
	}

	wantDeployment, wantRule := deployment.DeepCopy(), copyOf(rule)
	if len(w.Problems) == 0 {
		wantDeployment = cmp.Or(wantDeployment, newDeployment(f.Namespace, name))
		wantRule = cmp.Or(wantRule, newRule(name))
		f.fillDeployment(wantDeployment, dns, c, image)
		f.fillRule(wantRule, dns, c)
	}
	// A refused VpcDns adopts its objects too, since Kube-OVN deletes those that keep its label.
	if wantDeployment != nil {
		adopt(&wantDeployment.ObjectMeta, dns)
	}
	if wantRule != nil {
		adopt(&wantRule.ObjectMeta, dns)
	}
	w.Active = wantDeployment != nil && wantRule != nil
	if !equality.Semantic.DeepEqual(deployment, wantDeployment) {
		w.Deployment = wantDeployment
	}
	if !equality.Semantic.DeepEqual(rule, wantRule) {
		w.Rule = wantRule
	}
	return w
}

func copyOf(rule *apis.SwitchLBRule) *apis.SwitchLBRule {
	if rule == nil {
		return nil
	}
	return rule.DeepCopyObject().(*apis.SwitchLBRule)
}

// checkNames refuses a name that is too long, or that something unrelated has.
func (f *Facts) checkNames(name string) (problems lb.Problems) {
	if len(content.IsDNS1123Label(lb.Rule.Info().ServicePrefix+name)) > 0 {
		problems.Addf(lb.InvalidSpec, "metadata.name: use at most 51 lower-case letters, digits and dashes, since it is part of a Service's name")
	}
	if d := f.Deployments[name]; d != nil && (d.Spec.Template.Labels[podLabel] != name || containerOf(d) == nil) {
		problems.Addf(lb.ServiceNameTaken, "the Deployment %s/%s exists and is not a VpcDns's; rename one of them", f.Namespace, name)
	}
	if rule := f.Rules[name]; rule != nil && metav1.GetControllerOf(rule) == nil && !slices.Equal(rule.Spec.Selector, selectorOf(name)) {
		problems.Addf(lb.ServiceNameTaken, "the SwitchLBRule %s exists and is not a VpcDns's; rename one of them", name)
	}
	return problems
}

func (f *Facts) checkSpec(dns *apis.VpcDNS) lb.Problems {
	problems := f.checkFields(dns)
	if len(problems) > 0 {
		return problems
	}
	if active := f.activeIn(f.vpcOf(dns.Spec.Subnet)); active != dns {
		problems.Addf(lb.AddressConflict, "spec.vpc: VPC %s already has the VpcDns %s", dns.Spec.VPC, active.Name)
	}
	return problems
}

func (f *Facts) checkFields(dns *apis.VpcDNS) (problems lb.Problems) {
	switch vpc := f.vpcOf(dns.Spec.Subnet); vpc {
	case "":
		problems.Addf(lb.UnknownVPC, "spec.subnet: there is no Subnet named %.64q", dns.Spec.Subnet)
	case strings.TrimSpace(dns.Spec.VPC):
	default:
		problems.Addf(lb.InvalidSpec, "spec.vpc: the Subnet %s is in VPC %s, and not in %.64q", dns.Spec.Subnet, vpc, dns.Spec.VPC)
	}
	if dns.Spec.Replicas < 0 || dns.Spec.Replicas > math.MaxInt32 {
		problems.Addf(lb.InvalidSpec, "spec.replicas: %d is not a number of pods", dns.Spec.Replicas)
	}
	if len(content.IsDNS1123Subdomain(corefileOf(dns))) > 0 {
		problems.Addf(lb.InvalidSpec, "spec.corefile: %.64q is not a ConfigMap's name", dns.Spec.Corefile)
	}
	return problems
}

func (f *Facts) subnet(name string) *cluster.Subnet {
	return cluster.Get[*cluster.Subnet](f.Index, cluster.Name{Name: strings.TrimSpace(name)})
}

// vpcOf returns "" for a Subnet that does not exist.
func (f *Facts) vpcOf(subnet string) string {
	if s := f.subnet(subnet); s != nil {
		return f.Index.VPCOf(s)
	}
	return ""
}

// activeIn returns a VPC's one active VpcDns: the one whose Deployment is in that VPC, or else the oldest valid one.
func (f *Facts) activeIn(vpc string) *apis.VpcDNS {
	var present, eligible []*apis.VpcDNS
	for _, dns := range f.Objects {
		deployment := f.Deployments[namePrefix+dns.Name]
		switch {
		case deployment != nil && f.vpcOf(deployment.Spec.Template.Annotations[apis.AnnotationSwitch]) == vpc:
			present = append(present, dns)
		case f.vpcOf(dns.Spec.Subnet) == vpc && len(f.checkFields(dns)) == 0:
			eligible = append(eligible, dns)
		}
	}
	if len(present) == 0 {
		present = eligible
	}
	return slices.MinFunc(present, func(a, b *apis.VpcDNS) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
}

// apiServer returns the address to which the pods need a route, or zero if that is not known.
func (f *Facts) apiServer(c *config) netip.Addr {
	if c.apiHost != "" {
		ip, _ := lb.ParseIP(c.apiHost)
		return ip
	}
	service := cluster.Get[*cluster.Service](f.Index, cluster.Name{Namespace: metav1.NamespaceDefault, Name: "kubernetes"})
	if service == nil || len(service.VIPs) == 0 {
		return netip.Addr{}
	}
	return service.VIPs[0].IP
}
