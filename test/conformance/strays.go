package main

import (
	"fmt"
	"strings"

	"github.com/ovnlb/ovnlb/test/lab"
)

// A pod's connection to a cluster IP that OVN does not balance reaches the node, whose proxy may then serve it. A spec
// would pass by that too, so such packets are dropped and counted. A proxy may know a new Service a moment before OVN does.

// countStrays has a node drop the pods' connections to cluster IPs that its own table has translated.
func countStrays(node *lab.Node) error {
	v4, v6, _ := strings.Cut(lab.ServiceCIDR, ",")
	_, err := node.NFT(fmt.Sprintf(`table inet strays {
		counter translated {}
		chain arriving {
			type filter hook prerouting priority 0;
			iifname ovn0 ct state new ct status dnat ct original ip daddr %s counter name translated drop;
			iifname ovn0 ct state new ct status dnat ct original ip6 daddr %s counter name translated drop;
		}
	}`, v4, v6))
	return err
}

// printStrays prints the counts. Those packets were dropped, so no spec has passed by them.
func printStrays(l *lab.Lab) error {
	for _, node := range l.Nodes {
		listing, err := node.NFT("list", "counter", "inet", "strays", "translated")
		if err != nil {
			return err
		}
		_, packets, _ := strings.Cut(listing, "packets ")
		fmt.Printf("%s dropped %s packets that pods sent to a cluster IP before OVN balanced it.\n", node.Name, strings.Fields(packets)[0])
	}
	return nil
}
