package agent

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// Port is where a backend listens, for TCP and for UDP.
const Port = 8080

// greeting begins a backend's answer, which goes on with its name and the source that it sees.
const greeting = "ovnlb-agent"

func answer(name string, from netip.AddrPort) []byte {
	return fmt.Appendf(nil, "%s %s %s\n", greeting, name, from.Addr().Unmap())
}

// parseAnswer returns zeros for what any other server says, so that none of it is printed or logged.
func parseAnswer(text string) (name string, seenAs netip.Addr) {
	words := strings.Fields(text)
	if len(words) != 3 || words[0] != greeting {
		return "", netip.Addr{}
	}
	seenAs, _ = netip.ParseAddr(words[2])
	return words[1], seenAs
}

func serve(ctx context.Context, name string) error {
	tcp, err := net.ListenTCP("tcp", &net.TCPAddr{Port: Port})
	if err != nil {
		return err
	}
	udp, err := net.ListenUDP("udp", &net.UDPAddr{Port: Port})
	if err != nil {
		return err
	}
	failed := make(chan error, 2)
	go func() { failed <- answerTCP(tcp, name) }()
	go func() { failed <- answerUDP(udp, name) }()
	select {
	case <-ctx.Done():
		return nil
	case err := <-failed:
		return err
	}
}

func answerTCP(listener *net.TCPListener, name string) error {
	for {
		conn, err := listener.AcceptTCP()
		if err != nil {
			return err
		}
		// An answer that is lost shows at the client.
		_, _ = conn.Write(answer(name, conn.RemoteAddr().(*net.TCPAddr).AddrPort()))
		_ = conn.Close()
	}
}

func answerUDP(conn *net.UDPConn, name string) error {
	for buffer := make([]byte, 64); ; {
		_, from, err := conn.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return err
		}
		_, _ = conn.WriteToUDPAddrPort(answer(name, from), from) // An answer that is lost shows at the client.
	}
}
