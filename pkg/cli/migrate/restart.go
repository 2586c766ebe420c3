package migrate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// setting is a flag of kube-ovn-controller, with its value's name in each of Kube-OVN's charts and in Harvester's operator.
type setting struct {
	flag, inChart, inChartV2, inOperator, value string
}

func enableLB(on bool) setting {
	return setting{"enable-lb", "func.ENABLE_LB", "features.enableLoadbalancer", "enableLB", fmt.Sprint(on)}
}

// defaultGCInterval is the default --gc-interval of both charts, in seconds.
const defaultGCInterval = 360

// gcInterval has no name in the operator. See canPauseGC.
func gcInterval(seconds int) setting {
	return setting{"gc-interval", "performance.GC_INTERVAL", "performance.gcInterval", "", fmt.Sprint(seconds)}
}

// canPauseGC is false under Harvester's operator, which renders a gcInterval of 0 as an argument that does not parse.
func (s *State) canPauseGC() bool { return s.KubeOVN.Configuration.Name == "" }

// switchBalancer returns the settings that turn Kube-OVN's balancer on or off, at a start that deletes nothing of ovnlb's.
func (s *State) switchBalancer(on bool) []setting {
	if s.startMayDelete(on) && s.canPauseGC() {
		return []setting{enableLB(on), gcInterval(0)}
	}
	return []setting{enableLB(on)}
}

// startMayDelete reports whether the garbage collection at kube-ovn-controller's next start may delete something
// that ovnlb serves with. An image's tag need not be the program's version, so only what the program wrote counts.
func (s *State) startMayDelete(balancer bool) bool {
	// From v1.15 on it marks its rows, and with its balancer off it deletes only those.
	marksRows := slices.ContainsFunc(s.Foreign, func(row *ovn.Row) bool { return doctor.IsKubeOVNs(row) && row.ExternalIDs["vendor"] == "kube-ovn" })
	// With its balancer off, v1.17 deletes the Services that have its annotation for a RouterLBRule.
	return s.KubeOVN.GCEnabled() && (balancer || !marksRows || len(s.RouterVIPs) > 0)
}

// gapAtStart warns of the gap that switchBalancer cannot avoid.
func (s *State) gapAtStart(balancer bool) []string {
	if s.KubeOVN.LBEnabled() == balancer || !s.startMayDelete(balancer) || s.canPauseGC() {
		return nil
	}
	return []string{"VIPs may stop for some seconds when kube-ovn-controller restarts, since Harvester's operator cannot turn its garbage collection off. Move at a quiet time."}
}

func preferLocal() setting {
	return setting{"enable-ovn-lb-prefer-local", "func.ENABLE_OVN_LB_PREFER_LOCAL", "features.ENABLE_OVN_LB_PREFER_LOCAL", "enableOVNLBPreferLocal", "true"}
}

// restartWith is the Step in which the operator gives kube-ovn-controller the settings that it lacks.
func restartWith(title string, lacking func(*State) []setting, undo func(*State) string) Step {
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
	return Step{Title: title, Pending: pending, Undo: undo, Instructions: func(s *State) string { return instructions(s, lacking(s)) }}
}

func instructions(s *State, settings []setting) string {
	var flags, first, second, fields []string
	for _, one := range settings {
		flags = append(flags, "--"+one.flag+"="+one.value)
		first = append(first, "--set "+one.inChart+"="+one.value)
		second = append(second, "--set "+one.inChartV2+"="+one.value)
		fields = append(fields, fmt.Sprintf("%q: %s", one.inOperator, one.value))
	}
	const upgrade = "Upgrade Kube-OVN's Helm release to the version that it has, with: --reuse-values "
	switch {
	case len(settings) == 0:
		return ""
	case s.KubeOVN.Configuration.Name != "":
		const patch = `Have Harvester's operator do it: kubectl --namespace %s patch configurations.kubeovn.io %s --type=merge --patch '{"spec": {"components": {%s}}}'`
		return fmt.Sprintf(patch, s.KubeOVN.Configuration.Namespace, s.KubeOVN.Configuration.Name, strings.Join(fields, ", "))
	case s.KubeOVN.Chart == "kube-ovn":
		return upgrade + strings.Join(first, " ")
	case s.KubeOVN.Chart == "kube-ovn-v2":
		return upgrade + strings.Join(second, " ")
	}
	return fmt.Sprintf("Give the Deployment kube-ovn-controller the arguments %s\nIn the chart kube-ovn that is: %s\nIn kube-ovn-v2: %s",
		strings.Join(flags, " "), strings.Join(first, " "), strings.Join(second, " "))
}
