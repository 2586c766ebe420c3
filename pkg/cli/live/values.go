package live

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ovnlb/ovnlb/pkg/doctor"
)

// Values are those of the chart that depend on the cluster. The chart's templates/_found.tpl finds the same ones.
type Values struct {
	KubeOVNNamespace      string          `json:"kubeOVNNamespace"`
	APIServer             APIServerValues `json:"apiServer,omitzero"`
	OVN                   OVNValues       `json:"ovn,omitzero"`
	ClusterRouter         string          `json:"clusterRouter,omitempty"`
	NodeSwitch            string          `json:"nodeSwitch,omitempty"`
	ServiceClusterIPRange string          `json:"serviceClusterIPRange,omitempty"`
	NonPrimaryCNIMode     bool            `json:"nonPrimaryCNIMode,omitempty"`
	Daemon                DaemonValues    `json:"daemon,omitzero"`
}

// APIServerValues say how a node reaches the API server.
type APIServerValues struct {
	Host string `json:"host"`
	Port int    `json:"port"`
}

// OVNValues say how to reach the databases.
type OVNValues struct {
	NorthboundAddress string   `json:"northboundAddress,omitempty"`
	SouthboundAddress string   `json:"southboundAddress,omitempty"`
	DBIPs             []string `json:"dbIPs,omitempty"`
	NorthboundPort    int      `json:"northboundPort,omitempty"`
	SouthboundPort    int      `json:"southboundPort,omitempty"`
	TLS               bool     `json:"tls"`
}

// DaemonValues say who owns Open vSwitch's sockets.
type DaemonValues struct {
	RunAsUser        *int64            `json:"runAsUser,omitempty"`
	RootNodeSelector map[string]string `json:"rootNodeSelector,omitempty"`
}

// Values looks up the chart's values. lacking has an instruction for each one that was not found.
func (f *Finder) Values(ctx context.Context) (v *Values, lacking []string, err error) {
	v = &Values{KubeOVNNamespace: f.KubeOVNNamespace}
	v.APIServer, err = f.apiServer(ctx)
	if err != nil {
		return nil, nil, err
	}
	if v.APIServer.Host == "" {
		lacking = append(lacking, "set apiServer.host: no kubeconfig of kube-proxy or kubeadm, and no EndpointSlice default/kubernetes, names the API server")
	}
	v.Daemon, err = f.socketOwners(ctx)
	if err != nil {
		return nil, nil, err
	}
	k, env, err := f.kubeOVNWithEnv(ctx)
	if apierrors.IsNotFound(err) {
		const what = "set ovn.dbIPs and Kube-OVN's flags, or --kube-ovn-namespace: namespace %s has no Deployment kube-ovn-controller"
		return v, append(lacking, fmt.Sprintf(what, f.KubeOVNNamespace)), nil
	}
	if err != nil {
		return nil, nil, err
	}
	v.takeFlags(k)
	v.OVN, err = f.databases(ctx, env)
	if v.OVN.NorthboundAddress == "" && len(v.OVN.DBIPs) == 0 {
		lacking = append(lacking, "set ovn.dbIPs: kube-ovn-controller has neither OVN_NB_ADDR nor OVN_DB_IPS, and there is no Service ovn-nb")
	}
	return v, lacking, err
}

func (v *Values) takeFlags(k *doctor.KubeOVN) {
	v.ClusterRouter = k.Flag("cluster-router", "")
	v.NodeSwitch = k.Flag("node-switch", "")
	v.ServiceClusterIPRange = k.Flag("service-cluster-ip-range", "")
	v.NonPrimaryCNIMode = k.Flag("non-primary-cni-mode", "") == "true"
}

