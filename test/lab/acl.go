package lab

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// policyTier is the tier of Kube-OVN's ACLs for NetworkPolicies and Subnets.
const policyTier = "tier=2"

// acl is one of Kube-OVN's ACLs. Those that are from-lport apply after the balancer.
type acl struct {
	direction     string
	priority      int
	match, action string
}

// addACLs puts ACLs on a Port_Group or a Logical_Switch.
func (c *commands) addACLs(table, parent string, acls []acl) {
	for i, a := range acls {
		id := fmt.Sprint("@acl", i)
		create := []string{
			"--id=" + id, "create", "ACL", policyTier, "direction=" + a.direction, fmt.Sprint("priority=", a.priority),
			fmt.Sprintf("match=%q", a.match), "action=" + a.action, "external_ids:vendor=kube-ovn", "external_ids:parent=" + parent,
		}
		if a.direction == "from-lport" {
			create = append(create, "options:apply-after-lb=true")
		}
		c.add(create...)
		c.add("add", table, parent, "acls", id)
	}
}

// awaitDrop waits until a real kube-ovn-controller has written a parent's ACL that drops, or has removed it.
func (l *Lab) awaitDrop(parent, direction string, present bool) error {
	return Poll(patience, func() error {
		acls, err := l.NBList("ACL", "external_ids:parent="+parent, "direction="+direction, "action=drop")
		if err == nil && (len(acls) > 0) != present {
			err = fmt.Errorf("%s has %d ACLs that drop", parent, len(acls))
		}
		return err
	})
}

// Policy is a NetworkPolicy of the default namespace that denies, in both directions, all but some addresses.
type Policy struct {
	Name string
	// Pods are all that have the labels of the first.
	Pods []*Pod
	// From and To each need an address of both families.
	From, To []netip.Addr
}

func (p Policy) group() string { return strings.ReplaceAll(p.Name, "-", ".") + ".default" }

// AddPolicy makes a NetworkPolicy, and its port group unless a real kube-ovn-controller does. remove undoes it.
func (l *Lab) AddPolicy(p Policy) (remove func() error, err error) {
	manifest, err := p.manifest()
	if err != nil {
		return nil, err
	}
	apply := func() error { return l.Apply(manifest) }
	withdraw := func() error { return l.Delete(manifest) }
	play := func() error { return errOnly(l.NBCtl(p.commands()...)) }
	unplay := func() error { return errOnly(l.NBCtl("pg-del", p.group())) }
	switch {
	case !l.realKubeOVN:
		return func() error { return inOrder(withdraw, unplay) }, inOrder(apply, play)
	case p.Pods[0].spec.VM:
		// Without KubeVirt's objects, the controller would look for ports that have the launchers' names.
		return unplay, play()
	}
	remove = func() error {
		return inOrder(withdraw, func() error { return l.awaitDrop(p.group(), "from-lport", false) })
	}
	return remove, inOrder(apply, func() error { return l.awaitDrop(p.group(), "from-lport", true) })
}

func (p Policy) manifest() (string, error) {
	peers := func(addrs []netip.Addr) (blocks []fields) {
		for _, addr := range addrs {
			blocks = append(blocks, fields{"ipBlock": fields{"cidr": hostPrefix(addr)}})
		}
		return blocks
	}
	manifest, err := json.Marshal(fields{
		"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": fields{"name": p.Name},
		"spec": fields{
			"podSelector": fields{"matchLabels": p.Pods[0].spec.Labels}, "policyTypes": []string{"Ingress", "Egress"},
			"ingress": []fields{{"from": peers(p.From)}}, "egress": []fields{{"to": peers(p.To)}},
		},
	})
	return string(manifest), err
}

func (p Policy) commands() (c commands) {
	group := p.group()
	add := []string{"pg-add", group}
	for _, pod := range p.Pods {
		add = append(add, pod.Interfaces[0].Port)
	}
	c.add(add...)
	c.add("set", "Port_Group", group, "external_ids:vendor=kube-ovn", fmt.Sprintf("external_ids:np=%q", "default/"+p.Name))
	c.addACLs("Port_Group", group, slices.Concat(
		policyACLs("to-lport", "outport == @"+group+" && ip", "src", p.From),
		policyACLs("from-lport", "inport == @"+group+" && ip", "dst", p.To)))
	return c
}

