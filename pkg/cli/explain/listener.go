package explain

import (
	"cmp"
	"encoding/hex"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Listener asks whether the pod behind a logical port has a socket for a backend.
type Listener struct {
	Node, Port string

	// Sockets is the content of the pod's Files.
	Sockets string
	Err     error

	pod     string
	backend lb.Address
}

// Files names the tables in /proc/net that are needed. An IPv6 socket can take IPv4 too.
func (l *Listener) Files() []string {
	protocol := l.backend.Protocol.String()
	return []string{protocol, protocol + "6"}
}

func (l *Listener) evaluate(r *Report, selection *Selection) {
	if l.Err != nil {
		r.skip(CheckListener, "%v", l.Err)
		return
	}
	ip := l.backend.Addr()
	var others []string
	for _, socket := range listening(l.Sockets, l.backend.Protocol) {
		takesIP := socket.Addr() == ip || socket.Addr().IsUnspecified() && (socket.Addr().Is6() || ip.Is4())
		if takesIP && socket.Port() == l.backend.Port() {
			return
		}
		others = append(others, socket.String())
	}
	if why := selection.mayForward(ip); why != "" {
		r.skip(CheckListener, "nothing listens on %s, but %s", l.backend, why)
		return
	}
	r.fail("Set targetPort to the port that the program serves, or have it listen on that port on every address.",
		"nothing listens on %s in pod %s, which listens on %s", l.backend, l.pod, cmp.Or(doctor.Some(others), "no port"))
}

// listening reads the kernel's socket tables, as a little-endian machine prints them.
func listening(tables string, protocol lb.Protocol) []netip.AddrPort {
	// An unconnected UDP socket has the state that TCP calls closed.
	state := map[lb.Protocol]string{lb.TCP: "0A", lb.UDP: "07"}[protocol]
	var sockets []netip.AddrPort
	for line := range strings.Lines(tables) {
		fields := strings.Fields(line)
		if len(fields) < 4 || fields[3] != state {
			continue
		}
		host, port, _ := strings.Cut(fields[1], ":")
		raw, hostErr := hex.DecodeString(host)
		number, portErr := strconv.ParseUint(port, 16, 16)
		for word := range slices.Chunk(raw, 4) {
			slices.Reverse(word)
		}
		if ip, valid := netip.AddrFromSlice(raw); valid && hostErr == nil && portErr == nil {
			sockets = append(sockets, netip.AddrPortFrom(ip.Unmap(), uint16(number)))
		}
	}
	return sockets
}
