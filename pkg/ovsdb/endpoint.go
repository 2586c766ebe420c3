// Package ovsdb is a session with an OVSDB server (RFC 7047). Operations are
// written in libovsdb's notation. Notifications go, in order and undecoded, to
// the caller's handler, on the goroutine that also reads replies: when a
// transaction returns, the handler has seen its effects.
package ovsdb

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
)

// Scheme is the way to reach an Endpoint.
type Scheme string

// The schemes.
const (
	TCP  Scheme = "tcp"
	SSL  Scheme = "ssl"
	Unix Scheme = "unix"
)

// Endpoint is the address of one server of a database.
type Endpoint struct {
	Scheme Scheme
	// Address is host:port or a path.
	Address string
}

func (e Endpoint) String() string { return string(e.Scheme) + ":" + e.Address }

// At returns the endpoint with the same scheme and port on another host. It reports false for a Unix socket.
func (e Endpoint) At(host netip.Addr) (Endpoint, bool) {
	_, port, err := net.SplitHostPort(e.Address)
	return Endpoint{e.Scheme, net.JoinHostPort(host.String(), port)}, err == nil && e.Scheme != Unix
}

// ParseEndpoints reads a comma list of tcp:HOST:PORT, ssl:HOST:PORT and
// unix:PATH. Any host may be in brackets, as Kube-OVN writes it.
func ParseEndpoints(list string) ([]Endpoint, error) {
	var endpoints []Endpoint
	var errs []error
	for item := range strings.SplitSeq(list, ",") {
		endpoint, err := parseEndpoint(strings.TrimSpace(item))
		if err != nil {
			errs = append(errs, fmt.Errorf("%q: %w", item, err))
		}
		endpoints = append(endpoints, endpoint)
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	return endpoints, nil
}

func parseEndpoint(text string) (Endpoint, error) {
	scheme, address, _ := strings.Cut(text, ":")
	switch Scheme(scheme) {
	case Unix:
		if address == "" {
			return Endpoint{}, errors.New("the path is missing")
		}
		return Endpoint{Unix, address}, nil
	case TCP, SSL:
	default:
		return Endpoint{}, errors.New("must start with tcp:, ssl: or unix:") //nolint:staticcheck // The colon is part of the scheme.
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return Endpoint{}, errors.New("must end in HOST:PORT, with an IPv6 address in brackets")
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return Endpoint{}, errors.New("the port is not between 1 and 65535")
	}
	if _, err := netip.ParseAddr(host); err != nil && len(content.IsDNS1123Subdomain(strings.ToLower(strings.TrimSuffix(host, ".")))) > 0 {
		return Endpoint{}, errors.New("the host is not an address or a name")
	}
	return Endpoint{Scheme(scheme), net.JoinHostPort(host, port)}, nil
}
