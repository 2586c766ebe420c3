package ovn

import (
	"encoding/hex"
	"net/netip"
	"strconv"
	"strings"
	"unicode"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Every variable's name begins with variablePrefix and a letter. An owner's variables have the letter of its kind.
// Those that select chassis have the three below.
const (
	variablePrefix = "ovnlb."
	letterNode     = "n"
	letterZone     = "z"
	letterHash     = "h"
)

// The roles end the names of an owner's variables.
const (
	// roleAddress holds an IPv6 VIP, because northd splits a template's key at colons.
	roleAddress = "_a"
	// roleBackends holds a node's own list of backends.
	roleBackends = "_b"
	// roleFallback is empty, and exists on the nodes that have no list of their own.
	roleFallback = "_r"
)

// ownerPrefix encodes the owner, so that a stray variable can be traced to it.
// OVN allows letters, digits, dots and underscores. The names of Services and
// rules have dashes and no underscores, so swapping the two loses nothing.
func ownerPrefix(owner lb.Owner) string {
	kind := owner.Kind.Info()
	prefix := variablePrefix + kind.Letter + "."
	if kind.Namespaced {
		prefix += owner.Namespace + "."
	}
	return strings.ReplaceAll(prefix+owner.Name, "-", "_") + "."
}

func frontendVariable(owner lb.Owner, a lb.Address, role string) string {
	return ownerPrefix(owner) + a.Protocol.String() + strconv.Itoa(int(a.Port())) + "_" + hex.EncodeToString(a.Addr().AsSlice()) + role
}

func addressVariable(owner lb.Owner, ip netip.Addr) string {
	return ownerPrefix(owner) + hex.EncodeToString(ip.AsSlice()) + roleAddress
}

// addressIn returns the VIP that the name of an owner's variable encodes, in any format.
func addressIn(variable string) (netip.Addr, bool) {
	name := variable[:max(0, strings.LastIndexByte(variable, '_'))]
	raw, err := hex.DecodeString(name[strings.LastIndexAny(name, "._")+1:])
	if err != nil {
		return netip.Addr{}, false
	}
	return netip.AddrFromSlice(raw)
}

// markerVariable names the empty variable that exists only on the chassis of one node, zone or range of hashes.
func markerVariable(letter, name string) string {
	foreign := func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '-' && r != '.'
	}
	if strings.ContainsFunc(name, foreign) {
		// A zone may have an underscore, which must not collide with an encoded dash.
		return variablePrefix + letter + "x." + hex.EncodeToString([]byte(name))
	}
	return variablePrefix + letter + "." + strings.ReplaceAll(name, "-", "_")
}

// VariableOwner returns the owner of a template variable, if it is ours.
func VariableOwner(name string) (lb.Owner, bool) {
	rest, ours := strings.CutPrefix(name, variablePrefix)
	letter, rest, dotted := strings.Cut(rest, ".")
	if !ours || !dotted {
		return lb.Owner{}, false
	}
	switch strings.TrimSuffix(letter, "x") {
	case letterNode, letterZone, letterHash:
		return ClusterOwner(), true
	}
	parts := strings.Split(strings.ReplaceAll(rest, "_", "-"), ".")
	for kind, info := range lb.OwnerKinds() {
		switch {
		case info.Letter != letter:
		case info.Namespaced && len(parts) == 3:
			return lb.Owner{Kind: kind, Namespace: parts[0], Name: parts[1]}, true
		case !info.Namespaced && len(parts) == 2:
			return lb.Owner{Kind: kind, Name: parts[0]}, true
		}
	}
	return lb.Owner{}, false
}
