package probe

import (
	"net"
	"net/netip"
	"regexp"
	"strings"
)

// Entry is a connection as one logical port's conntrack zone has it.
type Entry struct {
	SourcePort uint16
	// To is the destination with which the connection came, and Backend the one with which it went on.
	To, Backend netip.AddrPort
	// Replied means that a TCP segment came back. Open vSwitch does not print that for UDP.
	Replied bool
}

var entryLine = regexp.MustCompile(`orig=\(src=([^,]+),dst=([^,]+),sport=(\d+),dport=(\d+)\),reply=\(src=([^,]+),dst=[^,]+,sport=(\d+),`)

// ParseEntries reads the output of ovs-appctl dpctl/dump-conntrack.
func ParseEntries(dump string) []Entry {
	var entries []Entry
	for line := range strings.Lines(dump) {
		found := entryLine.FindStringSubmatch(line)
		if found == nil {
			continue
		}
		entries = append(entries, Entry{
			SourcePort: addrPort(found[1], found[3]).Port(), To: addrPort(found[2], found[4]), Backend: addrPort(found[5], found[6]),
			Replied: strings.Contains(line, "state=") && !strings.Contains(line, "state=SYN_SENT"),
		})
	}
	return entries
}

// addrPort returns zero for what does not parse, which then matches no connection.
func addrPort(ip, port string) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(net.JoinHostPort(ip, port))
	return parsed
}
