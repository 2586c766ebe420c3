package ovn

import (
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Where keys would cost too much, each chassis with a list of its own gets that list in a variable, and the others get
// an empty variable that selects their zone's literal list. The variables are only a cache: a chassis whose stored ones
// are stale is left out of those keys and gets a literal key, so a backend never waits for a variable's write.

// listKeys returns a Frontend's keys. In the interim plan, it sets cannotWait if too many chassis are stale.
func (p *planner) listKeys(f *frontend, d *division) []key {
	lists := frontendVariable(p.Owner, f.Address, roleBackends)
	fallback := p.fallbackVariable(f, d)
	var keys []key
	staleCount := 0
	for _, z := range d.zones {
		// listed and fallingBack also hold the stale chassis, because cover needs its exceptions in both arguments.
		var listed, fallingBack, stale []lb.Chassis
		exceptions := z.exceptions
		for _, chassis := range z.all {
			want := listVariables{fallsBack: len(z.backends) > 0}
			if len(exceptions) > 0 && exceptions[0] == chassis {
				own, _ := f.selector.For(chassis.Node)
				want = listVariables{list: join(f.listOf(chassis, own))}
				p.longVariables[lists] = p.longVariables[lists] || isLong(want.list)
				exceptions = exceptions[1:]
			}
			current := p.planVariables(chassis, lists, fallback, want)
			if !current {
				stale = append(stale, chassis)
			}
			if !current || want.list != "" {
				listed = append(listed, chassis)
			}
			if !current || want.fallsBack {
				fallingBack = append(fallingBack, chassis)
			}
		}
		for _, suffix := range cover(listed, stale) {
			keys = append(keys, key{suffix: z.suffix + suffix, variable: lists})
		}
		for _, suffix := range cover(fallingBack, stale) {
			keys = append(keys, key{suffix: "^" + fallback + z.suffix + suffix, backends: z.backends})
		}
		keys = append(keys, ownKeys(f, stale)...)
		staleCount += len(stale)
	}
	if staleCount > MaxKeysPerFrontend || staleCount > 0 && !p.affordable(keys) {
		p.cannotWait = true
	}
	return keys
}

// sharedFallback is the variable of the chassis that have no list of their own, and the zones that it was made for.
type sharedFallback struct {
	name  string
	zones []zone
}

// fallbackVariable names that variable for a Frontend. The ports of a Service nearly always have their
// backends on the same nodes. They then share one variable, where each would cost one on every node.
func (p *planner) fallbackVariable(f *frontend, d *division) string {
	family := familyOf(f.Address.Addr())
	sameChassis := func(a, b zone) bool {
		return a.suffix == b.suffix && (len(a.backends) == 0) == (len(b.backends) == 0) && slices.Equal(a.exceptions, b.exceptions)
	}
	if !slices.EqualFunc(p.fallbacks[family].zones, d.zones, sameChassis) {
		p.fallbacks[family] = sharedFallback{frontendVariable(p.Owner, f.Address, roleFallback), d.zones}
	}
	return p.fallbacks[family].name
}

// listVariables is what one chassis has of a Frontend's two variables.
type listVariables struct {
	list      string
	fallsBack bool
}

// planVariables plans a chassis' variables. In the interim plan, it only reports whether the stored ones equal want.
func (p *planner) planVariables(chassis lb.Chassis, lists, fallback string, want listVariables) bool {
	if p.stored != nil {
		_, fallsBack := p.stored.Variables[Variable{chassis.ChassisID, fallback}]
		return want == listVariables{p.stored.Variables[Variable{chassis.ChassisID, lists}], fallsBack}
	}
	if want.list != "" {
		p.setVariable(chassis, lists, want.list)
	}
	if want.fallsBack {
		p.setVariable(chassis, fallback, "")
	}
	return true
}
