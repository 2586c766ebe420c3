package lab

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

//go:embed container.sh
var containerScript string

// Image is a container image that has been unpacked.
type Image struct {
	Root string
	// Path is its PATH=..., and User its "uid:gid".
	Path, User string
}

// sandbox is a container that has yet to start.
type sandbox struct {
	lab       *Lab
	image     Image
	node      *Node
	namespace string
	pod       *corev1.PodSpec
	spec      *corev1.Container
	ns        *namespace
	ip        string
	// dir holds run/, which becomes the container's /run.
	dir string
}

// RunContainer plays the kubelet for a host-network pod with one container. The program gets the pod's command,
// environment, ServiceAccount, volumes and user, the image's files as its read-only root, and no
// capability but one that it adds; there is no seccomp filter. It returns once any postStart hook has run.
//
// A pod that mounts no hostPath and adds no capability runs beside the control plane, on a loopback address
// that stands for the node's, because nothing else reaches the lab's databases.
func (n *Node) RunContainer(image Image, namespace string, pod *corev1.PodSpec) (*Program, error) {
	l := n.lab
	if len(pod.Containers) != 1 || len(pod.InitContainers) != 0 || !pod.HostNetwork {
		return nil, errors.New("the lab runs only pods of one container on the host network")
	}
	name := fmt.Sprintf("%s-%s-%d", n.Name, pod.Containers[0].Name, l.nextID())
	s := &sandbox{
		lab: l, image: image, node: n, namespace: namespace, pod: pod, spec: &pod.Containers[0],
		ip: fmt.Sprintf("127.0.1.%d", n.number), dir: filepath.Join(l.Dir, "pods", name),
	}
	if slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil }) || s.capability() != "" {
		s.ns, s.ip = n.ns, n.IPs.V4().String()
	}
	variables, err := s.variables()
	if err != nil {
		return nil, fmt.Errorf("the environment of %s: %w", name, err)
	}
	enter, err := s.prepare()
	if err != nil {
		return nil, fmt.Errorf("preparing %s: %w", name, err)
	}
	var env, references []string
	for key, value := range variables {
		env, references = append(env, key+"="+value), append(references, "$("+key+")", value)
	}
	// The lab's own variables would point into a /run that the container does not see.
	env = append(env, "PATH="+os.Getenv("PATH")+":/usr/sbin", "GORACE="+os.Getenv("GORACE"))
	argv := slices.Clone(enter)
	for _, arg := range slices.Concat(s.spec.Command, s.spec.Args) {
		argv = append(argv, strings.NewReplacer(references...).Replace(arg))
	}
	c := &Program{}
	if len(s.spec.Ports) > 0 {
		c.ListenAddress = net.JoinHostPort(s.ip, strconv.Itoa(int(s.spec.Ports[0].ContainerPort)))
	}
	c.Process = l.newProcess(name, s.ns, nil, argv...)
	c.env = env
	if err := c.Start(); err != nil || s.spec.Lifecycle == nil || s.spec.Lifecycle.PostStart == nil {
		return c, err
	}
	hook := l.newProcess(name+"-post-start", s.ns, nil, slices.Concat(enter, s.spec.Lifecycle.PostStart.Exec.Command)...)
	hook.env = env
	if err := hook.Start(); err != nil {
		return c, err
	}
	if code, err := hook.Wait(patience); err != nil || code != 0 {
		return c, errors.Join(fmt.Errorf("the postStart hook of %s ended with %d: %s", name, code, hook.Tail(20)), err)
	}
	return c, nil
}

