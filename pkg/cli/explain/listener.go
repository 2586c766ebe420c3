package explain

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Listener asks whether the pod behind a logical port has a socket for a backend, and a route to the client.
type Listener struct {
	Node, Port string

	// Sockets is the content of the pod's Files.
	Sockets string
	Err     error

	pod     string
	backend lb.Address
	// failing means that a health check has taken the backend out.
	failing bool
	// clients is zero if they are not known.
	clients netip.Prefix
}

// Files names the tables in /proc/net that are needed. An IPv6 socket can take IPv4 too.
func (l *Listener) Files() []string {
	protocol := l.backend.Protocol.String()
	return []string{protocol, protocol + "6", "route", "ipv6_route"}
}

func (l *Listener) evaluate(r *Report, selection *Selection) {
	if l.Err != nil {
		r.skip(CheckListener, "%v", l.Err)
		l.checkDeclared(r, selection)
		return
	}
	ip := l.backend.Addr()
	var others []string
	for _, socket := range listening(l.Sockets, l.backend.Protocol) {
		takesIP := socket.Addr() == ip || socket.Addr().IsUnspecified() && (socket.Addr().Is6() || ip.Is4())
		if takesIP && socket.Port() == l.backend.Port() {
			l.checkRoute(r, selection)
			return
		}
		others = append(others, socket.String())
	}
	if why := selection.mayForward(ip); why != "" {
		r.skip(CheckListener, "nothing listens on %s, but %s", l.backend, why)
		return
	}
	l.fail(r, "nothing listens on %s in pod %s, which listens on %s", l.backend, l.pod, cmp.Or(doctor.Some(others), "no port"))
}

// checkDeclared stands in for the sockets. A pod need not declare its ports, so this only explains a check that fails.
func (l *Listener) checkDeclared(r *Report, selection *Selection) {
	if !l.failing || selection == nil || selection.podAt(l.backend.Addr()) == nil {
		return
	}
	var declared []string
	for _, container := range selection.podAt(l.backend.Addr()).Spec.Containers {
		for _, port := range container.Ports {
			declared = append(declared, fmt.Sprint(port.ContainerPort, "/", port.Protocol))
		}
	}
	if len(declared) > 0 && !slices.Contains(declared, fmt.Sprint(l.backend.Port(), "/", l.backend.Protocol.Upper())) {
		l.fail(r, "%s does not answer, and pod %s declares only the ports %s", l.backend, l.pod, doctor.Some(declared))
	}
}

// fail takes the place of the fault that every backend fails its check, which is only the symptom.
func (l *Listener) fail(r *Report, format string, args ...any) {
	if _, vague := doctor.Advise(lb.NoBackends); l.failing && r.Broken != nil && r.Broken.Fix == vague {
		r.Broken = nil
	}
	r.fail("Set targetPort to the port that the program serves, or have it listen on that port on every address.", format, args...)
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
