package config

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// Controller are the settings of ovnlb-controller.
type Controller struct {
	Common
	Balancing
	OVN                  OVN            `json:"ovn"`
	Locality             lb.Mode        `json:"locality"`
	ExternalIPs          bool           `json:"externalIPs"`
	KubeProxyReplacement bool           `json:"kubeProxyReplacement"`
	VpcDNSNamespace      string         `json:"vpcDNSNamespace"`
	HealthCheck          HealthCheck    `json:"healthCheck"`
	LeaderElection       LeaderElection `json:"leaderElection"`
}

// OVN says how to reach the databases. Timeouts are in seconds, as in Kube-OVN.
type OVN struct {
	NorthboundAddress string `json:"northboundAddress"`
	SouthboundAddress string `json:"southboundAddress"`
	CentralNamespace  string `json:"centralNamespace"`
	TLSDir            string `json:"tlsDir"`
	Timeout           int    `json:"timeoutSeconds"`
	ConnectTimeout    int    `json:"connectTimeoutSeconds"`
	InactivityTimeout int    `json:"inactivityTimeoutSeconds"`
}

// HealthCheck holds the defaults for the checks of rules' backends.
type HealthCheck struct {
	Enabled      bool            `json:"enabled"`
	Interval     metav1.Duration `json:"interval"`
	Timeout      metav1.Duration `json:"timeout"`
	SuccessCount int             `json:"successCount"`
	FailureCount int             `json:"failureCount"`
}

// LeaderElection configures the Lease.
type LeaderElection struct {
	LeaderElect       bool            `json:"leaderElect"`
	ResourceNamespace string          `json:"resourceNamespace"`
	ResourceName      string          `json:"resourceName"`
	LeaseDuration     metav1.Duration `json:"leaseDuration"`
	RenewDeadline     metav1.Duration `json:"renewDeadline"`
	RetryPeriod       metav1.Duration `json:"retryPeriod"`
}

// DefaultController returns the defaults, with what getenv adds to them.
func DefaultController(getenv func(string) string) *Controller {
	timeouts := ovsdb.DefaultTimeouts()
	return &Controller{
		Common:    defaultCommon(),
		Balancing: defaultBalancing(),
		OVN: OVN{
			NorthboundAddress: addressFromEnv(getenv, "NB", "6641"),
			SouthboundAddress: addressFromEnv(getenv, "SB", "6642"),
			CentralNamespace:  centralNamespaceFromEnv(getenv),
			TLSDir:            "/var/run/tls",
			Timeout:           int(timeouts.Transaction.Seconds()),
			ConnectTimeout:    int(timeouts.Connect.Seconds()),
			InactivityTimeout: int(timeouts.Inactivity.Seconds()),
		},
		Locality:    lb.ModeAuto,
		ExternalIPs: true,
		HealthCheck: HealthCheck{
			// With these, a silent backend is out after 8 s at most, and a UDP backend is back after as long.
			Enabled: true, Interval: metav1.Duration{Duration: 2 * time.Second}, Timeout: metav1.Duration{Duration: 2 * time.Second},
			SuccessCount: 3, FailureCount: 3,
		},
		LeaderElection: LeaderElection{
			LeaderElect:       true,
			ResourceNamespace: cmp.Or(getenv("POD_NAMESPACE"), metav1.NamespaceSystem),
			ResourceName:      "ovnlb-controller",
			LeaseDuration:     metav1.Duration{Duration: 15 * time.Second},
			RenewDeadline:     metav1.Duration{Duration: 10 * time.Second},
			// A standby polls within 2.2 times this, which keeps a handover under 2 s.
			RetryPeriod: metav1.Duration{Duration: 600 * time.Millisecond},
		},
	}
}

// addressFromEnv follows Kube-OVN, except that it never falls back to the
// ovn-nb Service: reaching that VIP could depend on ovnlb itself.
func addressFromEnv(getenv func(string) string, database, port string) string {
	if address := getenv("OVN_" + database + "_ADDR"); address != "" {
		return address
	}
	scheme := ovsdb.SSL
	if cmp.Or(getenv("ENABLE_SSL"), "false") == "false" {
		scheme = ovsdb.TCP
	}
	var endpoints []string
	for _, ip := range strings.Fields(strings.ReplaceAll(getenv("OVN_DB_IPS"), ",", " ")) {
		endpoints = append(endpoints, string(scheme)+":["+ip+"]:"+cmp.Or(getenv("KUBE_OVN_"+database+"_PORT"), port))
	}
	return strings.Join(endpoints, ",")
}

// centralNamespaceFromEnv is empty unless OVN_DB_IPS gives the addresses. A whole address
// may be that of a hosted database, for which this cluster's ovn-central is no substitute.
func centralNamespaceFromEnv(getenv func(string) string) string {
	if getenv("OVN_DB_IPS") == "" || getenv("OVN_NB_ADDR") != "" || getenv("OVN_SB_ADDR") != "" {
		return ""
	}
	return cmp.Or(getenv("KUBE_OVN_NAMESPACE"), metav1.NamespaceSystem)
}