func (s *sandbox) variables() (map[string]string, error) {
	// As from a kubelet, the API server is a Service VIP unless the pod says otherwise. No node here reaches it.
	ips, err := s.lab.ClusterIPs(metav1.NamespaceDefault, "kubernetes")
	if err != nil {
		return nil, err
	}
	variables := map[string]string{"KUBERNETES_SERVICE_HOST": ips[0].String(), "KUBERNETES_SERVICE_PORT": "443"}
	ctx, cancel := s.lab.bounded()
	defer cancel()
	configMaps := s.lab.Kube.CoreV1().ConfigMaps(s.namespace)
	for _, from := range s.spec.EnvFrom {
		configMap, err := configMaps.Get(ctx, from.ConfigMapRef.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		for key, value := range configMap.Data {
			variables[from.Prefix+key] = value
		}
	}
	podFields := map[string]string{"status.podIP": s.ip, "spec.nodeName": s.node.Name, "metadata.namespace": s.namespace}
	for _, v := range s.spec.Env {
		value, found := v.Value, v.ValueFrom == nil
		switch from := v.ValueFrom; {
		case from == nil:
		case from.FieldRef != nil:
			value, found = podFields[from.FieldRef.FieldPath]
		case from.ConfigMapKeyRef != nil:
			configMap, err := configMaps.Get(ctx, from.ConfigMapKeyRef.Name, metav1.GetOptions{})
			if err != nil {
				return nil, err
			}
			value, found = configMap.Data[from.ConfigMapKeyRef.Key]
		}
		if !found {
			return nil, fmt.Errorf("%s has no value", v.Name)
		}
		variables[v.Name] = value
	}
	return variables, nil
}

// prepare lays out the container's files, and returns the command that enters it.
func (s *sandbox) prepare() ([]string, error) {
	user := s.image.User
	if security := s.spec.SecurityContext; security != nil && security.RunAsUser != nil && security.RunAsGroup != nil {
		user = fmt.Sprintf("%d:%d", *security.RunAsUser, *security.RunAsGroup)
	}
	_, groups, _ := strings.Cut(user, ":")
	if security := s.pod.SecurityContext; security != nil {
		for _, group := range security.SupplementalGroups {
			groups += fmt.Sprint(",", group)
		}
	}
	err := s.writeToken()
	if err != nil {
		return nil, err
	}
	var ovsDir string
	for _, mount := range s.spec.VolumeMounts {
		volume := s.pod.Volumes[slices.IndexFunc(s.pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		switch {
		case !strings.HasPrefix(mount.MountPath, "/var/run/"):
			err = errors.New("the lab mounts volumes only under /var/run")
		case volume.Secret != nil:
			err = s.writeSecret(volume.Secret, mount.MountPath)
		case volume.HostPath != nil && volume.HostPath.Path == "/run/openvswitch":
			// The chart has chosen the user that Kube-OVN runs Open vSwitch as.
			ovsDir = s.path(mount.MountPath)
			err = errors.Join(os.MkdirAll(ovsDir, 0o755), errOnly(s.node.run("/bin/chown", "-R", user, s.node.RunDir)))
		default:
			err = errors.New("the lab has no such volume")
		}
		if err != nil {
			return nil, fmt.Errorf("volume %s: %w", mount.Name, err)
		}
	}
	return []string{
		"/usr/bin/unshare", "--mount", "/bin/sh", "-euc", containerScript, "container",
		s.dir, s.node.RunDir, cmp.Or(ovsDir, "-"), s.image.Root, s.image.Path, user, groups, cmp.Or(s.capability(), "-"),
	}, nil
}

// capability returns the one that the container adds, as setpriv spells it, or "".
func (s *sandbox) capability() string {
	if security := s.spec.SecurityContext; security != nil && security.Capabilities != nil && len(security.Capabilities.Add) > 0 {
		return strings.ToLower(string(security.Capabilities.Add[0]))
	}
	return ""
}

// path returns where a file under the container's /var/run is kept.
func (s *sandbox) path(inside string) string {
	return filepath.Join(s.dir, strings.TrimPrefix(inside, "/var"))
}

func (s *sandbox) write(dir string, files map[string][]byte) error {
	errs := []error{os.MkdirAll(s.path(dir), 0o755)}
	for name, data := range files {
		errs = append(errs, os.WriteFile(filepath.Join(s.path(dir), name), data, 0o644))
	}
	return errors.Join(errs...)
}

func (s *sandbox) writeToken() error {
	token, err := s.lab.token(s.namespace, s.pod.ServiceAccountName, s.node)
	if err != nil {
		return err
	}
	return s.write("/var/run/secrets/kubernetes.io/serviceaccount", map[string][]byte{
		"token": []byte(token), "ca.crt": s.lab.Config.CAData, "namespace": []byte(s.namespace),
	})
}

func (s *sandbox) writeSecret(source *corev1.SecretVolumeSource, dir string) error {
	ctx, cancel := s.lab.bounded()
	defer cancel()
	secret, err := s.lab.Kube.CoreV1().Secrets(s.namespace).Get(ctx, source.SecretName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) && source.Optional != nil && *source.Optional {
		return s.write(dir, nil)
	}
	if err != nil {
		return err
	}
	return s.write(dir, secret.Data)
}
