package cli

import (
	"cmp"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/controller/vpcdns"
)

// vpcDNS makes a VpcDns an object that a scheme can hold.
type vpcDNS struct{ apis.VpcDNS }

// DeepCopyObject implements runtime.Object.
func (in *vpcDNS) DeepCopyObject() runtime.Object {
	out := *in
	in.DeepCopyInto(&out.ObjectMeta)
	return &out
}

// addVpcDNSRules adds the rule that the controller would make for each VpcDns, and returns the Work of each.
func (l *loader) addVpcDNSRules() []vpcdns.Work {
	if len(l.vpcDNSes) == 0 {
		return nil
	}
	l.notef("a VpcDns is served only with the chart's value vpcDns.enabled")
	facts := vpcdns.Facts{Index: l.state, Config: l.vpcDNSConfig, Objects: l.vpcDNSes, ClusterDNS: &appsv1.Deployment{}}
	facts.ClusterDNS.Spec.Template.Spec.Containers = []corev1.Container{{Name: "coredns", Image: "coredns"}}
	if facts.Config == nil {
		l.notef("the files hold no ConfigMap %s, so a valid one is assumed", vpcdns.ConfigMap)
		facts.Config = &corev1.ConfigMap{Data: map[string]string{"coredns-vip": l.standIn(corev1.IPv4Protocol), "nad-name": "assumed", "nad-provider": "assumed"}}
	}
	facts.Namespace = cmp.Or(facts.Config.Namespace, l.kubeOVNNamespace)
	for _, dns := range l.vpcDNSes {
		if dns.Spec.Subnet != "" && cluster.Get[*cluster.Subnet](l.state, cluster.Name{Name: dns.Spec.Subnet}) == nil {
			l.notef("a VpcDns's Subnet that the files lack is assumed to be in its VPC")
			l.state.Put(&cluster.Subnet{Name: dns.Spec.Subnet, VPC: dns.Spec.VPC, HasSwitch: true}, nil)
		}
	}
	work := facts.Decide().Work
	for _, w := range work {
		if w.Rule != nil {
			l.state.Put(cluster.Convert(w.Rule), nil)
			l.positions[cluster.KindRule.String()+"/"+w.Rule.Name] = l.positions[vpcdns.Kind+"/"+w.Object.Name]
		}
	}
	return work
}

func (v *preview) addVpcDNS(w vpcdns.Work) {
	owner := vpcdns.Kind + "/" + w.Object.Name
	if w.Active {
		diff := []string{"+ Deployment " + w.Deployment.Namespace + "/" + w.Deployment.Name, "+ SwitchLBRule " + w.Rule.Name}
		v.Changes = append(v.Changes, changeSet{owner, diff, diff})
	}
	for _, p := range w.Problems {
		v.Problems = append(v.Problems, remark{Owner: owner, Reason: p.Reason, Message: p.Message})
	}
}
