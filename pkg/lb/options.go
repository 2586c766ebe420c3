package lb

// Mode says how locality is rendered.
type Mode string

// The modes.
const (
	// ModeAuto uses the options that the running OVN is seen to support, and otherwise keyed rows.
	ModeAuto Mode = "auto"
	// ModeNative assumes that northd supports prefer_local_backend, as only Kube-OVN's build does.
	ModeNative Mode = "native"
	// ModeTemplate uses only template rows, which work on any OVN.
	ModeTemplate Mode = "template"
)

// RenderOptions are the settings that decide what rows look like.
type RenderOptions struct {
	Mode Mode
	Schema
}

// Schema says what the northbound schema has of the things that OVN 23.03 lacks.
type Schema struct {
	// HashIPv6 is ipv6_src in selection_fields.
	HashIPv6 bool
	// ACLTiers is the column tier, and the action pass.
	ACLTiers bool
}

// NewestSchema has all of them.
func NewestSchema() Schema { return Schema{HashIPv6: true, ACLTiers: true} }
