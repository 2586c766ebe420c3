package resolve

import (
	"cmp"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// weighBackends gives each backend the weight that its rule names, or else the one that its slice names.
func (d *draft) weighBackends() {
	var first uint8
	for i := range d.backends {
		b := &d.backends[i]
		b.weight = cmp.Or(d.tuning.Weights.Of(b.IP, b.port), b.Weight)
		// A backend of weight 0 is in no list, and so lengthens none.
		if value := cmp.Or(b.weight, cluster.Weight{Value: 1}).Value; value > 0 {
			first = cmp.Or(first, value)
			d.weighted = d.weighted || value != first
		}
	}
}

func applyWeight(e *lb.Endpoint, weight cluster.Weight, f *lb.Frontend) {
	e.Weight = weight.Value
	switch {
	case !weight.Given || weight.Value > 0 || e.State > lb.Draining:
	case f.Locality == lb.Steered || f.Origin == lb.IngressIP && f.Exposure != nil && f.Exposure.Local:
		// MetalLB knows no weights. If it announces from this backend's node, and that has no other, it must answer.
		e.State = lb.Draining
	default:
		e.State = lb.Drained
	}
}

// limitWeights lets a Frontend's weights fill what the budgets leave, and returns how many entries they give its shared list.
// That is with every backend healthy, so that no verdict takes an owner past a budget or back.
func (d *draft) limitWeights(f *lb.Frontend) int {
	frontends := len(d.won)
	f.MaxList = min(lb.MaxEndpoints, lb.MaxEntries/frontends-lb.FrontendEntries)
	if f.Locality != lb.Anywhere || f.MayBeHinted {
		f.MaxList = min(f.MaxList, lb.MaxListedEntries/(frontends*max(1, len(d.topology.All))))
	}
	healthy := slices.Clone(f.Endpoints)
	for i, e := range healthy {
		if e.State == lb.Failing || e.State == lb.NotReady {
			healthy[i].State = lb.Ready
		}
	}
	selector := lb.NewSelector(&lb.Frontend{Endpoints: healthy})
	backends, _ := selector.For(lb.Node{})
	list, exact := selector.Weigh(backends, f.MaxList)
	if !exact {
		d.out.Problems.Addf(lb.WeightsRounded, "weights are rounded towards equal shares, because the budgets leave room for a sum of only %d", f.MaxList)
	}
	return len(list)
}
