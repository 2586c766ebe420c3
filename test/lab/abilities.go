package lab

import (
	"errors"
	"fmt"
	"strings"
)

// Abilities are the options of a row that the running northd acts on.
type Abilities struct {
	// PreferLocal is options:prefer_local_backend, of Kube-OVN's patched builds.
	PreferLocal bool
	// Distributed is options:distributed, of OVN 26.03 and later.
	Distributed bool
}

// NorthdAbilities offers northd a row with each option, and reads the flows that it makes. It asks
// nothing of ovnlb, so a test can hold ovnlb's own findings against it.
func (l *Lab) NorthdAbilities() (Abilities, error) {
	const name = "lab-abilities"
	node := l.Nodes[0]
	backend := node.JoinIPs.V4()
	var offer, withdraw commands
	offer.add("ls-add", name)
	withdraw.add("ls-del", name)
	for i, option := range []string{"prefer_local_backend", "distributed"} {
		row := name + "-" + option
		offer.add("--id=@"+option, "create", "Load_Balancer", "name="+row, "protocol=tcp", "options:"+option+"=true",
			fmt.Sprintf(`vips={"203.0.113.254:%d"="%s:1"}`, i+1, backend),
			fmt.Sprintf(`ip_port_mappings={"%s"="%s:0.0.0.0"}`, backend, node.Port()))
		offer.add("add", "Logical_Switch", name, "load_balancer", "@"+option)
		withdraw.add("lb-del", row)
	}
	if _, err := l.NBCtl(append([]string{"--wait=sb"}, offer...)...); err != nil {
		return Abilities{}, err
	}
	flows, listErr := l.SBCtl("lflow-list", name)
	_, withdrawErr := l.NBCtl(append([]string{"--wait=sb"}, withdraw...)...)
	return Abilities{
		PreferLocal: strings.Contains(flows, fmt.Sprintf("is_chassis_resident(%q)", node.Port())),
		Distributed: strings.Contains(flows, "ct_lb_mark_local("),
	}, errors.Join(listErr, withdrawErr)
}