func (*Controller) program() program {
	return program{"ovnlb-controller", "ControllerConfiguration", "ovnlb-controller turns Services, SwitchLBRules and RouterLBRules into OVN load balancers."}
}

func (c *Controller) groups() []group {
	return []group{
		newGroup("Cluster", c.clusterFlags),
		newGroup("OVN", func(f *pflag.FlagSet) {
			o := &c.OVN
			f.StringVar(&o.NorthboundAddress, "ovn-nb-addr", o.NorthboundAddress,
				"The northbound database: a comma `list` of tcp:HOST:PORT, ssl:HOST:PORT or unix:PATH. Default: OVN_NB_ADDR, or OVN_DB_IPS with ENABLE_SSL.")
			f.StringVar(&o.SouthboundAddress, "ovn-sb-addr", o.SouthboundAddress,
				"The southbound database, a `list` likewise. Without it, a backend is where its IP object says, and --locality=auto uses keyed rows.")
			f.StringVar(&o.CentralNamespace, "ovn-central-namespace", o.CentralNamespace,
				"Also try the nodes behind the Services ovn-nb and ovn-sb of this `namespace`. Default with OVN_DB_IPS: KUBE_OVN_NAMESPACE, or kube-system.")
			f.StringVar(&o.TLSDir, "tls-dir", o.TLSDir, "The `directory` with cacert, cert and key, for ssl: addresses.")
			f.IntVar(&o.Timeout, "ovn-timeout", o.Timeout, "How many `seconds` a transaction may take.")
			f.IntVar(&o.ConnectTimeout, "ovsdb-con-timeout", o.ConnectTimeout, "How many `seconds` connecting to one member may take.")
			f.IntVar(&o.InactivityTimeout, "ovsdb-inactivity-timeout", o.InactivityTimeout, "How many `seconds` a member may stay silent.")
		}),
		newGroup("Load balancing", c.BalancingFlags),
		newGroup("VpcDns", func(f *pflag.FlagSet) {
			f.StringVar(&c.VpcDNSNamespace, "vpc-dns-namespace", c.VpcDNSNamespace, "Serve VpcDns objects, with their Deployments in this `namespace`, which is Kube-OVN's.")
		}),
		newGroup("Leader election", func(f *pflag.FlagSet) {
			l := &c.LeaderElection
			f.BoolVar(&l.LeaderElect, "leader-elect", l.LeaderElect, "Write only while holding a Lease. Turn it off only with a single replica.")
			f.StringVar(&l.ResourceNamespace, "leader-elect-resource-namespace", l.ResourceNamespace, "The Lease's `namespace`. POD_NAMESPACE sets the default.")
			f.StringVar(&l.ResourceName, "leader-elect-resource-name", l.ResourceName, "The Lease's `name`.")
			f.DurationVar(&l.LeaseDuration.Duration, "leader-elect-lease-duration", l.LeaseDuration.Duration, "How long a standby waits for a silent leader.")
			f.DurationVar(&l.RenewDeadline.Duration, "leader-elect-renew-deadline", l.RenewDeadline.Duration, "How long a leader tries to renew before it stands down.")
			f.DurationVar(&l.RetryPeriod.Duration, "leader-elect-retry-period", l.RetryPeriod.Duration, "The time between attempts to take or renew the Lease.")
		}),
		c.servingGroup(),
	}
}

// BalancingFlags defines the flags that decide what the rows are.
func (c *Controller) BalancingFlags(f *pflag.FlagSet) {
	c.flags(f)
	f.StringVar((*string)(&c.Locality), "locality", string(c.Locality),
		"The `mode` of locality: auto (use what OVN is seen to do), native (trust Kube-OVN's prefer_local_backend) or template (any OVN).")
	f.BoolVar(&c.ExternalIPs, "enable-external-ips", c.ExternalIPs, "Balance Services' spec.externalIPs.")
	f.BoolVar(&c.KubeProxyReplacement, "kube-proxy-replacement", c.KubeProxyReplacement, "ovnlb's proxies serve the hosts: tell them which backends of rules have failed.")
	h := &c.HealthCheck
	f.BoolVar(&h.Enabled, "enable-health-checks", h.Enabled, "Have the daemons probe rules' backends. Turn it off where no daemons run.")
	f.DurationVar(&h.Interval.Duration, "health-check-interval", h.Interval.Duration, "The time between probes of a rule's backend, in whole seconds.")
	f.DurationVar(&h.Timeout.Duration, "health-check-timeout", h.Timeout.Duration, "How long a probe waits for an answer, in whole seconds.")
	f.IntVar(&h.SuccessCount, "health-check-success-count", h.SuccessCount, "How many good probes bring a backend back.")
	f.IntVar(&h.FailureCount, "health-check-failure-count", h.FailureCount, "How many failed probes take a backend out.")
}

func (c *Controller) validate() []error {
	var m mistakes
	c.Common.check(&m)
	c.OVN.check(&m)
	c.checkBalancing(&m)
	c.LeaderElection.check(&m)
	if c.VpcDNSNamespace != "" {
		m.name("vpc-dns-namespace", "vpcDNSNamespace", c.VpcDNSNamespace)
	}
	return m
}

