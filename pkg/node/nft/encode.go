package nft

import (
	"encoding/binary"
	"net/netip"

	"github.com/google/nftables"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/host"
)

// maxPins bounds the kernel's memory for one map of pins. It is the usual size of the conntrack table.
const maxPins = 262_144

// field is one part of a key or of a value. Each is padded to a multiple of four bytes.
type field uint8

const (
	// frontendField is the IP, the protocol and the port, or for a node port the last two.
	frontendField field = iota
	networkField
	indexField
	idKeyField
	idField
	backendField
)

// layoutOf returns the fields of a Role's keys, and of its values if it is a map.
func layoutOf(role host.Role) (key, value []field) {
	switch role {
	case host.Pods, host.OwnPods, host.Routed, host.Distributed, host.NodeAddresses:
		return []field{networkField}, nil
	case host.Sources:
		return []field{frontendField, networkField}, nil
	case host.Backends:
		return []field{frontendField, indexField}, []field{backendField}
	case host.Random, host.Hashed:
		return []field{frontendField, indexField}, []field{idField}
	case host.Members:
		return []field{frontendField, idKeyField}, []field{backendField}
	case host.Pins:
		return []field{frontendField, networkField}, []field{idField}
	}
	return []field{frontendField}, nil
}

// declare returns a Set in the library's terms.
func declare(s host.Set) *nftables.Set {
	key, value := layoutOf(s.Role)
	// The kernel finds a set by its name. An ID only keeps the library from using a global counter.
	set := &nftables.Set{Table: ourTable(), ID: 1, Name: s.String(), KeyType: typeOf(s.Scope, key)}
	if value != nil {
		set.IsMap, set.DataType = true, typeOf(s.Scope, value)
	}
	if s.Role == host.Pins {
		set.Dynamic, set.HasTimeout, set.Size = true, true, maxPins
	}
	return set
}

func typeOf(scope host.Scope, fields []field) nftables.SetDatatype {
	ip := nftables.TypeIPAddr
	if scope.IPv6 {
		ip = nftables.TypeIP6Addr
	}
	var types []nftables.SetDatatype
	for _, f := range fields {
		switch f {
		case frontendField:
			if !scope.NodePort {
				types = append(types, ip)
			}
			types = append(types, nftables.TypeInetProto, nftables.TypeInetService)
		case networkField:
			types = append(types, ip)
		case indexField:
			types = append(types, nftables.TypeMark)
		case idKeyField, idField:
			types = append(types, nftables.TypeClassID)
		case backendField:
			types = append(types, ip, nftables.TypeInetService)
		}
	}
	return nftables.MustConcatSetType(types...)
}

func encode(e host.Element) nftables.SetElement {
	key, value := layoutOf(e.Set.Role)
	return nftables.SetElement{Key: encodeFields(e, key), Val: encodeFields(e, value), Comment: e.UID}
}

func encodeFields(e host.Element, fields []field) []byte {
	var out []byte
	appendPort := func(port uint16) { out = append(binary.BigEndian.AppendUint16(out, port), 0, 0) }
	for _, f := range fields {
		switch f {
		case frontendField:
			if !e.Set.NodePort {
				out = append(out, e.Frontend.Addr().AsSlice()...)
			}
			out = append(out, e.Frontend.Protocol.Number(), 0, 0, 0)
			appendPort(e.Frontend.Port())
		case networkField:
			out = append(out, e.Network.AsSlice()...)
		case indexField, idKeyField:
			out = binary.NativeEndian.AppendUint32(out, e.Index)
		case idField:
			out = binary.NativeEndian.AppendUint32(out, e.ID)
		case backendField:
			out = append(out, e.Backend.Addr().AsSlice()...)
			appendPort(e.Backend.Port())
		}
	}
	return out
}

// decode is the inverse of encode. It reports false for an element whose lengths are not those of its Set.
func decode(s host.Set, in nftables.SetElement) (host.Element, bool) {
	key, value := layoutOf(s.Role)
	if declared := declare(s); len(in.Key) != int(declared.KeyType.Bytes) || len(in.Val) != int(declared.DataType.Bytes) {
		return host.Element{}, false
	}
	e := host.Element{Set: s, UID: in.Comment}
	decodeFields(&e, key, in.Key)
	decodeFields(&e, value, in.Val)
	return e, true
}

func decodeFields(e *host.Element, fields []field, data []byte) {
	take := func(length int) []byte {
		taken := data[:length]
		data = data[length:]
		return taken
	}
	takeIP := func() netip.Addr {
		ip, _ := netip.AddrFromSlice(take(addressLength(e.Set.Scope)))
		return ip
	}
	for _, f := range fields {
		switch f {
		case frontendField:
			ip, _ := netip.AddrFromSlice(make([]byte, addressLength(e.Set.Scope)))
			if !e.Set.NodePort {
				ip = takeIP()
			}
			e.Frontend.Protocol = protocolNumbered(take(4)[0])
			e.Frontend.AddrPort = netip.AddrPortFrom(ip, binary.BigEndian.Uint16(take(4)))
		case networkField:
			e.Network = takeIP()
		case indexField, idKeyField:
			e.Index = binary.NativeEndian.Uint32(take(4))
		case idField:
			e.ID = binary.NativeEndian.Uint32(take(4))
		case backendField:
			ip := takeIP()
			e.Backend = netip.AddrPortFrom(ip, binary.BigEndian.Uint16(take(4)))
		}
	}
}

func addressLength(scope host.Scope) int {
	if scope.IPv6 {
		return 16
	}
	return 4
}

func protocolNumbered(number uint8) lb.Protocol {
	for _, protocol := range []lb.Protocol{lb.UDP, lb.SCTP} {
		if protocol.Number() == number {
			return protocol
		}
	}
	return lb.TCP
}
