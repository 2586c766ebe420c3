package nft

import (
	"encoding/binary"
	"net"
	"slices"
	"time"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ovnlb/ovnlb/pkg/node/host"
)

// This file has the phrases of which rules are made. Each comment gives the phrase as nft prints it. KEY stands for
// "ip daddr . meta l4proto . th dport", which for a node port lacks the address. Only what nft itself could have
// written is used, since it crashes when it lists a rule that it cannot parse.

// rule is a sequence of expressions. It ends at the first that does not match.
type rule = []expr.Any

// The registers hold four bytes each. A key starts at the first, and a value at one that no key reaches.
const (
	keyRegister   = unix.NFT_REG32_00
	valueRegister = unix.NFT_REG32_11
)

// The kernel's constants that package unix lacks.
const (
	dynsetDelete = 2
	// statusDNAT is the bit of ct status for a translated destination.
	statusDNAT = 1 << 5
)

func native(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

func equals(data []byte) expr.Any {
	return &expr.Cmp{Op: expr.CmpOpEq, Register: keyRegister, Data: data}
}

func differs(data []byte) expr.Any {
	return &expr.Cmp{Op: expr.CmpOpNeq, Register: keyRegister, Data: data}
}

func verdict(kind expr.VerdictKind) rule { return rule{&expr.Verdict{Kind: kind}} }

func jump(chain string) rule { return rule{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }

func goTo(chain string) rule { return rule{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }

func loadMeta(key expr.MetaKey, register uint32) expr.Any {
	return &expr.Meta{Key: key, Register: register}
}

func familyOf(scope host.Scope) byte {
	if scope.IPv6 {
		return unix.NFPROTO_IPV6
	}
	return unix.NFPROTO_IPV4
}

// inFamily is "meta nfproto ipv4". Without it, nft cannot tell which header a rule reads.
func inFamily(scope host.Scope) rule {
	return rule{loadMeta(expr.MetaKeyNFPROTO, keyRegister), equals([]byte{familyOf(scope)})}
}

// side is one of a packet's two addresses.
type side bool

const (
	source      side = false
	destination side = true
)

// loadAddress is "ip saddr" or "ip daddr".
func loadAddress(scope host.Scope, which side, register uint32) expr.Any {
	offset, length := uint32(12), uint32(addressLength(scope))
	if scope.IPv6 {
		offset = 8
	}
	if which == destination {
		offset += length
	}
	return &expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: length}
}

// loadNetwork is "ip saddr & 255.255.255.0".
func loadNetwork(scope host.Scope, which side, bits int, register uint32) rule {
	length := addressLength(scope)
	return rule{
		loadAddress(scope, which, register),
		&expr.Bitwise{SourceRegister: register, DestRegister: register, Len: uint32(length), Mask: net.CIDRMask(bits, 8*length), Xor: make([]byte, length)},
	}
}

// loadKey is KEY. It returns the register that follows.
func loadKey(scope host.Scope) (loads rule, next uint32) {
	next = keyRegister
	if !scope.NodePort {
		loads = rule{loadAddress(scope, destination, next)}
		next += uint32(addressLength(scope) / 4)
	}
	port := &expr.Payload{DestRegister: next + 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2}
	return append(loads, loadMeta(expr.MetaKeyL4PROTO, next), port), next + 2
}

// keyOf loads the key of any Set of Frontends, such as "KEY . numgen random mod 3" for a list of three.
func keyOf(s host.Set) rule {
	loads, next := loadKey(s.Scope)
	switch s.Role {
	case host.Sources:
		return append(loads, loadNetwork(s.Scope, source, s.Size, next)...)
	case host.Backends, host.Random:
		return append(loads, &expr.Numgen{Register: next, Modulus: uint32(s.Size), Type: unix.NFT_NG_RANDOM})
	case host.Hashed:
		// With a fixed seed, every node gives a client the same backend.
		hash := &expr.Hash{SourceRegister: next, DestRegister: next, Length: uint32(addressLength(s.Scope)), Modulus: uint32(s.Size), Seed: 1, Type: expr.HashTypeJenkins}
		return append(loads, loadAddress(s.Scope, source, next), hash)
	case host.Members:
		return append(loads, loadMeta(expr.MetaKeyPRIORITY, next))
	case host.Pins:
		return append(loads, loadAddress(s.Scope, source, next))
	}
	return loads
}

// isIn is "KEY @set".
func isIn(s host.Set) rule {
	return append(keyOf(s), &expr.Lookup{SourceRegister: keyRegister, SetName: s.String()})
}

// addressIn is "ip saddr & 255.255.0.0 @set", for a Set of ranges.
func addressIn(which side, s host.Set) rule {
	return append(loadNetwork(s.Scope, which, s.Size, keyRegister), &expr.Lookup{SourceRegister: keyRegister, SetName: s.String()})
}

// lookUp is "KEY . ... map @set".
func lookUp(s host.Set) rule {
	return append(keyOf(s), &expr.Lookup{SourceRegister: keyRegister, DestRegister: valueRegister, IsDestRegSet: true, SetName: s.String()})
}

// dnatBy is "dnat ip to KEY . ... map @set".
func dnatBy(s host.Set) rule {
	port := valueRegister + uint32(addressLength(s.Scope)/4)
	return append(lookUp(s), &expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(familyOf(s.Scope)), RegAddrMin: valueRegister, RegProtoMin: port})
}

// snatToDestination is "snat ip to ip daddr".
func snatToDestination(scope host.Scope) rule {
	return rule{
		loadAddress(scope, destination, keyRegister),
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(familyOf(scope)), RegAddrMin: keyRegister},
	}
}

