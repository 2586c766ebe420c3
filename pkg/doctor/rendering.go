package doctor

import "github.com/ovnlb/ovnlb/pkg/ovn"

// Rendering is a Choice with its reason in words.
type Rendering struct {
	ovn.Choice
	Because string `json:"because"`
}

// WhyPresumed replaces a reason that only the southbound database could give, where that was not read.
const WhyPresumed ovn.Why = "presumed"

// Describe adds the reason to a Choice. presumed means that OVN's Features were inferred from the stored rows.
func Describe(choice ovn.Choice, presumed bool) Rendering {
	switch choice.Why {
	case ovn.WhySupported, ovn.WhyIgnored, ovn.WhyBroken, ovn.WhyUnproven, ovn.WhyOldChassis:
		if presumed {
			choice.Why = WhyPresumed
			return Rendering{choice, "the stored rows suggest it; the southbound database, which has the reason, was not reached"}
		}
	default:
	}
	return Rendering{choice, choice.Because()}
}
