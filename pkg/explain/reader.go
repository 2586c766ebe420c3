package explain

import (
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/source"
)

// Reader is what is known besides one owner's rows. It must not change once it has been
// asked, and is not safe for concurrent use.
type Reader struct {
	Cluster *source.Cluster
	// Foreign are the rows that are not ours, and ForeignVariables the variables.
	Foreign          []*plan.Row
	ForeignVariables map[plan.Variable]string
	// Shared holds the stored variables of plan.ClusterOwner, and WantShared those that it should have.
	Shared, WantShared map[plan.Variable]string
	// Switches holds our groups on each logical switch.
	Switches map[string][]string
	// HasRouter, which may be nil, reports whether a logical router exists.
	HasRouter func(name string) bool
	// RouterMAC, which may be nil, returns the MAC of the port that joins a VPC's router to a Subnet, or zero.
	RouterMAC func(vpc, subnet string) lb.MAC
	// Features say what northd does with a row's options. One that is not known to be ignored is honoured.
	Features plan.Features
	// Observations, which may be nil, say where ports are bound.
	Observations lb.Observations

	// foreignAt is made when it is first needed. Kube-OVN v1.17 has a row for every Service.
	foreignAt map[lb.Address][]*plan.Row
}

// storedVariables returns all that the chassis have now.
func (reader *Reader) storedVariables(stored *plan.Plan) variables {
	return variables{reader.Shared, stored.Variables, reader.ForeignVariables}
}

// foreignHolding returns the rows of others that have an Address on a switch of a VPC.
func (reader *Reader) foreignHolding(vpc string, address lb.Address) []*plan.Row {
	if reader.foreignAt == nil {
		reader.foreignAt = map[lb.Address][]*plan.Row{}
		for _, row := range reader.Foreign {
			for _, held := range reader.foreignAddresses(row) {
				reader.foreignAt[held] = append(reader.foreignAt[held], row)
			}
		}
	}
	var rows []*plan.Row
	for _, row := range reader.foreignAt[address] {
		if row.Switch != "" && reader.vpcOf(row.Switch) == vpc {
			rows = append(rows, row)
		}
	}
	return rows
}

// foreignAddresses returns, sorted, what a row of someone else's balances on any node.
func (reader *Reader) foreignAddresses(row *plan.Row) []lb.Address {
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
	if s := object.Get[*object.Subnet](reader.Cluster, object.Name{Name: subnet}); s != nil {
		return reader.Cluster.VPCOf(s)
	}
	return ""
}

// servingRows returns, for each address, one of our attached rows that has it. A row that only drops is the last choice.
func servingRows(rows []*plan.Row) map[lb.Address]*plan.Row {
	serving := map[lb.Address]*plan.Row{}
	for _, row := range rows {
		for _, address := range Addresses(&plan.Plan{Rows: []*plan.Row{row}}) {
			if serving[address] == nil || row.Options["reject"] == "true" {
				serving[address] = row
			}
		}
	}
	return serving
}

// Addresses returns, sorted, what the attached rows of a Plan balance.
func Addresses(p *plan.Plan) []lb.Address {
	return plan.Addresses(slices.DeleteFunc(slices.Clone(p.Rows), func(row *plan.Row) bool { return !row.Attached() }))
}

// inView returns the rows that a client of no known Subnet is taken to meet. Where an address
// has a Subnet, that is the client's, so the rows for all other switches are left out.
func inView(rows []*plan.Row) []*plan.Row {
	return slices.DeleteFunc(slices.Clone(rows), func(row *plan.Row) bool { return len(row.Switches) > 0 })
}