// masqueradeUDP is "udp sport != 6081 udp sport != 4789 masquerade", which keeps the client's port unless that is taken. A random
// one would now and then be Geneve's or VXLAN's, and Open vSwitch's userspace datapath takes the answers for a tunnel's packets.
func masqueradeUDP() rule {
	const geneve, vxlan = 6081, 4789
	return rule{
		loadMeta(expr.MetaKeyL4PROTO, keyRegister), equals([]byte{unix.IPPROTO_UDP}),
		&expr.Payload{Base: expr.PayloadBaseTransportHeader, Len: 2, DestRegister: keyRegister},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: keyRegister, Data: binary.BigEndian.AppendUint16(nil, geneve)},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: keyRegister, Data: binary.BigEndian.AppendUint16(nil, vxlan)},
		&expr.Masq{},
	}
}

// Under affinity, a backend's ID must pass from one rule to the next. It rides in the priority of the connection's
// first packet, where no other program looks for marks of its own, and is cleared before the packet leaves.

func storeID() expr.Any {
	return &expr.Meta{Key: expr.MetaKeyPRIORITY, SourceRegister: true, Register: valueRegister}
}

// setIDBy is "meta priority set KEY . ... map @set".
func setIDBy(s host.Set) rule { return append(lookUp(s), storeID()) }

// clearID is "meta priority set none".
func clearID() rule {
	return rule{&expr.Immediate{Register: valueRegister, Data: native(0)}, storeID()}
}

// hasID is "meta priority != none".
func hasID() rule { return rule{loadMeta(expr.MetaKeyPRIORITY, keyRegister), differs(native(0))} }

// pin is "update @pins { KEY . ip saddr timeout 3h : meta priority }". A pin that exists keeps its ID.
func pin(pins host.Set, timeout time.Duration) rule {
	return changePin(pins, unix.NFT_DYNSET_OP_UPDATE, timeout)
}

// unpin is "delete @pins { KEY . ip saddr : meta priority }".
func unpin(pins host.Set) rule { return changePin(pins, dynsetDelete, 0) }

func changePin(pins host.Set, operation uint32, timeout time.Duration) rule {
	return append(keyOf(pins), loadMeta(expr.MetaKeyPRIORITY, valueRegister),
		&expr.Dynset{SrcRegKey: keyRegister, SrcRegData: valueRegister, SetName: pins.String(), Operation: operation, Timeout: timeout})
}

// addressType is "fib saddr type", to be compared with isLocal or isNotLocal.
func addressType(which side) expr.Any {
	return &expr.Fib{Register: keyRegister, ResultADDRTYPE: true, FlagSADDR: which == source, FlagDADDR: which == destination}
}

// isLocal is "fib daddr type local".
func isLocal(which side) rule { return rule{addressType(which), equals(native(unix.RTN_LOCAL))} }

// isNotLocal is "fib saddr type != local".
func isNotLocal(which side) rule { return rule{addressType(which), differs(native(unix.RTN_LOCAL))} }

// notToLoopback is "ip daddr != 127.0.0.0/8".
func notToLoopback(scope host.Scope) rule {
	if scope.IPv6 {
		return rule{loadAddress(scope, destination, keyRegister), differs(net.IPv6loopback)}
	}
	return append(loadNetwork(scope, destination, 8, keyRegister), differs([]byte{127, 0, 0, 0}))
}

// leavesByLoopback is "oif lo".
func leavesByLoopback() rule {
	const loopbackIndex = 1
	return rule{loadMeta(expr.MetaKeyOIF, keyRegister), equals(native(loopbackIndex))}
}

// hasBit is "ct mark & 0x10 != 0" or "ct status dnat".
func hasBit(key expr.CtKey, bit uint32) rule {
	return rule{
		&expr.Ct{Key: key, Register: keyRegister},
		&expr.Bitwise{SourceRegister: keyRegister, DestRegister: keyRegister, Len: 4, Mask: native(bit), Xor: native(0)},
		differs(native(0)),
	}
}

// mark is "ct mark set ct mark | 0x10".
func mark(bits uint32) rule {
	return rule{
		&expr.Ct{Key: expr.CtKeyMARK, Register: keyRegister},
		&expr.Bitwise{SourceRegister: keyRegister, DestRegister: keyRegister, Len: 4, Mask: native(^bits), Xor: native(bits)},
		&expr.Ct{Key: expr.CtKeyMARK, Register: keyRegister, SourceRegister: true},
	}
}

// rejection is "meta l4proto tcp reject with tcp reset", and then "reject".
func rejection() []rule {
	return []rule{
		{loadMeta(expr.MetaKeyL4PROTO, keyRegister), equals([]byte{unix.IPPROTO_TCP}), &expr.Reject{Type: unix.NFT_REJECT_TCP_RST}},
		{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH}},
	}
}

// in joins phrases into a rule for one family.
func in(scope host.Scope, phrases ...rule) rule {
	return append(inFamily(scope), slices.Concat(phrases...)...)
}
