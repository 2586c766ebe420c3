package nft

import (
	"fmt"
	"slices"

	"github.com/google/nftables"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/host"
)

// Exists reports whether the kernel has our table.
func Exists() (bool, error) {
	tables, err := new(nftables.Conn).ListTablesOfFamily(nftables.TableFamilyINet)
	if err != nil {
		return false, fmt.Errorf("list the nftables tables, which takes NET_ADMIN: %w", err)
	}
	return slices.ContainsFunc(tables, func(t *nftables.Table) bool { return t.Name == TableName }), nil
}

// Read returns the Frontends in the kernel. Without our table there are none.
// If any roles are given, the Frontends have only what the Sets of those roles hold.
func Read(roles ...host.Role) (map[lb.Address]*host.Frontend, error) {
	if exists, err := Exists(); !exists {
		return nil, err
	}
	conn := new(nftables.Conn)
	sets, err := conn.GetSets(ourTable())
	if err != nil {
		return nil, fmt.Errorf("list the sets of the nftables table %s: %w", TableName, err)
	}
	var elements []host.Element
	for _, set := range sets {
		s, err := host.ParseSet(set.Name)
		if err != nil || s.Role == host.Pins || len(roles) > 0 && !slices.Contains(roles, s.Role) {
			continue
		}
		stored, err := conn.GetSetElements(set)
		if err != nil {
			return nil, fmt.Errorf("read the nftables set %s: %w", set.Name, err)
		}
		for _, in := range stored {
			if e, valid := decode(s, in); valid {
				elements = append(elements, e)
			}
		}
	}
	return host.Assemble(elements), nil
}

// Remove deletes our table, if there is one.
func Remove() error {
	conn := new(nftables.Conn)
	conn.AddTable(ourTable())
	conn.DelTable(ourTable())
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("delete the nftables table %s: %w", TableName, err)
	}
	return nil
}
