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
// Those of ClusterOwner have the four below.
const (
	variablePrefix = "ovnlb."
	letterNode     = "n"
	letterZone     = "z"
	letterHash     = "h"
	letterConstant = "c"
)

// The roles end the names of an owner's variables.
const (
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

// northd splits a template's key at colons, so an IPv6 VIP cannot stand in it as it is. It is spelled with two variables
// that every chassis has. A variable of its own would cost a recompute for each new address.
const (
	// variableIPv6 is empty. northd puts brackets round an address only if it begins with a variable.
	variableIPv6  = variablePrefix + letterConstant + ".ipv6"
	variableColon = variablePrefix + letterConstant + ".colon"
)

// spellIPv6 returns the text that ovn-controller expands to an address. Its lexer drops the spaces. They end a
// variable's name, and split a group such as 1a2b, which is neither a number nor an identifier, into one of each.
func spellIPv6(ip netip.Addr) string {
	text := "^" + variableIPv6
	for i, group := range strings.Split(ip.String(), ":") {
		if i > 0 {
			text += "^" + variableColon
		}
		identifier := strings.TrimLeft(group, "0123456789")
		if number := strings.TrimSuffix(group, identifier); number != "" {
			text += " " + number
		}
		if identifier != "" {
			text += " " + identifier
		}
	}
	return text
}

var ipv6Expander = strings.NewReplacer("^"+variableColon, ":", " ", "")

// addressIn returns the VIP of a key that begins with a variable. It is given the text between the caret and the port.
// That is either what spellIPv6 wrote, or the name of a variable in which an earlier release kept the VIP.
func addressIn(variable string) (netip.Addr, bool) {
	if spelled, isSpelled := strings.CutPrefix(variable, variableIPv6); isSpelled {
		ip, err := netip.ParseAddr(ipv6Expander.Replace(spelled))
		return ip, err == nil
	}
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

// encodedNode returns the name in a node's variable, if markerVariable had to put that name in hex.
func encodedNode(variable string) (string, bool) {
	digits, isEncoded := strings.CutPrefix(variable, variablePrefix+letterNode+"x.")
	if !isEncoded {
		return "", false
	}
	name, err := hex.DecodeString(digits)
	return string(name), err == nil
}

// VariableOwner returns the owner of a template variable, if it is ours.
func VariableOwner(name string) (lb.Owner, bool) {
	rest, ours := strings.CutPrefix(name, variablePrefix)
	letter, rest, dotted := strings.Cut(rest, ".")
	if !ours || !dotted {
		return lb.Owner{}, false
	}
	switch strings.TrimSuffix(letter, "x") {
	case letterNode, letterZone, letterHash, letterConstant:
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
