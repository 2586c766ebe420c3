package doctor

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// AnnotationLeftover on a Service makes Kube-OVN's daemon keep flows for it.
const AnnotationLeftover = "ovn.kubernetes.io/service_external_ip_from_subnet"

// KubeOVN is how kube-ovn-controller is started.
type KubeOVN struct {
	Image string
	Args  []string
	// Rolling is true until every pod is available and runs with these arguments.
	Rolling bool
	// Chart is "kube-ovn" or "kube-ovn-v2", or empty if Helm did not install it.
	Chart string
	// Configuration is the object from which Harvester's operator renders the Deployment, or is zero.
	Configuration cluster.Name
}

// LBEnabled reports whether Kube-OVN's own balancer is on.
func (k *KubeOVN) LBEnabled() bool { return k.on("enable-lb", true) }

// PrefersLocal reports whether it has --enable-ovn-lb-prefer-local.
func (k *KubeOVN) PrefersLocal() bool { return k.on("enable-ovn-lb-prefer-local", false) }

// GCEnabled reports whether it collects garbage when it starts.
func (k *KubeOVN) GCEnabled() bool { return k.Flag("gc-interval", "") != "0" }

// Release returns the minor and the patch number of the image's tag, or zeros if the tag is not v1.x.y.
func (k *KubeOVN) Release() (minor, patch int) {
	if found := releaseTag.FindStringSubmatch(k.Image); found != nil {
		// The pattern admits only short numbers.
		minor, _ = strconv.Atoi(found[1])
		patch, _ = strconv.Atoi(found[2])
	}
	return minor, patch
}

// gcSparesForeignRows reports whether its garbage collection leaves others' rows alone, even with its balancer on.
func (k *KubeOVN) gcSparesForeignRows() bool {
	minor, _ := k.Release()
	return minor >= 17
}

// Flag returns the last value given to a flag, or fallback.
func (k *KubeOVN) Flag(name, fallback string) string {
	for i, arg := range k.Args {
		key, value, hasValue := strings.Cut(arg, "=")
		switch {
		case key != "--"+name:
		case hasValue:
			fallback = value
		case i+1 < len(k.Args) && !strings.HasPrefix(k.Args[i+1], "-"):
			fallback = k.Args[i+1]
		default:
			fallback = "true"
		}
	}
	return fallback
}

func (k *KubeOVN) on(name string, fallback bool) bool {
	on, err := strconv.ParseBool(k.Flag(name, ""))
	return on || err != nil && fallback
}

var (
	sharedRowName = regexp.MustCompile(`^(cluster-(tcp|udp|sctp)(-session)?-loadbalancer|vpc-.+-(tcp|udp|sctp)-(sess-)?load)$`)
	// scopedRowName matches the rows that v1.17 makes for each Service or rule.
	scopedRowName = regexp.MustCompile(`^(service|switchlbrule|routerlbrule):[^:]+:(tcp|udp|sctp):(internal|external)(:[^:]+)?$`)
	releaseTag    = regexp.MustCompile(`:v1\.(\d{1,3})\.(\d{1,3})`)
)

// IsKubeOVNs reports whether a row belongs to Kube-OVN's balancer. Its DNAT rows, which are only on routers, do not.
func IsKubeOVNs(row *ovn.Row) bool {
	return sharedRowName.MatchString(row.Name) || IsScoped(row) || row.ExternalIDs["vendor"] == "kube-ovn" && row.Switch != ""
}

// IsScoped reports whether a row is one that Kube-OVN v1.17 has for a single Service or rule. It may be on a router alone.
func IsScoped(row *ovn.Row) bool {
	if row.ExternalIDs["vendor"] != "kube-ovn" {
		return false
	}
	// These keys identify the row even if its name has been shortened.
	for key := range row.ExternalIDs {
		if strings.HasPrefix(key, "kube-ovn.io/lb-owner-") {
			return true
		}
	}
	return scopedRowName.MatchString(row.Name)
}

// kubeOVNBalancer checks the flag and the rows, but not the Vpcs' status, which v1.17 blanks while its balancer is on.
// ShowsKubeOVNBalancing reports whether a row is one through which Kube-OVN's own balancer serves.
func ShowsKubeOVNBalancing(row *ovn.Row) bool {
	return IsScoped(row) || IsKubeOVNs(row) && row.Switch != ""
}

