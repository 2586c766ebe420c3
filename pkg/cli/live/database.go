package live

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovn/southbound"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// Database is OVN's northbound or southbound database.
type Database struct {
	schema, short, port string
}

// Northbound is the northbound database.
func Northbound() Database { return Database{northbound.Database, "nb", "6641"} }

// Southbound is the southbound database.
func Southbound() Database { return Database{southbound.Database, "sb", "6642"} }

// Direct holds the user's flags for reaching a database directly. Either field may be empty.
type Direct struct {
	Address, TLSDir string
}

const centralContainer = "ovn-central"

// Connect uses only the user's address if there is one. Otherwise it tunnels through the API server, and tries the
// cluster's own addresses last: from outside, those may be unreachable, or lead to another cluster's database.
func (f *Finder) Connect(ctx context.Context, db Database, c *Controller, direct Direct) (*ovsdb.Conn, error) {
	flag := "--ovn-" + db.short + "-addr"
	if direct.Address != "" {
		endpoints, err := ovsdb.ParseEndpoints(direct.Address)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		conn, err := f.dial(ctx, db, c, endpoints, direct.TLSDir)
		if err != nil {
			return nil, fmt.Errorf("cannot reach %s at %s: %w", db.schema, flag, err)
		}
		return conn, nil
	}
	pods, execErr := f.centralPods(ctx, db)
	if execErr == nil {
		conn, err := f.tunnel(ctx, db, pods)
		if err == nil {
			return conn, nil
		}
		execErr = err
	}
	conn, err := f.dial(ctx, db, c, db.endpoints(c, pods), direct.TLSDir)
	if err != nil {
		indent := func(err error) string { return strings.ReplaceAll(err.Error(), "\n", "\n    ") }
		return nil, fmt.Errorf("cannot reach %s; give %s or --kube-ovn-namespace\n  through the API server: %s\n  directly: %s",
			db.schema, flag, indent(execErr), indent(err))
	}
	return conn, nil
}

// centralPods returns the running ovn-central pods, the database's leader first.
func (f *Finder) centralPods(ctx context.Context, db Database) ([]corev1.Pod, error) {
	list, err := f.Kube.CoreV1().Pods(f.KubeOVNNamespace).List(ctx, metav1.ListOptions{LabelSelector: "app=ovn-central", FieldSelector: "status.phase=Running"})
	if err != nil {
		return nil, err
	}
	if len(list.Items) == 0 {
		return nil, fmt.Errorf("no ovn-central pod runs in namespace %s", f.KubeOVNNamespace)
	}
	leader := "ovn-" + db.short + "-leader"
	slices.SortStableFunc(list.Items, func(a, b corev1.Pod) int { return cmp.Compare(b.Labels[leader], a.Labels[leader]) })
	return list.Items, nil
}

// endpoints returns the addresses that the controller uses, or else those of the ovn-central pods.
// If the controller looks for new members, those come first.
func (db Database) endpoints(c *Controller, pods []corev1.Pod) []ovsdb.Endpoint {
	address := c.Settings.OVN.NorthboundAddress
	if db == Southbound() {
		address = c.Settings.OVN.SouthboundAddress
	}
	given, _ := ovsdb.ParseEndpoints(address)
	// A Unix socket's path is valid in the controller's pod, not on this machine.
	given = slices.DeleteFunc(given, func(e ovsdb.Endpoint) bool { return e.Scheme == ovsdb.Unix })
	if len(given) == 0 {
		return db.endpointsOf(pods)
	}
	var members []ovsdb.Endpoint
	for i := range pods {
		ip, err := netip.ParseAddr(pods[i].Status.PodIP)
		if err != nil || !pods[i].Spec.HostNetwork || pods[i].Namespace != c.Settings.OVN.CentralNamespace {
			continue
		}
		if member, ok := given[0].At(ip); ok {
			members = append(members, member)
		}
	}
	return append(members, given...)
}

