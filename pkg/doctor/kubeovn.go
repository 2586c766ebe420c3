package doctor

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/plan"
)

// AnnotationLeftover on a Service makes Kube-OVN's daemon keep flows for it.
const AnnotationLeftover = "ovn.kubernetes.io/service_external_ip_from_subnet"

// KubeOVN is how kube-ovn-controller is started.
type KubeOVN struct {
	Image string
	Args  []string
}

// flag returns the last value given to a flag, or fallback.
func (k *KubeOVN) flag(name, fallback string) string {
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
	on, err := strconv.ParseBool(k.flag(name, ""))
	return on || err != nil && fallback
}

var (
	sharedRowName = regexp.MustCompile(`^(cluster-(tcp|udp|sctp)(-session)?-loadbalancer|vpc-.+-(tcp|udp|sctp)-(sess-)?load)$`)
	// scopedRowName matches the rows that v1.17 makes for each Service or rule.
	scopedRowName = regexp.MustCompile(`^(service|switchlbrule|routerlbrule):[^:]+:(tcp|udp|sctp):(internal|external)(:[^:]+)?$`)
	// sparingImage matches the releases that collect only their own rows, even with their balancer on.
	sparingImage = regexp.MustCompile(`:v1\.(1[7-9]|[2-9]\d)\.`)
	// oldImage matches the releases that collect every row, whoever made it.
	oldImage = regexp.MustCompile(`:v1\.1[0-4]\.`)
)

// IsKubeOVNs reports whether a row is one of Kube-OVN's balancer. Its rows for DNAT rules are on routers only.
func IsKubeOVNs(row *plan.Row) bool {
	return sharedRowName.MatchString(row.Name) || IsScoped(row) || row.ExternalIDs["vendor"] == "kube-ovn" && row.Switch != ""
}

// IsScoped reports whether a row is one that Kube-OVN v1.17 has for a single Service or rule. It may be on a router alone.
func IsScoped(row *plan.Row) bool {
	if row.ExternalIDs["vendor"] != "kube-ovn" {
		return false
	}
	// The keys tell even if the name has been shortened.
	for key := range row.ExternalIDs {
		if strings.HasPrefix(key, "kube-ovn.io/lb-owner-") {
			return true
		}
	}
	return scopedRowName.MatchString(row.Name)
}

// kubeOVNBalancer goes by the flag and the rows. The names in a Vpc's status prove nothing: v1.17 blanks them while its balancer is on.
func (e *examiner) kubeOVNBalancer() {
	var rows []string
	scoped := false
	for _, row := range e.Foreign {
		scoped = scoped || IsScoped(row)
		if IsScoped(row) || IsKubeOVNs(row) && row.Switch != "" {
			rows = append(rows, row.Name)
		}
	}
	const turnOff = "Run kube-ovn-controller with --enable-lb=false; docs/migrate.md has the steps."
	on := e.KubeOVN != nil && e.KubeOVN.on("enable-lb", true)
	switch {
	case on && (scoped || sparingImage.MatchString(e.KubeOVN.Image)):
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

func (e *examiner) collector() {
	if k := e.KubeOVN; k != nil && oldImage.MatchString(k.Image) && k.flag("gc-interval", "") != "0" {
		e.add(KubeOVNCollector, Warning, "Upgrade to v1.15 or later, or set --gc-interval=0, which also stops Kube-OVN's port clean-up.",
			"kube-ovn-controller before v1.15 deletes ovnlb's rows each time it starts, until ovnlb puts them back")
	}
}

func (e *examiner) leftovers() {
	if len(e.Leftovers) > 0 && (e.KubeOVN == nil || !e.KubeOVN.on("enable-lb", true)) {
		e.add(KubeOVNLeftovers, Warning, "Once Kube-OVN's balancer is off: kubectl annotate service NAME "+AnnotationLeftover+"-",
			"an annotation keeps Kube-OVN's bridge flows alive for Service %s", Some(e.Leftovers))
	}
}

// unserved finds what stops with Kube-OVN's balancer, and that ovnlb has not been told to take over.
func (e *examiner) unserved() {
	severity, when := Error, "is not served while Kube-OVN's balancer is off"
	if e.KubeOVN != nil && e.KubeOVN.on("enable-lb", true) {
		severity, when = Warning, "stops being served when Kube-OVN's balancer is turned off"
	}
	if len(e.VpcDNSes) > 0 && !e.ServesVpcDNS {
		e.add(Unserved, severity, "Set the chart's value vpcDns.enabled.", "VpcDns %s %s", Some(e.VpcDNSes), when)
	}
	if e.KubeOVN == nil {
		return
	}
	if e.KubeOVN.on("enable-lb-svc", false) && !sparingImage.MatchString(e.KubeOVN.Image) {
		e.add(Unserved, Warning, "Keep --enable-lb-svc set for the Services that have it, and give new ones their addresses through MetalLB.",
			"under --enable-lb-svc, a new or changed LoadBalancer Service %s; those that exist keep working", when)
	}
	if e.KubeOVN.on("non-primary-cni-mode", false) && !e.Cluster.Options().SecondaryNetwork {
		e.add(Unserved, severity, "Set the chart's value nonPrimaryCNIMode.",
			"kube-ovn-controller has --non-primary-cni-mode and ovnlb does not, so a Service of pods on Kube-OVN's secondary network %s", when)
	}
}
