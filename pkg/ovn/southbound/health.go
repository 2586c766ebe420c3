package southbound

import (
	"net/netip"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

const (
	statusOnline  = "online"
	statusOffline = "offline"
)

type monitorColumns struct {
	IP       *string           `json:"ip"`
	Port     *uint16           `json:"port"`
	PortName *string           `json:"logical_port"`
	Protocol ovsdb.Set[string] `json:"protocol"`
	Status   ovsdb.Set[string] `json:"status"`
}

// monitor is a Service_Monitor.
type monitor struct {
	ip, portName, protocol, status string
	port                           uint16
	// unproven means that it was created as offline, and its first probes may still pass.
	unproven bool
}

func (m *monitor) apply(in *monitorColumns) {
	ovsdb.Assign(&m.ip, in.IP)
	ovsdb.Assign(&m.port, in.Port)
	ovsdb.Assign(&m.portName, in.PortName)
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