func (c *Controller) checkBalancing(m *mistakes) {
	known := slices.Contains([]lb.Mode{lb.ModeAuto, lb.ModeNative, lb.ModeTemplate}, c.Locality)
	m.unless(known, "locality", "locality", "%q is not auto, native or template", c.Locality)
	c.Balancing.check(m)

	h := c.HealthCheck
	whole := func(d metav1.Duration) bool {
		return d.Duration >= time.Second && d.Duration <= time.Hour && d.Duration%time.Second == 0
	}
	m.unless(whole(h.Interval), "health-check-interval", "healthCheck.interval", "must be whole seconds, from 1s to 1h")
	m.unless(whole(h.Timeout), "health-check-timeout", "healthCheck.timeout", "must be whole seconds, from 1s to 1h")
	m.unless(h.SuccessCount > 0 && h.SuccessCount <= 100, "health-check-success-count", "healthCheck.successCount", "must be from 1 to 100")
	m.unless(h.FailureCount > 0 && h.FailureCount <= 100, "health-check-failure-count", "healthCheck.failureCount", "must be from 1 to 100")
}

func (l *LeaderElection) check(m *mistakes) {
	m.name("leader-elect-resource-namespace", "leaderElection.resourceNamespace", l.ResourceNamespace)
	m.name("leader-elect-resource-name", "leaderElection.resourceName", l.ResourceName)
	m.unless(l.RetryPeriod.Duration > 0, "leader-elect-retry-period", "leaderElection.retryPeriod", "must be more than zero")
	m.unless(l.RenewDeadline.Duration > l.RetryPeriod.Duration*6/5, "leader-elect-renew-deadline", "leaderElection.renewDeadline", "must be more than 1.2 times the retry period")
	// A Lease records whole seconds.
	m.unless(l.LeaseDuration.Truncate(time.Second) > l.RenewDeadline.Duration, "leader-elect-lease-duration", "leaderElection.leaseDuration",
		"must be, in whole seconds, more than the renew deadline")
}

func (o *OVN) check(m *mistakes) {
	secure := false
	address := func(flag, key, list string) {
		endpoints, err := ovsdb.ParseEndpoints(list)
		m.add(flag, key, err)
		secure = secure || slices.ContainsFunc(endpoints, func(e ovsdb.Endpoint) bool { return e.Scheme == ovsdb.SSL })
	}
	if o.NorthboundAddress == "" {
		m.add("ovn-nb-addr", "ovn.northboundAddress", errRequired)
	} else {
		address("ovn-nb-addr", "ovn.northboundAddress", o.NorthboundAddress)
	}
	if o.SouthboundAddress != "" {
		address("ovn-sb-addr", "ovn.southboundAddress", o.SouthboundAddress)
	}
	if o.CentralNamespace != "" {
		m.name("ovn-central-namespace", "ovn.centralNamespace", o.CentralNamespace)
	}
	if secure {
		_, err := ovsdb.LoadTLS(o.TLSDir)
		m.add("tls-dir", "ovn.tlsDir", err)
	}
	seconds := func(flag, key string, n int) { m.unless(n >= 1 && n <= 3600, flag, key, "must be from 1 to 3600") }
	seconds("ovn-timeout", "ovn.timeoutSeconds", o.Timeout)
	seconds("ovsdb-con-timeout", "ovn.connectTimeoutSeconds", o.ConnectTimeout)
	seconds("ovsdb-inactivity-timeout", "ovn.inactivityTimeoutSeconds", o.InactivityTimeout)
}

// Client returns a client of a database at a valid address, or nil for an empty one.
func (o *OVN) Client(database, address string) *ovsdb.Client {
	endpoints, err := ovsdb.ParseEndpoints(address)
	if err != nil {
		return nil
	}
	return &ovsdb.Client{Database: database, Endpoints: endpoints, TLSDir: o.TLSDir, Timeouts: ovsdb.Timeouts{
		Connect:     time.Duration(o.ConnectTimeout) * time.Second,
		Inactivity:  time.Duration(o.InactivityTimeout) * time.Second,
		Transaction: time.Duration(o.Timeout) * time.Second,
	}}
}

// ClusterOptions returns the part of valid settings that package cluster needs.
func (c *Controller) ClusterOptions() cluster.Options {
	options := c.options(&c.Common)
	options.ExternalIPs, options.KubeProxyReplacement = c.ExternalIPs, c.KubeProxyReplacement
	if h := c.HealthCheck; h.Enabled {
		options.CheckTiming = lb.Timing{
			Period: h.Interval.Duration, Timeout: h.Timeout.Duration, SuccessThreshold: h.SuccessCount, FailureThreshold: h.FailureCount,
		}
	}
	return options
}

// RenderOptions returns the part that package ovn needs.
func (c *Controller) RenderOptions(schema lb.Schema) lb.RenderOptions {
	return lb.RenderOptions{Mode: c.Locality, Schema: schema}
}
