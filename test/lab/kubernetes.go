package lab

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const etcdAddr = "127.0.0.1:2379"

func (l *Lab) pki(name string) string { return filepath.Join(l.Dir, "pki", name) }

func (l *Lab) startKubernetes() error {
	if err := inOrder(l.writeCredentials, l.makeClients); err != nil {
		return err
	}

	l.Etcd = l.newProcess("etcd", nil, nil, l.Program("etcd"),
		"--data-dir="+filepath.Join(l.Dir, "etcd"),
		"--listen-client-urls=http://"+etcdAddr, "--advertise-client-urls=http://"+etcdAddr,
		"--listen-peer-urls=http://127.0.0.1:2380",
		"--heartbeat-interval=20", "--election-timeout=100",
		"--unsafe-no-fsync", "--quota-backend-bytes=8589934592", "--log-level=warn")
	l.Etcd.ready = func() error { return reachable("tcp", etcdAddr) }

	l.APIServer = l.newProcess("kube-apiserver", nil, nil, l.Program("kube-apiserver"),
		"--etcd-servers=http://"+etcdAddr,
		"--bind-address="+apiServerAddr.String(), "--advertise-address="+apiServerAddr.String(),
		// A played kubelet is not at its node's own address.
		"--kubelet-preferred-address-types=InternalDNS",
		"--tls-cert-file="+l.pki("cert"), "--tls-private-key-file="+l.pki("key"),
		"--token-auth-file="+l.pki("tokens.csv"), "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+l.pki("key"), "--service-account-signing-key-file="+l.pki("key"),
		"--service-cluster-ip-range="+l.options.ServiceCIDR,
		// There is no kubelet to mount tokens, and no node controller to lift taints.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
		// Otherwise each restart of the server would change the "kubernetes" Service's endpoints.
		"--endpoint-reconciler-type=none",
		"--allow-privileged", "--enable-priority-and-fairness=false",
		"--shutdown-watch-termination-grace-period=1s")
	l.APIServer.ready = func() error {
		ctx, cancel := context.WithTimeout(l.ctx, 5*time.Second)
		defer cancel()
		return l.Kube.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	}

	controllers := "endpointslice,endpointslicemirroring,endpoint,garbagecollector,serviceaccount"
	if l.options.Workloads {
		controllers += ",deployment,replicaset,replicationcontroller,daemonset,statefulset,namespace,service-cidr-controller"
	}
	l.ControllerManager = l.newProcess("kube-controller-manager", nil, nil, l.Program("kube-controller-manager"),
		"--kubeconfig="+l.Kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--controllers="+controllers,
		"--kube-api-qps=5000", "--kube-api-burst=5000")

	// The garbage collector looks for new kinds only every 30 s, so the CRDs come before it.
	return inOrder(l.Etcd.Start, l.APIServer.Start, l.installChosenCRDs, l.ControllerManager.Start, l.startScheduler)
}

// EndAPIOutage starts the API server again. It also restarts kube-controller-manager, whose informers would
// otherwise back off for up to a minute, and write no EndpointSlice meanwhile.
func (l *Lab) EndAPIOutage() error { return inOrder(l.APIServer.Start, l.ControllerManager.Restart) }

func (l *Lab) startScheduler() error {
	if !l.options.Workloads {
		return nil
	}
	cache, err := cacheDir()
	if err == nil {
		err = l.link([]string{"kube-scheduler"}, kubernetesDirs(cache))
	}
	if err == nil {
		_, err = l.Spawn("kube-scheduler", nil, l.Program("kube-scheduler"), "--kubeconfig="+l.Kubeconfig, "--leader-elect=false", "--secure-port=0")
	}
	return err
}

func (l *Lab) writeCredentials() error {
	authority, err := NewAuthority("kubernetes")
	if err != nil {
		return err
	}
	if err := authority.issue(l.pki(""), "kube-apiserver", []net.IP{apiServerAddr.AsSlice()}); err != nil {
		return err
	}
	token := rand.Text()
	if err := os.WriteFile(l.pki("tokens.csv"), []byte(token+",admin,admin,system:masters\n"), 0o600); err != nil {
		return err
	}
	return l.writeKubeconfig(l.Kubeconfig, token)
}

func (l *Lab) writeKubeconfig(path, token string) error {
	// client-go caches an authority by its path, which the next lab of this process would share.
	authority, err := os.ReadFile(l.pki("cacert"))
	if err != nil {
		return err
	}
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			"lab": {Server: fmt.Sprintf("https://%s:6443", apiServerAddr), CertificateAuthorityData: authority},
		},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"lab": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: "lab"}},
		CurrentContext: "lab",
	}, path)
}

func (l *Lab) makeClients() (err error) {
	if l.Config, err = clientcmd.BuildConfigFromFlags("", l.Kubeconfig); err != nil {
		return err
	}
	l.Config.QPS = -1
	l.Config.WarningHandler = rest.NoWarnings{}
	if l.Kube, err = kubernetes.NewForConfig(l.Config); err != nil {
		return err
	}
	l.mapper = restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(l.Kube.Discovery()))
	l.Dynamic, err = dynamic.NewForConfig(l.Config)
	return err
}

// ServiceAccountKubeconfig applies yamls/ovnlb.yaml, the first time, and returns
// the path of a kubeconfig for one of the ServiceAccounts in kube-system.
func (l *Lab) ServiceAccountKubeconfig(name string) (string, error) { return l.kubeconfigOn(nil, name) }

// DaemonKubeconfig is ServiceAccountKubeconfig for the node's daemon.
func (n *Node) DaemonKubeconfig() (string, error) { return n.lab.kubeconfigOn(n, "ovnlb-daemon") }

func (l *Lab) kubeconfigOn(node *Node, account string) (string, error) {
	path := filepath.Join(l.Dir, account+".kubeconfig")
	if node != nil {
		path += "." + node.Name
	}
	// Reusing the file lets a program be started while the API server is away.
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := l.manifests(); err != nil {
		return "", err
	}
	token, err := l.token(metav1.NamespaceSystem, account, node)
	if err != nil {
		return "", fmt.Errorf("getting a token for %s: %w", account, err)
	}
	return path, l.writeKubeconfig(path, token)
}

// token returns one of a ServiceAccount. With a node, it is bound to a Pod there, as a kubelet's is, and so names the node.
func (l *Lab) token(namespace, account string, node *Node) (string, error) {
	ctx, cancel := l.bounded()
	defer cancel()
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(7 * 24 * 3600))}}
	if node != nil {
		pod, err := l.Kube.CoreV1().Pods(namespace).Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "token-"},
			Spec: corev1.PodSpec{
				NodeName: node.Name, ServiceAccountName: account, HostNetwork: true, Containers: []corev1.Container{{Name: "none", Image: "none"}},
			},
		}, metav1.CreateOptions{})
		if err != nil {
			return "", err
		}
		request.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}
	}
	reply, err := l.Kube.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, account, request, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return reply.Status.Token, nil
}

// Kubectl runs kubectl as the administrator.
func (l *Lab) Kubectl(args ...string) (string, error) { return l.Run("kubectl", args...) }

func (l *Lab) bounded() (context.Context, context.CancelFunc) {
	return context.WithTimeout(l.ctx, patience)
}

// reachable dials from beside the control plane.
func reachable(network, address string) error { return controlPlane().reach(Socket{network, address}) }
