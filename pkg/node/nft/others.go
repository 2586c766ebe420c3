package nft

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// Others is what other programs have in nftables that matters to ours. It leaves out iptables, which may be of the legacy kind.
type Others struct {
	// KubeProxy names kube-proxy's tables.
	KubeProxy []string
	// Dropping names the chains that drop forwarded packets by default, and have no rule that accepts by the conntrack mark.
	Dropping []string
}

// ReadOthers looks at every chain.
func ReadOthers() (Others, error) {
	conn := new(nftables.Conn)
	chains, err := conn.ListChains()
	if err != nil {
		return Others{}, fmt.Errorf("list the nftables chains: %w", err)
	}
	var others Others
	for _, chain := range chains {
		table := "table " + familyName(chain.Table.Family) + " " + chain.Table.Name
		switch {
		case chain.Table.Name == "kube-proxy":
			others.KubeProxy = append(others.KubeProxy, table)
		case chain.Table.Name == "filter" && chain.Name == "FORWARD":
		case dropsForwarded(chain) && !acceptsByMark(conn, chain):
			others.Dropping = append(others.Dropping, "chain "+chain.Name+" of "+table)
		}
	}
	others.KubeProxy = slices.Compact(slices.Sorted(slices.Values(others.KubeProxy)))
	return others, nil
}

func familyName(family nftables.TableFamily) string {
	return map[nftables.TableFamily]string{nftables.TableFamilyINet: "inet", nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6"}[family]
}

func dropsForwarded(chain *nftables.Chain) bool {
	forwards := familyName(chain.Table.Family) != "" && chain.Hooknum != nil && *chain.Hooknum == *nftables.ChainHookForward
	return forwards && chain.Policy != nil && *chain.Policy == nftables.ChainPolicyDrop
}

// acceptsByMark looks for "ct mark ... accept".
func acceptsByMark(conn *nftables.Conn, chain *nftables.Chain) bool {
	readsMark := func(e expr.Any) bool {
		ct, isCt := e.(*expr.Ct)
		return isCt && ct.Key == expr.CtKeyMARK
	}
	accepts := func(e expr.Any) bool {
		v, isVerdict := e.(*expr.Verdict)
		return isVerdict && v.Kind == expr.VerdictAccept
	}
	rules, _ := conn.GetRules(chain.Table, chain) // Rules that cannot be read are not known to accept anything.
	return slices.ContainsFunc(rules, func(r *nftables.Rule) bool {
		return slices.ContainsFunc(r.Exprs, readsMark) && slices.ContainsFunc(r.Exprs, accepts)
	})
}
