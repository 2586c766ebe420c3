// Package southbound reads the OVN southbound database. It never writes to it.
package southbound

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovsrpc"
)

// Database is the name of the southbound schema.
const Database = "OVN_Southbound"

type monitorColumns struct {
	IP       *string            `json:"ip"`
	Port     *uint16            `json:"port"`
	PortName *string            `json:"logical_port"`
	Protocol ovsrpc.Set[string] `json:"protocol"`
	Status   ovsrpc.Set[string] `json:"status"`
}

// monitor is a Service_Monitor.
type monitor struct {
	ip, portName, protocol, status string
	port                           uint16
}

// WatchHealth gives report a new map of the targets that fail their health
// checks: once before it returns, and after each change until conn ends. A
// target that has not been probed yet does not fail.
func WatchHealth(ctx context.Context, conn *ovsrpc.Conn, report func(failing map[lb.Target]bool)) error {
	monitors := map[ovsrpc.UUID]monitor{}
	columns := ovsrpc.Columns{"Service_Monitor": {"ip", "port", "logical_port", "protocol", "status"}}
	return conn.Monitor(ctx, columns, func(data jsontext.Value) error {
		tables, err := ovsrpc.Decode[map[string]ovsrpc.Table[monitorColumns]](data)
		if err != nil {
			return fmt.Errorf("read Service_Monitor: %w", err)
		}
		for id, update := range tables["Service_Monitor"] {
			in := update.Row()
			if in == nil {
				delete(monitors, id)
				continue
			}
			m := monitors[id]
			ovsrpc.Assign(&m.ip, in.IP)
			ovsrpc.Assign(&m.port, in.Port)
			ovsrpc.Assign(&m.portName, in.PortName)
			in.Protocol.Assign(&m.protocol)
			in.Status.Assign(&m.status)
			monitors[id] = m
		}
		report(failingOf(monitors))
		return nil
	})
}

func failingOf(monitors map[ovsrpc.UUID]monitor) map[lb.Target]bool {
	failing := map[lb.Target]bool{}
	for _, m := range monitors {
		if m.status == "" || m.status == "online" {
			continue
		}
		ip, ipErr := lb.ParseIP(m.ip)
		protocol, protocolErr := lb.ParseProtocol(m.protocol)
		if ipErr == nil && protocolErr == nil {
			failing[lb.Target{Port: m.portName, Address: lb.Address{AddrPort: netip.AddrPortFrom(ip, m.port), Protocol: protocol}}] = true
		}
	}
	return failing
}
