package southbound

import (
	"context"
	"net/netip"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovsrpc"
)

const (
	statusOnline  = "online"
	statusOffline = "offline"
)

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
	// unproven means that it was made offline, and its first probes may still pass.
	unproven bool
}

func (m *monitor) apply(in *monitorColumns) {
	ovsrpc.Assign(&m.ip, in.IP)
	ovsrpc.Assign(&m.port, in.Port)
	ovsrpc.Assign(&m.portName, in.PortName)
	in.Protocol.Assign(&m.protocol)
	in.Status.Assign(&m.status)
}

func (m *monitor) target() (lb.Target, bool) {
	ip, ipErr := lb.ParseIP(m.ip)
	protocol, protocolErr := lb.ParseProtocol(m.protocol)
	address := lb.Address{AddrPort: netip.AddrPortFrom(ip, m.port), Protocol: protocol}
	return lb.Target{Port: m.portName, Address: address}, ipErr == nil && protocolErr == nil
}

func (m *monitor) result() lb.CheckResult {
	switch {
	case m.status == "" || m.unproven:
		return lb.Unprobed
	case m.status == statusOnline:
		return lb.Passes
	}
	return lb.Fails
}

// WatchHealth gives report a new map of the targets that fail their health
// checks: once before it returns, and after each change until conn ends. A
// target that has not been probed yet does not fail.
//
// Deprecated: Use Mirror.
func WatchHealth(ctx context.Context, conn *ovsrpc.Conn, report func(failing map[lb.Target]bool)) error {
	t := newTables()
	columns, _ := monitored()
	return conn.Monitor(ctx, ovsrpc.Columns{tableMonitor: columns[tableMonitor]}, func(data jsontext.Value) error {
		in, err := decode(data)
		if err != nil {
			return err
		}
		t.apply(in)
		failing := map[lb.Target]bool{}
		for _, m := range t.monitors {
			if target, valid := m.target(); valid && m.status != "" && m.status != statusOnline {
				failing[target] = true
			}
		}
		report(failing)
		return nil
	})
}
