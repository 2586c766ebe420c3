package lb

import "time"

// Mode says how locality is rendered.
type Mode string

// The modes.
const (
	// ModeAuto uses what the running OVN is seen to do, and keyed rows in any doubt.
	ModeAuto Mode = "auto"
	// ModeNative trusts northd to honour prefer_local_backend, which only Kube-OVN's knows.
	ModeNative Mode = "native"
	// ModeTemplate uses only template rows, which work on any OVN.
	ModeTemplate Mode = "template"
)

// RenderOptions are the settings that decide what rows look like.
type RenderOptions struct {
	Mode Mode
	// HashIPv6 says that the schema allows ipv6_src in selection_fields.
	HashIPv6 bool
	Check    CheckOptions
}

// CheckOptions time the health checks. OVN counts in whole seconds.
type CheckOptions struct {
	Interval, Timeout          time.Duration
	SuccessCount, FailureCount int
}
