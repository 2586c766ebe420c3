package migrate

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

func TestKubeProxysRulesStayWhileIPVSHasConnections(t *testing.T) {
	g, objects := NewWithT(t), cluster.NewState(cluster.Options{})
	objects.Put(&cluster.Node{Node: lb.Node{Name: "node-1"}}, nil)
	host := doctor.Host{ProxyReady: true, HasTable: true, KubeProxyRules: []string{"link kube-ipvs0"}, IPVSConnections: 3}
	s := &State{Facts: &doctor.Facts{Cluster: objects, Hosts: map[string]doctor.Host{"node-1": host}}}
	firstPending := func() Step {
		for _, step := range OffKubeProxy().Steps {
			if len(step.Pending(s)) > 0 {
				return step
			}
		}
		return Step{}
	}
	g.Expect(firstPending()).To(And(HaveField("Title", ContainSubstring("IPVS")), HaveField("Action", None)))
	s.Proxies.AbandonIPVS = true
	g.Expect(firstPending().Action).To(Equal(CleanUpKubeProxy))
}
