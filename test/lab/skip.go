package lab

import (
	"fmt"
	"strings"
)

// ConntrackSkip says which packets Kube-OVN's northd keeps out of conntrack. Any other northd ignores it. The zero value is the lab's.
type ConntrackSkip struct {
	// Subnets is ls_ct_skip_dst_lport_ips: packets to an address in a Subnet's range.
	Subnets bool
	// CIDRs is skip_conntrack_dst_cidrs.
	CIDRs []string
}

// Flags are those with which a real kube-ovn-controller must start, or it would undo SkipConntrack.
func (s ConntrackSkip) Flags() []string {
	return []string{fmt.Sprint("--ls-ct-skip-dst-lport-ips=", s.Subnets), "--skip-conntrack-dst-cidrs=" + strings.Join(s.CIDRs, ",")}
}

// SkipConntrack sets northd's options as kube-ovn-controller does for those flags.
func (l *Lab) SkipConntrack(s ConntrackSkip) error {
	var c commands
	c.add("set", "NB_Global", ".", fmt.Sprint("options:ls_ct_skip_dst_lport_ips=", s.Subnets))
	if len(s.CIDRs) == 0 {
		c.add("remove", "NB_Global", ".", "options", "skip_conntrack_dst_cidrs")
	} else {
		c.add("set", "NB_Global", ".", fmt.Sprintf("options:skip_conntrack_dst_cidrs=%q", strings.Join(s.CIDRs, ",")))
	}
	return errOnly(l.NBCtl(c...))
}
