package cluster

import "strings"

// The API server cuts the base of a generated name to maxGeneratedBase characters, and adds generatedSuffix random ones.
const (
	maxGeneratedBase = 58
	generatedSuffix  = 5
)

// launcherPrefix begins the name of the pod in which KubeVirt runs a VM. The IP objects of that pod have the VM's name.
const launcherPrefix = "virt-launcher-"

// IsGeneratedFrom reports whether the API server may have made a name from a base, which it cuts if it is long.
func IsGeneratedFrom(name, base string) bool { return strings.HasPrefix(name, cutBase(base)) }

func cutBase(base string) string { return base[:min(len(base), maxGeneratedBase)] }

// IsLauncher reports whether a pod is named as one that runs a VM.
func IsLauncher(pod string) bool { return strings.HasPrefix(pod, launcherPrefix) }

// MayLaunch reports whether a pod is named as a launcher of a VM would be. Several VMs can match one pod.
func MayLaunch(pod, vm string) bool { return IsGeneratedFrom(pod, launcherPrefix+vm+"-") }

// WorkloadOf names a pod as SwitchPort.Workload names its ports. For a launcher, that is what it has of its VM's name.
func WorkloadOf(namespace, pod string) Name {
	if !IsLauncher(pod) {
		return Name{Namespace: namespace, Name: pod}
	}
	end := strings.LastIndex(pod, "-") + 1
	if len(pod) == maxGeneratedBase+generatedSuffix {
		end = maxGeneratedBase
	}
	return workloadIn(namespace, pod[:end])
}

// Workload names the port's pod or VM. VMs whose long names begin alike share the result, as their launchers do.
func (p *SwitchPort) Workload() Name {
	if p.VM {
		return workloadIn(p.Namespace, cutBase(launcherPrefix+p.Pod+"-"))
	}
	return WorkloadOf(p.Namespace, p.Pod)
}

func workloadIn(namespace, base string) Name {
	return Name{Namespace: namespace, Name: strings.TrimSuffix(strings.TrimPrefix(base, launcherPrefix), "-")}
}
