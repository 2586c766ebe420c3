package explain

import (
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// Reader interprets rows as OVN does, and holds all that is needed for that besides one
// owner's rows. It must not change after its first use, and is not safe for concurrent use.
type Reader struct {
	Cluster *cluster.State
	// Foreign are the rows that are not ours, and ForeignVariables the variables.
	Foreign          []*ovn.Row
	ForeignVariables map[ovn.Variable]string
	// Shared holds the stored variables of ovn.ClusterOwner, and WantShared those that it should have.
	Shared, WantShared map[ovn.Variable]string
	// Switches holds our groups on each logical switch.
	Switches map[string][]string
	// HasRouter, which may be nil, reports whether a logical router exists.
	HasRouter func(name string) bool
	// RouterMAC, which may be nil, returns the MAC of the port that joins a VPC's router to a Subnet, or zero.
	RouterMAC func(vpc, subnet string) lb.MAC
	// Features say what northd does with a row's options. An option counts as supported unless it is Ignored.
	Features ovn.Features
	// Observations, which may be nil, say where ports are bound.
	Observations lb.Observations

	// foreignAt indexes Foreign by address, on first use. Kube-OVN v1.17 has a row for every Service.
	foreignAt map[lb.Address][]*ovn.Row
}

// storedVariables returns all the template variables that the chassis have now.
func (reader *Reader) storedVariables(stored *ovn.Plan) variables {
	return variables{reader.Shared, stored.Variables, reader.ForeignVariables}
}

// foreignServing returns the foreign rows that have an Address and are on a switch of a VPC.
func (reader *Reader) foreignServing(vpc string, address lb.Address) []*ovn.Row {
	if reader.foreignAt == nil {
		reader.foreignAt = map[lb.Address][]*ovn.Row{}
		for _, row := range reader.Foreign {
			for _, held := range reader.foreignAddresses(row) {
				reader.foreignAt[held] = append(reader.foreignAt[held], row)
			}
		}
	}
	var rows []*ovn.Row
	for _, row := range reader.foreignAt[address] {
		if row.Switch != "" && reader.vpcOf(row.Switch) == vpc {
			rows = append(rows, row)
		}
	}
	return rows
}

// foreignAddresses returns, sorted, what a row of someone else's balances on any node.
func (reader *Reader) foreignAddresses(row *ovn.Row) []lb.Address {
	found := map[netip.AddrPort]bool{}
	for key := range row.VIPs {
		literal, err := netip.ParseAddrPort(key)
		if err == nil {
			found[literal] = true
			continue
		}
		for _, node := range reader.Cluster.Nodes() {
			if vip, expands := (variables{reader.ForeignVariables}).vipOn(node.ChassisID, row, key); expands && row.IsTemplate() {
				found[vip] = true
			}
		}
	}
	var addresses []lb.Address
	for vip := range found {
		addresses = append(addresses, lb.Address{AddrPort: vip, Protocol: row.Protocol})
	}
	slices.SortFunc(addresses, lb.Address.Compare)
	return addresses
}

// vpcOf returns the VPC of a Subnet, or "".
func (reader *Reader) vpcOf(subnet string) string {
	if s := cluster.Get[*cluster.Subnet](reader.Cluster, cluster.Name{Name: subnet}); s != nil {
		return reader.Cluster.VPCOf(s)
	}
	return ""
}

// servingRows returns, for each address, one of our attached rows that has it. It prefers one with the affinity
// timeout, and one that only drops is the last choice.
func servingRows(rows []*ovn.Row) map[lb.Address]*ovn.Row {
	serving := map[lb.Address]*ovn.Row{}
	for _, row := range rows {
		for _, address := range Addresses(&ovn.Plan{Rows: []*ovn.Row{row}}) {
			if rankOf(row) > rankOf(serving[address]) {
				serving[address] = row
			}
		}
	}
	return serving
}

func rankOf(row *ovn.Row) int {
	switch {
	case row == nil:
		return 0
	case row.Options["affinity_timeout"] != "":
		return 3
	case row.Options["reject"] == "true":
		return 2
	}
	return 1
}

// Addresses returns, sorted, what the attached rows of a Plan balance.
func Addresses(p *ovn.Plan) []lb.Address {
	return ovn.Addresses(slices.DeleteFunc(slices.Clone(p.Rows), func(row *ovn.Row) bool { return !row.Attached() }))
}

// inView returns the rows that apply to a client whose Subnet is unknown. Such a client is assumed
// to be in the VIP's own Subnet, if there is one, so the rows for the other switches are left out.
func inView(rows []*ovn.Row) []*ovn.Row {
	return slices.DeleteFunc(slices.Clone(rows), (*ovn.Row).AvoidsOwnSubnet)
}
