package ovn

import (
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Shape is a kind of row. Frontends share a row if they have the same Shape, protocol and attachment.
type Shape uint8

// The shapes.
const (
	ShapePlain Shape = iota
	ShapeHashed
	ShapeLocal
	ShapeAnnounced
	ShapeDistributed
	ShapeKeyed
	ShapeLists
	ShapeDrop
	ShapeListsDrop
	ShapeProbe
	ShapeAffinity
	ShapeAffinityMoved
	ShapeDraining
)

// ShapeInfo is how the rows of one Shape are written, and what they mean.
type ShapeInfo struct {
	// Suffix follows the protocol in the row's name. A template row adds its family.
	Suffix  string
	Meaning string
	// Rendering is empty if the row gives all nodes the same backends.
	Rendering Rendering
	// option is set to "true" on the row.
	option string
	// forwards is false for a row that passes no traffic on.
	forwards bool
	// pins means that the row gets the owner's affinity timeout.
	pins bool
	// auxiliary means that no client connects to the row's keys.
	auxiliary bool
}

const (
	optionPreferLocal = "prefer_local_backend"
	optionDistributed = "distributed"
	optionTemplate    = "template"
	optionAffinity    = "affinity_timeout"
)

var shapes = []ShapeInfo{
	ShapePlain:  {Meaning: "the same backends for every node", forwards: true, pins: true},
	ShapeHashed: {Suffix: "/hashed", Meaning: "the same backends for every node, chosen by the client's address", forwards: true},
	ShapeLocal: {
		Suffix: "/local", Meaning: "northd prefers each node's own backends",
		Rendering: RenderNative, option: optionPreferLocal, forwards: true,
	},
	ShapeAnnounced: {
		Suffix: "/announced", Meaning: "only the announcing node balances",
		Rendering: RenderNative, option: optionPreferLocal, forwards: true,
	},
	ShapeDistributed: {
		Suffix: "/distributed", Meaning: "each node keeps its own backends, or drops",
		Rendering: RenderDistributed, option: optionDistributed, forwards: true,
	},
	ShapeKeyed: {
		Suffix: "/keyed", Meaning: "each list has a key that only its nodes can expand",
		Rendering: RenderKeyed, option: optionTemplate, forwards: true,
	},
	ShapeLists: {
		Suffix: "/nodes", Meaning: "each node's list is in a variable",
		Rendering: RenderLists, option: optionTemplate, forwards: true,
	},
	ShapeDrop: {Suffix: "/drop", Meaning: "drops on the nodes where no other row forwards"},
	// Only earlier formats have these two shapes.
	ShapeListsDrop:     {Suffix: "/nodes-drop", Meaning: "drops on the nodes that have its variable", Rendering: RenderLists, option: optionTemplate},
	ShapeProbe:         {Suffix: "/probe", Meaning: "carries health checks, and no traffic", auxiliary: true},
	ShapeAffinity:      {Suffix: "/affinity", Meaning: "keeps each client on the backend that another row has chosen", option: optionDistributed, pins: true},
	ShapeAffinityMoved: {Suffix: "/affinity-moved", Meaning: "the same for backends that have changed their node", option: optionDistributed, pins: true},
	ShapeDraining:      {Suffix: "/draining", Meaning: "keeps the router translating the answers of open connections, and takes no new ones", auxiliary: true},
}

// Info returns the Shape's entry in the table.
func (s Shape) Info() ShapeInfo { return shapes[s] }

func (s Shape) suffix(family Family) string {
	if shapes[s].option == optionTemplate {
		return shapes[s].Suffix + "-" + string(family)
	}
	return shapes[s].Suffix
}

// options returns what every row of the Shape has.
func (s Shape) options(protocol lb.Protocol, family Family) map[string]string {
	options := map[string]string{}
	info := shapes[s]
	if info.option != "" {
		options[info.option] = "true"
	}
	if info.option == optionTemplate {
		options["address-family"] = string(family)
	}
	if info.forwards {
		options["reject"] = "true"
	}
	if info.forwards && protocol == lb.UDP {
		// Without it a client with a fixed source port stays on a backend that is gone.
		options["ct_flush"] = "true"
	}
	return options
}

// Shape reads a row's Shape back from its name. It fails for a row that ovnlb did not name.
func (r *Row) Shape() (Shape, bool) {
	owner, _ := lb.ParseOwner(r.ExternalIDs[KeyOwner])
	suffix, ours := strings.CutPrefix(r.Name, rowPrefix(owner, r.Protocol))
	if at := strings.IndexAny(suffix, partMark+scopeMarks); at >= 0 {
		suffix = suffix[:at]
	}
	for i := range shapes {
		if s := Shape(i); ours && (suffix == s.suffix(IPv4) || suffix == s.suffix(IPv6)) {
			return s, true
		}
	}
	return 0, false
}

// hasShape goes by the name, so that a row which someone has edited is still known for what it is.
func (r *Row) hasShape(shape Shape) bool {
	own, known := r.Shape()
	return known && own == shape
}

// serves reports whether the row's keys are addresses that clients connect to.
func (r *Row) serves() bool {
	shape, known := r.Shape()
	return !known || !shapes[shape].auxiliary
}

// Chooses reports whether the row can decide what happens to a new connection.
func (r *Row) Chooses() bool {
	return r.Attached() && !r.hasShape(ShapeAffinity) && !r.hasShape(ShapeAffinityMoved)
}

func servingRows(rows []*Row) []*Row {
	return slices.DeleteFunc(slices.Clone(rows), func(row *Row) bool { return !row.serves() })
}

func rowPrefix(owner lb.Owner, protocol lb.Protocol) string {
	return "ovnlb/" + owner.String() + "/" + protocol.String()
}
