package vpcdns_test

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/controller/vpcdns"
)

// settled returns the facts of two VPCs whose VpcDns objects have all that they need.
func settled(t *testing.T) *vpcdns.Facts {
	t.Helper()
	state := cluster.NewState(cluster.Options{DefaultVPC: "ovn-cluster"})
	f := &vpcdns.Facts{
		Index: state, Namespace: "kube-system",
		Config:  &corev1.ConfigMap{Data: map[string]string{"coredns-vip": " 203.0.113.53\n", "coredns-image": "coredns:1", "nad-name": "nad", "nad-provider": "nad.default.ovn"}},
		Objects: map[string]*apis.VpcDNS{}, Deployments: map[string]*appsv1.Deployment{}, Rules: map[string]*apis.SwitchLBRule{},
	}
	for _, vpc := range []string{"blue", "red"} {
		state.Put(cluster.Convert(&apis.Subnet{ObjectMeta: metav1.ObjectMeta{Name: vpc + "-net"}, Spec: apis.SubnetSpec{VPC: vpc}}), nil)
		f.Objects[vpc] = &apis.VpcDNS{ObjectMeta: metav1.ObjectMeta{Name: vpc}, Spec: apis.DNSSpec{VPC: vpc, Subnet: vpc + "-net"}}
	}
	for _, work := range f.Decide().Work {
		if work.Deployment == nil || work.Rule == nil {
			t.Fatalf("a new VpcDns got %+v", work)
		}
		f.Deployments[work.Deployment.Name], f.Rules[work.Rule.Name] = work.Deployment, work.Rule
	}
	return f
}

func TestBadInputIsNamedAndChangesNothing(t *testing.T) {
	for want, spoil := range map[string]func(*vpcdns.Facts){
		"":                           func(*vpcdns.Facts) {},
		"there is no ConfigMap":      func(f *vpcdns.Facts) { f.Config = nil },
		"enable-vpc-dns":             func(f *vpcdns.Facts) { f.Config.Data["enable-vpc-dns"] = "flase" },
		"coredns-vip":                func(f *vpcdns.Facts) { f.Config.Data["coredns-vip"] = "203.0.113.53/32" },
		"nad-provider":               func(f *vpcdns.Facts) { f.Config.Data["nad-provider"] = "a/b" },
		"k8s-service-port":           func(f *vpcdns.Facts) { f.Config.Data["k8s-service-port"] = "https" },
		"spec.subnet":                func(f *vpcdns.Facts) { f.Objects["blue"].Spec.Subnet = "bleu-net" },
		"spec.vpc: the Subnet":       func(f *vpcdns.Facts) { f.Objects["blue"].Spec.VPC = "red" },
		"spec.replicas":              func(f *vpcdns.Facts) { f.Objects["blue"].Spec.Replicas = -1 },
		"spec.corefile":              func(f *vpcdns.Facts) { f.Objects["blue"].Spec.Corefile = "My File" },
		"already has the VpcDns red": func(f *vpcdns.Facts) { f.Objects["blue"].Spec = f.Objects["red"].Spec },
		"is not a VpcDns's":          func(f *vpcdns.Facts) { f.Deployments["vpc-dns-blue"] = &appsv1.Deployment{} },
	} {
		f := settled(t)
		spoil(f)
		d := f.Decide()
		problems := d.Work[0].Problems
		if (want == "") != (len(problems) == 0) || want != "" && !strings.Contains(problems[0].Message, want) {
			t.Errorf("want a problem with %q, got %v", want, problems)
		}
		for _, work := range d.Work {
			if work.Deployment != nil || work.Rule != nil || len(d.StaleDeployments)+len(d.StaleRules) > 0 {
				t.Errorf("with %q, something is written: %+v", want, d)
			}
		}
	}
}