// endpointsOf returns the addresses on which ovn-central's pods say that they listen.
func (db Database) endpointsOf(pods []corev1.Pod) []ovsdb.Endpoint {
	var endpoints []ovsdb.Endpoint
	for i := range pods {
		env := literalEnv(mainContainer(&pods[i].Spec, centralContainer))
		scheme := ovsdb.SSL
		if cmp.Or(env["ENABLE_SSL"], "false") == "false" {
			scheme = ovsdb.TCP
		}
		if ip := pods[i].Status.PodIP; ip != "" {
			endpoints = append(endpoints, ovsdb.Endpoint{Scheme: scheme, Address: net.JoinHostPort(ip, cmp.Or(env[strings.ToUpper(db.short)+"_PORT"], db.port))})
		}
	}
	return endpoints
}

func (db Database) client(endpoints []ovsdb.Endpoint) *ovsdb.Client {
	return &ovsdb.Client{Database: db.schema, Endpoints: endpoints, Timeouts: ovsdb.DefaultTimeouts(), LeaderOnly: db == Northbound()}
}

func (f *Finder) dial(ctx context.Context, db Database, c *Controller, endpoints []ovsdb.Endpoint, tlsDir string) (conn *ovsdb.Conn, err error) {
	if len(endpoints) == 0 {
		return nil, errors.New("no address is known")
	}
	client := db.client(endpoints)
	if client.TLSDir = tlsDir; tlsDir == "" && slices.ContainsFunc(endpoints, func(e ovsdb.Endpoint) bool { return e.Scheme == ovsdb.SSL }) {
		if client.TLS, err = f.secretTLS(ctx, c); err != nil {
			return nil, fmt.Errorf("an ssl: address needs --tls-dir or Kube-OVN's Secret: %w", err)
		}
	}
	return client.Connect(ctx)
}

// secretTLS reads the certificates from Kube-OVN's Secret. The key is never written to disk.
func (f *Finder) secretTLS(ctx context.Context, c *Controller) (*tls.Config, error) {
	namespace, name := f.KubeOVNNamespace, "kube-ovn-tls"
	if c.Deployment != nil {
		pod := &c.Deployment.Spec.Template.Spec
		if volume, _ := volumeAt(pod, mainContainer(pod, "controller"), path.Join(c.Settings.OVN.TLSDir, "key")); volume.Secret != nil {
			namespace, name = f.Namespace, volume.Secret.SecretName
		}
	}
	secret, err := f.Kube.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(secret.Data["cert"], secret.Data["key"])
	if err != nil {
		return nil, fmt.Errorf("the Secret %s: %w", name, err)
	}
	return ovsdb.NewTLS(pair, secret.Data["cacert"], "the Secret "+name)
}

// execTimeout allows for the API server to reach the kubelet, and for the kubelet to start a process.
const execTimeout = 15 * time.Second

// relayScript joins its input and output to a database's port, given the pod's address, the variable that may name
// the port, and the default port. Open vSwitch's own package depends on openssl, and the key stays in the pod.
const relayScript = `port=${!2:-$3} tls=/var/run/tls
if [[ ${ENABLE_SSL:-false} != false ]]; then
	[[ $1 == *:* ]] && host=[$1] || host=$1
	exec openssl s_client -quiet -no_ign_eof -nocommands -verify_quiet -verify_return_error \
		-connect "$host:$port" -CAfile $tls/cacert -cert $tls/cert -key $tls/key
fi
exec 3<>"/dev/tcp/$1/$port"
cat <&0 >&3 &
cat <&3 &
trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
wait -n`

// tunnel runs a relay in a pod. Port forwarding would not do: it reaches only
// localhost, and by default ovn-central listens on the pod's address alone.
func (f *Finder) tunnel(ctx context.Context, db Database, pods []corev1.Pod) (*ovsdb.Conn, error) {
	var endpoints []ovsdb.Endpoint
	byName := map[string]*corev1.Pod{}
	for i := range pods {
		endpoints = append(endpoints, ovsdb.Endpoint{Scheme: "pod", Address: pods[i].Name})
		byName[pods[i].Name] = &pods[i]
	}
	client := db.client(endpoints)
	client.Timeouts.Connect = execTimeout
	client.Dial = func(_ context.Context, e ovsdb.Endpoint) (net.Conn, error) {
		pod := byName[e.Address]
		relay := bash(relayScript, pod.Status.PodIP, strings.ToUpper(db.short)+"_PORT", db.port)
		return f.exec(ctx, pod.Name, mainContainer(&pod.Spec, centralContainer).Name, relay...)
	}
	return client.Connect(ctx)
}