func policyACLs(direction, selected, end string, peers []netip.Addr) []acl {
	byFamily := map[string][]string{}
	for _, peer := range peers {
		ip := ipField(peer)
		byFamily[ip] = append(byFamily[ip], fmt.Sprintf("%s.%s == %s", ip, end, hostPrefix(peer)))
	}
	acls := []acl{{direction, 2000, selected, "drop"}, {direction, 2001, "icmp6", "allow-stateless"}}
	for _, matches := range byFamily {
		acls = append(acls, acl{direction, 2001, fmt.Sprintf("%s && (%s)", selected, strings.Join(matches, " || ")), "allow-related"})
	}
	return acls
}

// SetPrivate makes the subnet private, with some addresses in allowSubnets. SetPublic must come before the next call.
func (s *Subnet) SetPrivate(allowed []netip.Addr) error {
	var prefixes []netip.Prefix
	for _, addr := range allowed {
		prefixes = append(prefixes, hostPrefix(addr))
	}
	if err := s.patchSpec(fields{"private": true, "allowSubnets": prefixes}); err != nil {
		return err
	}
	if s.lab.realKubeOVN {
		return s.lab.awaitDrop(s.Name, "to-lport", true)
	}
	acls := []acl{{"to-lport", 1000, "ip", "drop"}}
	for _, own := range s.ranges {
		between := func(from, to netip.Prefix) string {
			return fmt.Sprintf("%[1]s.src == %s && %[1]s.dst == %[3]s", ipField(own.Addr()), from, to)
		}
		acls = append(acls, acl{"to-lport", 1001, between(own, own), "allow-related"})
		for _, other := range prefixes {
			if other.Addr().Is4() == own.Addr().Is4() {
				acls = append(acls, acl{"to-lport", 1001, fmt.Sprintf("(%s) || (%s)", between(own, other), between(other, own)), "allow-related"})
			}
		}
	}
	for _, nodes := range s.lab.Subnet(JoinSubnet).ranges {
		acls = append(acls, acl{"to-lport", 3000, fmt.Sprintf("%s.src == %s", ipField(nodes.Addr()), nodes), "allow-related"})
	}
	var c commands
	c.addACLs("Logical_Switch", s.Name, acls)
	return errOnly(s.lab.NBCtl(c...))
}

// SetPublic undoes SetPrivate. As in Kube-OVN, the ACLs of others stay.
func (s *Subnet) SetPublic() error {
	if err := s.patchSpec(fields{"private": false, "allowSubnets": nil}); err != nil {
		return err
	}
	if s.lab.realKubeOVN {
		return s.lab.awaitDrop(s.Name, "to-lport", false)
	}
	return s.lab.forEachACL("external_ids:parent="+s.Name, func(id string) []string {
		return []string{"remove", "Logical_Switch", s.Name, "acls", id}
	})
}

func (s *Subnet) patchSpec(spec fields) error {
	patch, err := json.Marshal(fields{"spec": spec})
	if err != nil {
		return err
	}
	ctx, cancel := s.lab.bounded()
	defer cancel()
	_, err = s.lab.Dynamic.Resource(Subnets).Patch(ctx, s.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// PlayKubeOVNStart does what each start of kube-ovn-controller does to the ACLs of others: it moves those of tier 0 to its own.
func (l *Lab) PlayKubeOVNStart() error {
	return l.forEachACL("tier=0", func(id string) []string { return []string{"--if-exists", "set", "ACL", id, policyTier} })
}

// forEachACL runs a command for each ACL that meets a condition, in one transaction.
func (l *Lab) forEachACL(condition string, command func(id string) []string) error {
	acls, err := l.NBList("ACL", condition)
	if err != nil || len(acls) == 0 {
		return err
	}
	var c commands
	for _, record := range acls {
		c.add(command(record.Text("_uuid"))...)
	}
	return errOnly(l.NBCtl(c...))
}
