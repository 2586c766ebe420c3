package conntrack

import (
	"net/netip"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Translation is a VIP, and the backend that some of its connections were given.
type Translation struct {
	VIP     lb.Address
	Backend netip.AddrPort
}

// CountOpen counts the translated connections in the output of "dpctl/dump-conntrack" that are established.
// UDP has no such state, so one of its flows counts until its entry expires or is flushed.
func CountOpen(dump string) map[Translation]int {
	open := map[Translation]int{}
	for line := range strings.Lines(dump) {
		name, rest, _ := strings.Cut(line, ",orig=(")
		original, rest, _ := strings.Cut(rest, "),reply=(")
		reply, rest, _ := strings.Cut(rest, ")")
		protocol, err := lb.ParseProtocol(name)
		if err != nil || protocol != lb.UDP && !strings.Contains(rest, "state=ESTABLISHED") {
			continue
		}
		to, backend := endpoint(original, "dst", "dport"), endpoint(reply, "src", "sport")
		if to != backend {
			open[Translation{lb.Address{AddrPort: to, Protocol: protocol}, backend}]++
		}
	}
	return open
}
