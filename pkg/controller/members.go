package controller

import (
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// databaseClient returns a client of a database that also finds the members which have joined since the address was given.
// service names the Service of Kube-OVN's that selects the database's leader.
func (c *Controller) databaseClient(database, address, service string) *ovsdb.Client {
	client := c.settings.OVN.Client(database, address)
	name := cluster.Name{Namespace: c.settings.OVN.CentralNamespace, Name: service}
	if name.Namespace == "" {
		return client
	}
	client.Discover = func() (members []ovsdb.Endpoint) {
		c.store.View(func(index cluster.Index) { members = membersBehind(index, name, client.Endpoints[0]) })
		return members
	}
	return client
}

// membersBehind returns a Service's endpoints, ready or not, with the scheme and the port of a known member. It takes only Nodes'
// addresses: ovn-central is on the host network, and any other address may pass to a tenant's pod.
func membersBehind(index cluster.Index, service cluster.Name, known ovsdb.Endpoint) []ovsdb.Endpoint {
	var members []ovsdb.Endpoint
	for _, slice := range index.SlicesOf(service).Slices {
		for _, endpoint := range slice.Endpoints {
			if member, ok := known.At(endpoint.IP); ok && index.NodeAt(endpoint.IP) != "" {
				members = append(members, member)
			}
		}
	}
	return members
}

// knowsMembers reports whether a connection that begins now tries every member that can be found.
func (c *Controller) knowsMembers() bool {
	select {
	case <-c.store.Synced():
		return true
	default:
		return c.settings.OVN.CentralNamespace == ""
	}
}
