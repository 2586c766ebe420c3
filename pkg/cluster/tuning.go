package cluster

import (
	"maps"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Tuning is a rule's health check and weights. A mistake in them refuses nothing: the last good ones go on. They are
// copied to the rule's generated Service, so that they outlast a restart.
type Tuning struct {
	Probe   ProbeSpec
	Weights Weights
	// Annotations are the good ones, from which Probe and Weights were parsed.
	Annotations map[string]string

	probeErr, weightsErr error
}

func isWeightsAnnotation(key string) bool { return key == apis.AnnotationWeights }

func parseTuning(annotations map[string]string) Tuning {
	var t Tuning
	t.Probe, t.probeErr = ParseProbeSpec(annotations)
	t.Weights, t.weightsErr = ParseWeights(annotations)
	t.Annotations = map[string]string{}
	for key, value := range annotations {
		if t.probeErr == nil && isCheckAnnotation(key) || t.weightsErr == nil && isWeightsAnnotation(key) {
			t.Annotations[key] = value
		}
	}
	return t
}

// TuningOf returns what applies to a rule, and adds its bad annotations to problems.
func TuningOf(index Index, r *Rule, problems *lb.Problems) Tuning {
	if r.Tuning.probeErr == nil && r.Tuning.weightsErr == nil {
		return r.Tuning
	}
	annotations := maps.Clone(r.Tuning.Annotations)
	fallBack := func(err error, isConcerned func(key string) bool, effect string) {
		if err == nil {
			return
		}
		problems.Addf(lb.InvalidAnnotation, "%v; %s", err, effect)
		if service := GeneratedFor(index, r); service != nil {
			for key, value := range service.Annotations {
				if isConcerned(key) {
					annotations[key] = value
				}
			}
		}
	}
	fallBack(r.Tuning.probeErr, isCheckAnnotation, "the last good check goes on")
	fallBack(r.Tuning.weightsErr, isWeightsAnnotation, "the last good weights go on")
	return parseTuning(annotations)
}

// RemoveTuning deletes the annotations of a Tuning.
func RemoveTuning(annotations map[string]string) {
	maps.DeleteFunc(annotations, func(key, _ string) bool { return isCheckAnnotation(key) || isWeightsAnnotation(key) })
}
