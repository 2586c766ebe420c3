package doctor

import "github.com/ovnlb/ovnlb/pkg/ovn"

// Rendering is a Choice with its reason in words.
type Rendering struct {
	ovn.Choice
	Because string `json:"because"`
}

// WhyInferred replaces a reason that only the southbound database could give, where that was not read.
const WhyInferred ovn.Why = "presumed"

// Describe adds the reason to a Choice. inferred means that OVN's Features were inferred from the stored rows.
func Describe(choice ovn.Choice, inferred bool) Rendering {
	switch choice.Why {
	case ovn.WhySupported, ovn.WhyIgnored, ovn.WhyBroken, ovn.WhyUnproven, ovn.WhyOldChassis:
		if inferred {
			choice.Why = WhyInferred
			return Rendering{choice, "the stored rows suggest it; the southbound database, which has the reason, was not reached"}
		}
	default:
	}
	return Rendering{choice, choice.Because()}
}
