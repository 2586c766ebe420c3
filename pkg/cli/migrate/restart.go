package migrate

import (
	"fmt"
	"strings"
)

// setting is a flag of kube-ovn-controller, with its value's name in each of Kube-OVN's charts.
type setting struct {
	flag, inChart, inChartV2, value string
}

func enableLB(on bool) setting {
	return setting{"enable-lb", "func.ENABLE_LB", "features.enableLoadbalancer", fmt.Sprint(on)}
}

// defaultGCInterval is the default --gc-interval of both charts, in seconds.
const defaultGCInterval = 360

func gcInterval(seconds int) setting {
	return setting{"gc-interval", "performance.GC_INTERVAL", "performance.gcInterval", fmt.Sprint(seconds)}
}

func preferLocal() setting {
	return setting{"enable-ovn-lb-prefer-local", "func.ENABLE_OVN_LB_PREFER_LOCAL", "features.ENABLE_OVN_LB_PREFER_LOCAL", "true"}
}

// restartWith is the Step in which the operator gives kube-ovn-controller the settings that it lacks.
func restartWith(title string, lacking func(*State) []setting) Step {
	pending := func(s *State) []string {
		var flags []string
		for _, one := range lacking(s) {
			flags = append(flags, "--"+one.flag+"="+one.value)
		}
		if len(flags) == 0 && s.KubeOVN.Rolling {
			return []string{"the rollout of kube-ovn-controller"}
		}
		return flags
	}
	return Step{Title: title, Pending: pending, Instructions: func(s *State) string { return instructions(s, lacking(s)) }}
}

func instructions(s *State, settings []setting) string {
	var flags, first, second []string
	for _, one := range settings {
		flags = append(flags, "--"+one.flag+"="+one.value)
		first = append(first, "--set "+one.inChart+"="+one.value)
		second = append(second, "--set "+one.inChartV2+"="+one.value)
	}
	const upgrade = "Upgrade Kube-OVN's Helm release to the version that it has, with: --reuse-values "
	switch {
	case len(settings) == 0:
		return ""
	case s.KubeOVN.Chart == "kube-ovn":
		return upgrade + strings.Join(first, " ")
	case s.KubeOVN.Chart == "kube-ovn-v2":
		return upgrade + strings.Join(second, " ")
	}
	return fmt.Sprintf("Give the Deployment kube-ovn-controller the arguments %s\nIn the chart kube-ovn that is: %s\nIn kube-ovn-v2: %s",
		strings.Join(flags, " "), strings.Join(first, " "), strings.Join(second, " "))
}

// isAtLeast reads the image's tag. A tag with no version counts as the oldest release, whose steps are safe on all.
func (s *State) isAtLeast(minor int) bool {
	have, _ := s.KubeOVN.Release()
	return have >= minor
}
