package lab

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
)

// Sample is the results of several connections.
type Sample []Result

// Sample connects n times, one after another. It stops at the first timeout, which would only repeat slowly.
func (h *Host) Sample(request Request, n int) Sample { return h.SampleAmong(request, n, nil) }

// SampleAmong is Sample, but also stops at the first result that is not among servers, which are keys of Counts.
// More connections could not make such a sample right. With no servers, any may answer.
func (h *Host) SampleAmong(request Request, n int, servers []string) Sample {
	var sample Sample
	for range n {
		result := h.Connect(request)
		sample = append(sample, result)
		if result.Outcome == TimedOut || len(servers) > 0 && !slices.Contains(servers, result.key()) {
			break
		}
	}
	return sample
}

// Counts tallies the sample by who answered. A request that nobody answered counts under its Outcome.
func (s Sample) Counts() map[string]int {
	counts := map[string]int{}
	for _, result := range s {
		counts[result.key()]++
	}
	return counts
}

func (r Result) key() string {
	if r.Outcome == Answered {
		return r.Server
	}
	return string(r.Outcome)
}

// Servers returns the keys of Counts, sorted; so comparing it with names of pods also rules out failures.
func (s Sample) Servers() []string { return slices.Sorted(maps.Keys(s.Counts())) }

// Sources returns the distinct source addresses that the servers saw, sorted.
func (s Sample) Sources() []netip.Addr {
	var sources []netip.Addr
	for _, result := range s {
		if result.Outcome == Answered {
			sources = append(sources, result.Source)
		}
	}
	slices.SortFunc(sources, netip.Addr.Compare)
	return slices.Compact(sources)
}

func (s Sample) String() string {
	counts := s.Counts()
	var parts []string
	for _, server := range s.Servers() {
		parts = append(parts, fmt.Sprintf("%s x%d", server, counts[server]))
	}
	return strings.Join(parts, ", ")
}

// Names returns the names that pods answer with, sorted like Sample.Servers.
func Names(pods ...*Pod) []string {
	var names []string
	for _, p := range pods {
		names = append(names, p.Name)
	}
	slices.Sort(names)
	return names
}

// Spread sends one datagram from each of so many source ports, and counts the answers by "server:port". It is much faster
// than Sample. With several sources, it takes them in turn. A datagram that is lost is sent again.
func (h *Host) Spread(to netip.AddrPort, count int, sources ...netip.Addr) (map[string]int, error) {
	const senders = 8
	if len(sources) == 0 {
		sources = Addrs{h.IPs.like(to.Addr())}
	}
	var mu sync.Mutex
	counts := map[string]int{}
	var steps []func() error
	for first := range senders {
		send := func() error {
			for i := first; i < count; i += senders {
				from := netip.AddrPortFrom(sources[i%len(sources)], uint16(1024+i/len(sources)))
				server, err := askOnce(from, to)
				if err != nil {
					return fmt.Errorf("from %s to %s: %w", from, to, err)
				}
				mu.Lock()
				counts[server]++
				mu.Unlock()
			}
			return nil
		}
		steps = append(steps, func() error { return h.Do(send) })
	}
	return counts, together(steps...)
}

func askOnce(from, to netip.AddrPort) (server string, err error) {
	conn, err := net.DialUDP(network(UDP, to.Addr()), net.UDPAddrFromAddrPort(from), net.UDPAddrFromAddrPort(to))
	if err != nil {
		return "", err
	}
	defer conn.Close() //nolint:errcheck // The answer is what counts.
	answer := make([]byte, 200)
	for range 5 {
		if _, err := conn.Write([]byte("\n")); err != nil {
			return "", err
		}
		_ = conn.SetReadDeadline(time.Now().Add(Stretch(resendInterval))) // The socket is open.
		n, err := conn.Read(answer)
		if words := strings.Fields(string(answer[:n])); err == nil && len(words) == 3 {
			return words[0] + ":" + words[2], nil
		}
	}
	return "", errors.New("no answer")
}
