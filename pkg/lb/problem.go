package lb

import (
	"fmt"
	"slices"
)

// Reason classifies a Problem. It is the reason of the Event and a metric label.
type Reason string

// The reasons.
const (
	InvalidSpec        Reason = "InvalidSpec"
	LimitExceeded      Reason = "LimitExceeded"
	AddressConflict    Reason = "AddressConflict"
	AddressRefused     Reason = "AddressRefused"
	AddressUnanswered  Reason = "AddressUnanswered"
	AffinityClamped    Reason = "AffinityClamped"
	UnknownVPC         Reason = "UnknownVPC"
	AmbiguousVPC       Reason = "AmbiguousVPC"
	MixedVPCs          Reason = "MixedVPCs"
	ServiceNameTaken   Reason = "ServiceNameTaken"
	NoBackends         Reason = "NoBackends"
	HealthCheckLacking Reason = "HealthCheckLacking"
	NotSteered         Reason = "NotSteered"
	WriteFailed        Reason = "WriteFailed"
	AffinityHashed     Reason = "AffinityHashed"
	BackendUnplaced    Reason = "BackendUnplaced"
	BackendGone        Reason = "BackendGone"
	FamilyUnavailable  Reason = "FamilyUnavailable"
	NewerFormat        Reason = "NewerFormat"
	NodeCannotServe    Reason = "NodeCannotServe"
	SubnetMisrouted    Reason = "SubnetMisrouted"
	NoAddress          Reason = "NoAddress"
	AmbiguousNetwork   Reason = "AmbiguousNetwork"
	BackendsLimited    Reason = "BackendsLimited"
	LocalityLimited    Reason = "LocalityLimited"
	FloatingIPSilenced Reason = "FloatingIPSilenced"
	BackendUnreachable Reason = "BackendUnreachable"
	SubnetNotAttached  Reason = "SubnetNotAttached"
	InvalidAnnotation  Reason = "InvalidAnnotation"
	WeightsRounded     Reason = "WeightsRounded"
)

// Reasons lists every Reason.
func Reasons() []Reason {
	return []Reason{
		InvalidSpec, LimitExceeded, AddressConflict, AddressRefused, AddressUnanswered, AffinityClamped,
		UnknownVPC, AmbiguousVPC, MixedVPCs, ServiceNameTaken, NoBackends, HealthCheckLacking,
		NotSteered, WriteFailed, AffinityHashed, BackendUnplaced, BackendGone, FamilyUnavailable, NewerFormat,
		NodeCannotServe, SubnetMisrouted, NoAddress, AmbiguousNetwork, BackendsLimited, LocalityLimited, FloatingIPSilenced,
		BackendUnreachable, SubnetNotAttached, InvalidAnnotation, WeightsRounded,
	}
}

// Problem is something that an object's author should know.
type Problem struct {
	Reason  Reason
	Message string
}

// Problems is a short list without repeats.
type Problems []Problem

// maxProblemsPerReason keeps one bad object from flooding Events.
const maxProblemsPerReason = 10

// Addf adds a Problem, unless it is a repeat or its Reason already has several.
func (ps *Problems) Addf(reason Reason, format string, args ...any) {
	count := 0
	for _, p := range *ps {
		if p.Reason == reason {
			count++
		}
	}
	if count >= maxProblemsPerReason {
		return
	}
	if p := (Problem{reason, fmt.Sprintf(format, args...)}); !slices.Contains(*ps, p) {
		// Clipping keeps a list that was copied from a cached object from writing into it.
		*ps = append(slices.Clip(*ps), p)
	}
}

// Has reports whether any Problem has one of the reasons.
func (ps Problems) Has(reasons ...Reason) bool {
	return slices.ContainsFunc(ps, func(p Problem) bool { return slices.Contains(reasons, p.Reason) })
}
