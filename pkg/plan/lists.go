package plan

import "github.com/ovnlb/ovnlb/pkg/lb"

// Where keys would cost too much, each site with a list of its own gets that list in
// a variable, and the others an empty variable that selects their zone's literal list.
// The variables are only a cache: a site whose stored ones are out of date is cut out
// of those keys and gets a literal one, so a backend never waits for a variable's write.

// listKeys returns false if, for the meanwhile, too many sites are out of date.
func (p *planner) listKeys(f *frontend, d *division) ([]key, bool) {
	lists := frontendVariable(p.Owner, f.Address, roleBackends)
	rest := frontendVariable(p.Owner, f.Address, roleRest)
	var keys []key
	staleCount := 0
	for _, z := range d.zones {
		// Each of the first two also holds the stale sites, as cover needs.
		var listed, resting, stale []lb.Site
		exceptions := z.exceptions
		for _, site := range z.sites {
			want := siteVariables{rests: len(z.backends) > 0}
			if len(exceptions) > 0 && exceptions[0] == site {
				own, _ := f.selector.For(site.Node)
				want = siteVariables{list: join(own)}
				exceptions = exceptions[1:]
			}
			current := p.cache(site, lists, rest, want)
			if !current {
				stale = append(stale, site)
			}
			if !current || want.list != "" {
				listed = append(listed, site)
			}
			if !current || want.rests {
				resting = append(resting, site)
			}
		}
		for _, suffix := range cover(listed, stale) {
			keys = append(keys, key{suffix: z.suffix + suffix, variable: lists})
		}
		for _, suffix := range cover(resting, stale) {
			keys = append(keys, key{suffix: "^" + rest + z.suffix + suffix, backends: z.backends})
		}
		keys = append(keys, ownKeys(f, stale)...)
		staleCount += len(stale)
	}
	return keys, staleCount == 0 || staleCount <= MaxKeysPerFrontend && p.affordable(keys)
}

// siteVariables is what one site has of a Frontend's two variables.
type siteVariables struct {
	list  string
	rests bool
}

// cache plans a site's variables. For the meanwhile it reports instead whether the stored ones are those.
func (p *planner) cache(site lb.Site, lists, rest string, want siteVariables) bool {
	if p.stored != nil {
		_, rests := p.stored.Variables[Variable{site.Chassis, rest}]
		return want == siteVariables{p.stored.Variables[Variable{site.Chassis, lists}], rests}
	}
	if want.list != "" {
		p.setVariable(site, lists, want.list)
	}
	if want.rests {
		p.setVariable(site, rest, "")
	}
	return true
}