// apiServer prefers the address in the nodes' kubeconfig, which stays valid when one API server is replaced.
func (f *Finder) apiServer(ctx context.Context) (APIServerValues, error) {
	for _, place := range []struct{ namespace, name, key string }{
		{metav1.NamespaceSystem, "kube-proxy", "kubeconfig.conf"},
		{metav1.NamespacePublic, "cluster-info", "kubeconfig"},
	} {
		found, err := f.Kube.CoreV1().ConfigMaps(place.namespace).Get(ctx, place.name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return APIServerValues{}, err
		}
		if server := serverOf(found.Data[place.key]); server.Host != "" {
			return server, nil
		}
	}
	slice, err := f.Kube.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return APIServerValues{}, err
	}
	if err != nil || len(slice.Endpoints) == 0 || len(slice.Ports) == 0 || slice.Ports[0].Port == nil {
		return APIServerValues{}, nil
	}
	if len(slice.Endpoints) > 1 {
		f.Notef("apiServer.host is one of %d API servers; set it to an address that outlives that one", len(slice.Endpoints))
	}
	return APIServerValues{slice.Endpoints[0].Addresses[0], int(*slice.Ports[0].Port)}, nil
}

// serverOf returns the server of a kubeconfig that has exactly one, or zero.
func serverOf(kubeconfig string) APIServerValues {
	config, err := clientcmd.Load([]byte(kubeconfig))
	if err != nil || len(config.Clusters) != 1 {
		return APIServerValues{}
	}
	for _, cluster := range config.Clusters {
		if server, err := url.Parse(cluster.Server); err == nil {
			return APIServerValues{server.Hostname(), number(server.Port(), 443)}
		}
	}
	return APIServerValues{}
}

func number(text string, fallback int) int {
	if n, err := strconv.Atoi(text); err == nil {
		return n
	}
	return fallback
}

// databases takes the addresses in the order in which kube-ovn-controller's start script does.
func (f *Finder) databases(ctx context.Context, env map[string]string) (OVNValues, error) {
	v := OVNValues{TLS: cmp.Or(env["ENABLE_SSL"], "false") != "false"}
	if env["OVN_NB_ADDR"] != "" {
		v.NorthboundAddress, v.SouthboundAddress = env["OVN_NB_ADDR"], env["OVN_SB_ADDR"]
		return v, nil
	}
	v.DBIPs = strings.Fields(strings.ReplaceAll(env["OVN_DB_IPS"], ",", " "))
	if len(v.DBIPs) > 0 {
		v.NorthboundPort, v.SouthboundPort = number(env["KUBE_OVN_NB_PORT"], 0), number(env["KUBE_OVN_SB_PORT"], 0)
		return v, nil
	}
	var err error
	v.NorthboundAddress, err = f.serviceAddress(ctx, Northbound(), v.TLS)
	if err != nil {
		return v, err
	}
	v.SouthboundAddress, err = f.serviceAddress(ctx, Southbound(), v.TLS)
	return v, err
}

// serviceAddress returns the address of a database's Service, or "". For the host network, kube-proxy serves it.
func (f *Finder) serviceAddress(ctx context.Context, db Database, tls bool) (string, error) {
	service, err := f.Kube.CoreV1().Services(f.KubeOVNNamespace).Get(ctx, "ovn-"+db.short, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", nil
	}
	if err != nil || len(service.Spec.Ports) == 0 {
		return "", err
	}
	scheme := "tcp"
	if tls {
		scheme = "ssl"
	}
	return fmt.Sprintf("%s:[%s]:%d", scheme, service.Spec.ClusterIP, service.Spec.Ports[0].Port), nil
}

// socketOwners reads the user from Kube-OVN's ovs-ovn DaemonSet. On the nodes of ovs-ovn-dpdk, the user is root.
func (f *Finder) socketOwners(ctx context.Context) (DaemonValues, error) {
	list, err := f.Kube.AppsV1().DaemonSets(f.KubeOVNNamespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return DaemonValues{}, err
	}
	var v DaemonValues
	for i := range list.Items {
		pod := &list.Items[i].Spec.Template.Spec
		switch security := mainContainer(pod, "openvswitch").SecurityContext; {
		case list.Items[i].Name == "ovs-ovn" && security != nil:
			v.RunAsUser = security.RunAsUser
		case list.Items[i].Name == "ovs-ovn-dpdk":
			v.RootNodeSelector = pod.NodeSelector
		}
	}
	return v, nil
}
