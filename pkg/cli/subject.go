package cli

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// subject is what explain is asked about: an owner, or else an address whose port may be zero.
type subject struct {
	owner   lb.Owner
	address netip.AddrPort
	// protocol is nil for all.
	protocol *lb.Protocol
}

// parseSubject takes the protocol from the end of an address, as list prints it, or else from a flag.
func parseSubject(text, protocol, namespace string) (subject, error) {
	address, suffix, _ := strings.Cut(text, "/")
	if _, err := netip.ParseAddrPort(address); err == nil && suffix != "" {
		if protocol != "" && !strings.EqualFold(protocol, suffix) {
			return subject{}, fmt.Errorf("--protocol=%s contradicts %s", protocol, text)
		}
		text, protocol = address, suffix
	}
	asked, err := parseOwnerOrAddress(text, namespace)
	if err != nil || protocol == "" {
		return asked, err
	}
	parsed, err := lb.ParseProtocol(protocol)
	asked.protocol = &parsed
	return asked, err
}

func parseOwnerOrAddress(text, namespace string) (subject, error) {
	if address, err := netip.ParseAddrPort(text); err == nil {
		return subject{address: netip.AddrPortFrom(address.Addr().Unmap(), address.Port())}, nil
	}
	if ip, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		return subject{address: netip.AddrPortFrom(ip.Unmap(), 0)}, nil
	}
	owner, err := parseOwner(text, namespace)
	return subject{owner: owner}, err
}

// parseOwner takes kubectl's names for the kinds, and the form in rows and logs.
func parseOwner(text, namespace string) (lb.Owner, error) {
	if owner, ok := lb.ParseOwner(text); ok {
		return owner, nil
	}
	alias, name, _ := strings.Cut(text, "/")
	alias = strings.TrimSuffix(strings.ToLower(alias), "."+apis.KubeOVN.Group)
	for kind, info := range lb.OwnerKinds() {
		switch {
		case name == "" || strings.Contains(name, "/") || !slices.Contains(info.Aliases, alias):
		case info.Namespaced:
			return lb.Owner{Kind: kind, Namespace: namespace, Name: name}, nil
		default:
			return lb.Owner{Kind: kind, Name: name}, nil
		}
	}
	return lb.Owner{}, fmt.Errorf("expected %s or IP[:PORT], and got %q", strings.Join(ownerForms(), " or "), text)
}

// shortName is an owner as one types it.
func shortName(owner lb.Owner) string { return owner.Kind.Info().Aliases[0] + "/" + owner.Name }

func ownerForms() []string {
	var forms []string
	for kind := range lb.OwnerKinds() {
		forms = append(forms, shortName(lb.Owner{Kind: kind, Name: "NAME"}))
	}
	return forms
}

// ownerOf returns the owner that is asked about, or zero for an address that none has.
func (s *planner) ownerOf(asked subject, from clientName) (lb.Owner, error) {
	if !asked.address.IsValid() {
		if _, exists := cluster.RequestOf(s.cluster, asked.owner); !exists {
			return lb.Owner{}, fmt.Errorf("%s not found", asked.owner)
		}
		return asked.owner, nil
	}
	var owners []lb.Owner
	for request := range cluster.Requests(s.cluster) {
		if slices.ContainsFunc(request.VIPs, func(vip cluster.VIP) bool { return vip.IP == asked.address.Addr() }) {
			owners = append(owners, request.Owner)
		}
	}
	// Owners can share an IP on different ports, or in different VPCs.
	owners = preferring(owners, func(owner lb.Owner) bool {
		request, _ := cluster.RequestOf(s.cluster, owner)
		return slices.ContainsFunc(request.Ports, func(port cluster.ServicePort) bool {
			return port.Number == asked.address.Port() && (asked.protocol == nil || port.Protocol == *asked.protocol)
		})
	})
	owners = preferring(owners, func(owner lb.Owner) bool {
		vpc := s.inputs.Decide(owner).VPC
		port := s.portOf(from.pod, "", vpc)
		return port != nil && s.vpcOf(port) == vpc
	})
	switch len(owners) {
	case 0:
		return lb.Owner{}, nil
	case 1:
		return owners[0], nil
	}
	return lb.Owner{}, fmt.Errorf("%s have that address; give a port, a client or one of those names", doctor.Some(texts(owners)))
}

// preferring returns the owners that are wanted, or all if none is.
func preferring(owners []lb.Owner, wanted func(lb.Owner) bool) []lb.Owner {
	if !slices.ContainsFunc(owners, wanted) {
		return owners
	}
	return slices.DeleteFunc(owners, func(owner lb.Owner) bool { return !wanted(owner) })
}
