// Package live is how kubectl ovnlb reaches a running installation of ovnlb and Kube-OVN. It reads their
// settings and state, connects to the databases, runs commands on nodes, and makes a migration's writes.
package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/ovnlb/ovnlb/pkg/program/config"
)

const (
	controllerLabels = "app.kubernetes.io/name=ovnlb,app.kubernetes.io/component=controller"
	daemonLabels     = "app.kubernetes.io/name=ovnlb,app.kubernetes.io/component=daemon"
)

// Finder looks in two namespaces and no others: anyone can put our labels on an object in their own.
type Finder struct {
	Config  *rest.Config
	Kube    kubernetes.Interface
	Dynamic dynamic.Interface

	Namespace, KubeOVNNamespace string
	// Notef reports something that could not be read, and what is assumed instead.
	Notef func(format string, args ...any)
}

// Controller is the installed controller, or the one that the defaults would give.
type Controller struct {
	Settings *config.Controller
	// Deployment is nil if none was found.
	Deployment *appsv1.Deployment
	// Forbidden is set if the Deployments may not be listed. A controller with any settings may then be running.
	Forbidden error
}

// Controller reads the settings from the Deployment. overrides are flags that come after its own.
func (f *Finder) Controller(ctx context.Context, overrides []string) (*Controller, error) {
	list, err := f.Kube.AppsV1().Deployments(f.Namespace).List(ctx, metav1.ListOptions{LabelSelector: controllerLabels})
	found, pod := &Controller{}, &corev1.PodSpec{Containers: []corev1.Container{{}}}
	switch {
	case apierrors.IsForbidden(err):
		found.Forbidden = err
		f.Notef("assuming the controller's default settings, and the flags given here: %v", err)
	case err != nil:
		return nil, fmt.Errorf("find the controller: %w", err)
	case len(list.Items) == 0:
		overrides = slices.Concat(f.inheritedFlags(ctx), overrides)
		f.Notef("no controller is installed in namespace %s; assuming its default settings, Kube-OVN's flags, and the flags given here", f.Namespace)
	case len(list.Items) > 1:
		return nil, fmt.Errorf("namespace %s has %d Deployments labelled %s; there must be one", f.Namespace, len(list.Items), controllerLabels)
	default:
		found.Deployment = &list.Items[0]
		pod = &found.Deployment.Spec.Template.Spec
	}
	container := mainContainer(pod, "controller")
	env, err := f.environment(ctx, container)
	if err != nil {
		return nil, fmt.Errorf("read the controller's environment: %w", err)
	}
	if found.Deployment == nil {
		env["POD_NAMESPACE"] = f.Namespace
	}
	found.Settings = config.DefaultController(func(name string) string { return env[name] })
	unknown, err := found.Settings.Inspect(append(arguments(container, env), overrides...), func(file string) ([]byte, error) {
		return f.mountedFile(ctx, pod, container, file)
	})
	for _, mistake := range unknown {
		f.Notef("ignoring a setting of the controller: %v", mistake)
	}
	return found, err
}

// Image returns the controller's image, or "" if none is installed.
func (c *Controller) Image() string {
	if c.Deployment == nil {
		return ""
	}
	return mainContainer(&c.Deployment.Spec.Template.Spec, "controller").Image
}

// mainContainer returns the container whose name ends in suffix, or else the first. The pod may have sidecars.
func mainContainer(pod *corev1.PodSpec, suffix string) *corev1.Container {
	at := slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return strings.HasSuffix(c.Name, suffix) })
	return &pod.Containers[max(at, 0)]
}

// environment leaves out variables that come from Secrets or differ between pods. The tool needs none of those.
func (f *Finder) environment(ctx context.Context, c *corev1.Container) (map[string]string, error) {
	env := map[string]string{}
	for _, from := range c.EnvFrom {
		if ref := from.ConfigMapRef; ref != nil {
			data, err := f.configMap(ctx, ref.Name, ref.Optional)
			if err != nil {
				return nil, err
			}
			for key, value := range data {
				env[from.Prefix+key] = value
			}
		}
	}
	for _, v := range c.Env {
		switch from := v.ValueFrom; {
		case from == nil:
			env[v.Name] = expand(v.Value, env)
		case from.FieldRef != nil && from.FieldRef.FieldPath == "metadata.namespace":
			env[v.Name] = f.Namespace
		case from.ConfigMapKeyRef != nil:
			data, err := f.configMap(ctx, from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Optional)
			if err != nil {
				return nil, err
			}
			env[v.Name] = data[from.ConfigMapKeyRef.Key]
		}
	}
	return env, nil
}

func (f *Finder) configMap(ctx context.Context, name string, optional *bool) (map[string]string, error) {
	found, err := f.Kube.CoreV1().ConfigMaps(f.Namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) && optional != nil && *optional {
		return map[string]string{}, nil
	}
	if err != nil {
		return nil, err
	}
	return found.Data, nil
}

var reference = regexp.MustCompile(`\$\$|\$\([^)]+\)`)

// expand replaces $(NAME) as the kubelet does.
func expand(text string, env map[string]string) string {
	return reference.ReplaceAllStringFunc(text, func(ref string) string {
		if ref == "$$" {
			return "$"
		}
		if value, set := env[ref[2:len(ref)-1]]; set {
			return value
		}
		return ref
	})
}

// arguments returns a container's command line from the first flag on.
func arguments(c *corev1.Container, env map[string]string) []string {
	var args []string
	for _, arg := range slices.Concat(c.Command, c.Args) {
		if len(args) > 0 || strings.HasPrefix(arg, "-") {
			args = append(args, expand(arg, env))
		}
	}
	return args
}

// volumeAt returns the volume that holds a file, and the file's path in it.
func volumeAt(pod *corev1.PodSpec, c *corev1.Container, file string) (volume corev1.Volume, inside string) {
	longest := -1
	for _, mount := range c.VolumeMounts {
		dir := path.Clean(mount.MountPath)
		rest, under := strings.CutPrefix(path.Clean(file)+"/", dir+"/")
		at := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })
		if under && at >= 0 && len(dir) > longest {
			volume, inside, longest = pod.Volumes[at], path.Join(mount.SubPath, rest), len(dir)
		}
	}
	return volume, inside
}

func (f *Finder) mountedFile(ctx context.Context, pod *corev1.PodSpec, c *corev1.Container, file string) ([]byte, error) {
	volume, inside := volumeAt(pod, c, file)
	if volume.ConfigMap == nil {
		return nil, errors.New("the controller's pod does not get this file from a ConfigMap, so it cannot be read from here")
	}
	data, err := f.configMap(ctx, volume.ConfigMap.Name, nil)
	if err != nil {
		return nil, err
	}
	keys := map[string]string{}
	for _, item := range volume.ConfigMap.Items {
		keys[item.Path] = item.Key
	}
	text, has := data[cmp.Or(keys[inside], inside)]
	if !has {
		return nil, fmt.Errorf("the ConfigMap %s has no %s, only %v", volume.ConfigMap.Name, inside, slices.Sorted(maps.Keys(data)))
	}
	return []byte(text), nil
}
