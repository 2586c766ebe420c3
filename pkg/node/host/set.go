package host

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Role says what the elements of a Set mean. It is part of the Set's name.
type Role string

// These Sets hold Frontends.
const (
	// Frontends has every one, with its owner's UID as the comment.
	Frontends Role = "frontends"
	// Rejected, OutsideLocal, Remote and Restricted have those with the field of that name.
	Rejected     Role = "rejected"
	OutsideLocal Role = "outsidelocal"
	Remote       Role = "remote"
	Restricted   Role = "restricted"
	// Affinity has those whose timeout is Size seconds.
	Affinity Role = "affinity"
)

// These Sets pair a Frontend with something more.
const (
	// Sources has a source range of Size bits.
	Sources Role = "sources"
	// Backends maps each index of a list of Size entries to a backend. It is for Frontends without affinity.
	Backends Role = "backends"
	// Random and Hashed map each index of a list of Size entries to a backend's ID. They are for Frontends with affinity.
	Random Role = "random"
	Hashed Role = "hashed"
	// Members maps such an ID to its backend.
	Members Role = "members"
	// Pins maps a client to such an ID. The kernel fills it, and a pin counts only while its ID is among the Members.
	Pins Role = "pins"
)

// These Sets hold ranges of Size bits.
const (
	// Pods are the default VPC's overlay Subnets.
	Pods Role = "pods"
	// OwnPods are the addresses among those that this node's pods have.
	OwnPods Role = "ownpods"
	// Routed are the clients to which OVN's router sends a pod's answer itself, past the pod's node.
	Routed Role = "routed"
	// Distributed are the Subnets whose pods send all other answers through their own node.
	Distributed Role = "distributed"
	// NodeAddresses are the ranges in which the node's own addresses have node ports.
	NodeAddresses Role = "nodeaddresses"
)

// Scope is a kind of key. A node port's key has no address.
type Scope struct {
	IPv6, NodePort bool
}

// Scopes returns them all, in the order in which a packet is looked up.
func Scopes() []Scope {
	return []Scope{{}, {IPv6: true}, {NodePort: true}, {IPv6: true, NodePort: true}}
}

func (s Scope) String() string {
	name := "ip4"
	if s.IPv6 {
		name = "ip6"
	}
	if s.NodePort {
		name += "-nodeport"
	}
	return name
}

// Set names an nftables set or map. It exists only while it has elements.
type Set struct {
	Scope
	// Local marks those about a Frontend's LocalBackends.
	Local bool
	Role  Role
	Size  int
}

// String is the name in the table, such as ip4-nodeport-local-backends-3.
func (s Set) String() string {
	name := s.Scope.String()
	if s.Local {
		name += "-local"
	}
	name += "-" + string(s.Role)
	if s.Size > 0 {
		name += "-" + strconv.Itoa(s.Size)
	}
	return name
}

// ParseSet is the inverse of Set.String.
func ParseSet(name string) (Set, error) {
	words := strings.Split(name, "-")
	s := Set{Scope: Scope{IPv6: words[0] == "ip6", NodePort: slices.Contains(words, "nodeport")}, Local: slices.Contains(words, "local")}
	if size, err := strconv.Atoi(words[len(words)-1]); err == nil && len(words) > 1 {
		s.Size, words = size, words[:len(words)-1]
	}
	s.Role = Role(words[len(words)-1])
	if s.String() != name {
		return Set{}, fmt.Errorf("%.64q is not the name of one of ovnlb's sets", name)
	}
	return s, nil
}

// Timeout is that of a Set of the role Affinity.
func (s Set) Timeout() time.Duration { return time.Duration(s.Size) * time.Second }