func (e *examiner) kubeOVNBalancer() {
	var rows []string
	scoped := false
	for _, row := range e.Foreign {
		scoped = scoped || IsScoped(row)
		if ShowsKubeOVNBalancing(row) {
			rows = append(rows, row.Name)
		}
	}
	const turnOff = "kubectl ovnlb migrate leads you to kube-ovn-controller with --enable-lb=false."
	on := e.KubeOVN != nil && e.KubeOVN.LBEnabled()
	switch {
	case on && (scoped || e.KubeOVN.gcSparesForeignRows()):
		e.add(KubeOVNBalancer, Error, turnOff, "Kube-OVN's balancer is on: it programs the same VIPs, and either row may take a connection")
	case on:
		e.add(KubeOVNBalancer, Error, turnOff, "Kube-OVN's balancer is on: it programs the same VIPs, and its clean-up at each start deletes ovnlb's rows")
	case len(rows) == 0:
	case e.KubeOVN == nil:
		e.add(KubeOVNBalancer, Error, turnOff, "Kube-OVN's rows are on the switches or routers (%s), so its balancer is on or has left stale VIPs", Some(rows))
	default:
		e.add(KubeOVNBalancer, Error, "Delete each with: kubectl ko nbctl lb-del NAME",
			"Kube-OVN's balancer is off, but its rows are still on the switches or routers, with stale backends: %s", Some(rows))
	}
}

func (e *examiner) garbageCollection() {
	if e.KubeOVN == nil {
		return
	}
	if minor, _ := e.KubeOVN.Release(); 0 < minor && minor < 15 && e.KubeOVN.GCEnabled() {
		e.add(KubeOVNGC, Warning, "Upgrade to v1.15 or later, or set --gc-interval=0, which also stops Kube-OVN's port clean-up.",
			"kube-ovn-controller before v1.15 deletes ovnlb's rows each time it starts, until ovnlb puts them back")
	}
}

// memory finds the releases that leak memory: with the balancer off, they queue Service events and never process them.
func (e *examiner) memory() {
	if e.KubeOVN == nil || e.KubeOVN.LBEnabled() {
		return
	}
	minor, patch := e.KubeOVN.Release()
	if minor == 14 || minor == 15 && patch < 14 || minor == 16 && patch < 3 {
		e.add(KubeOVNMemory, Warning, "Upgrade Kube-OVN to v1.15.14, v1.16.3 or later, or restart kube-ovn-controller when it nears its memory limit.",
			"with its balancer off, the memory of kube-ovn-controller v1.%d.%d grows with every update and deletion of a Service", minor, patch)
	}
}

func (e *examiner) leftovers() {
	if len(e.Leftovers) > 0 && (e.KubeOVN == nil || !e.KubeOVN.LBEnabled()) {
		e.add(KubeOVNLeftovers, Warning, "Once Kube-OVN's balancer is off: kubectl annotate service NAME "+AnnotationLeftover+"-",
			"an annotation keeps Kube-OVN's bridge flows alive for Service %s", Some(e.Leftovers))
	}
}

// unserved finds the features that stop with Kube-OVN's balancer, and that ovnlb is not configured to take over.
func (e *examiner) unserved() {
	severity, when := Error, "is not served while Kube-OVN's balancer is off"
	if e.KubeOVN != nil && e.KubeOVN.LBEnabled() {
		severity, when = Warning, "stops being served when Kube-OVN's balancer is turned off"
	}
	if len(e.VpcDNSes) > 0 && !e.ServesVpcDNS {
		e.add(Unserved, severity, "Set the chart's value vpcDns.enabled.", "VpcDns %s %s", Some(e.VpcDNSes), when)
	}
	if e.KubeOVN == nil {
		return
	}
	if e.KubeOVN.on("enable-lb-svc", false) && !e.KubeOVN.gcSparesForeignRows() {
		e.add(Unserved, Warning, "Keep --enable-lb-svc set for the Services that have it, and give new ones their addresses through MetalLB.",
			"under --enable-lb-svc, a new or changed LoadBalancer Service %s; those that exist keep working", when)
	}
	if e.KubeOVN.on("non-primary-cni-mode", false) && !e.Cluster.Options().SecondaryNetwork {
		e.add(Unserved, severity, "Set the chart's value nonPrimaryCNIMode.",
			"kube-ovn-controller has --non-primary-cni-mode and ovnlb does not, so a Service of pods on Kube-OVN's secondary network %s", when)
	}
}
