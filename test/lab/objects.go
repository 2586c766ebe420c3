package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
)

// A test's fields and the lab's have different managers, so neither's apply removes the other's.
const (
	userManager = "user"
	labManager  = "lab"
)

// fields is a JSON object.
type fields map[string]any

func (f fields) unstructured() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: f}
}

// Apply creates or updates the objects of a YAML stream, as `kubectl apply --server-side` does:
// a field that an earlier Apply set and this one leaves out is removed.
func (l *Lab) Apply(manifest string) error {
	objects, err := decode(manifest)
	if err != nil {
		return err
	}
	return l.each(objects, func(ctx context.Context, client dynamic.ResourceInterface, object *unstructured.Unstructured) error {
		_, err := client.Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: userManager, Force: true})
		return err
	})
}

// ApplyFile is Apply for a file.
func (l *Lab) ApplyFile(path string) error {
	manifest, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return l.Apply(string(manifest))
}

// Delete deletes those objects of a YAML stream that exist, last first.
func (l *Lab) Delete(manifest string) error {
	objects, err := decode(manifest)
	if err != nil {
		return err
	}
	slices.Reverse(objects)
	return l.each(objects, func(ctx context.Context, client dynamic.ResourceInterface, object *unstructured.Unstructured) error {
		return ignoreNotFound(client.Delete(ctx, object.GetName(), metav1.DeleteOptions{}))
	})
}

// AddNamespace makes a namespace, unless it exists. Nothing in the lab finishes deleting one.
func (l *Lab) AddNamespace(name string) error {
	return l.Apply(fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %q}}", name))
}

func decode(manifest string) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest))
	for {
		var object map[string]any
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, fmt.Errorf("reading document %d: %w", len(objects)+1, err)
		}
		if len(object) > 0 {
			objects = append(objects, fields(object).unstructured())
		}
	}
}

type objectAction func(context.Context, dynamic.ResourceInterface, *unstructured.Unstructured) error

func (l *Lab) each(objects []*unstructured.Unstructured, action objectAction) error {
	for _, object := range objects {
		mapping, err := l.mapping(object.GroupVersionKind())
		if err != nil {
			return err
		}
		namespace := object.GetNamespace()
		if mapping.Scope.Name() == meta.RESTScopeNameRoot {
			namespace = ""
		} else if namespace == "" {
			namespace = metav1.NamespaceDefault
		}
		ctx, cancel := l.bounded()
		err = action(ctx, l.Dynamic.Resource(mapping.Resource).Namespace(namespace), object)
		cancel()
		if err != nil {
			return fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

// mapping allows for a kind that has only just been defined.
func (l *Lab) mapping(kind schema.GroupVersionKind) (mapping *meta.RESTMapping, err error) {
	err = Poll(20*time.Second, func() (err error) {
		if mapping, err = l.mapper.RESTMapping(kind.GroupKind(), kind.Version); err != nil {
			l.mapper.Reset()
		}
		return err
	})
	return mapping, err
}

// publish writes an object as Kube-OVN or MetalLB would. It does nothing where the kind is not defined.
func (l *Lab) publish(kind string, metadata, spec, status fields) error {
	if !l.hasCRD(kind) {
		return nil
	}
	c, _ := findCRD(kind)
	ctx, cancel := l.bounded()
	defer cancel()
	object := fields{"apiVersion": c.resource.GroupVersion().String(), "kind": kind, "metadata": map[string]any(metadata), "spec": spec}.unstructured()
	client := l.Dynamic.Resource(c.resource).Namespace(object.GetNamespace())
	options := metav1.ApplyOptions{FieldManager: labManager, Force: true}
	_, err := client.Apply(ctx, object.GetName(), object, options)
	if err == nil && status != nil {
		object.Object["status"] = status
		_, err = client.ApplyStatus(ctx, object.GetName(), object, options)
	}
	if err != nil {
		return fmt.Errorf("writing %s %s: %w", kind, object.GetName(), err)
	}
	return nil
}

func (l *Lab) withdraw(resource schema.GroupVersionResource, namespace, name string) error {
	ctx, cancel := l.bounded()
	defer cancel()
	return ignoreNotFound(l.Dynamic.Resource(resource).Namespace(namespace).Delete(ctx, name, metav1.DeleteOptions{}))
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Events returns ovnlb's Events about an object. Those of a cluster-scoped one are in the namespace "default".
// Kubernetes' own are left out: a busy API server reports ClusterIPNotAllocated about a sound new Service.
func (l *Lab) Events(kind, namespace, name string) ([]corev1.Event, error) {
	ctx, cancel := l.bounded()
	defer cancel()
	list, err := l.Kube.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{
		FieldSelector: fmt.Sprintf("source=ovnlb-controller,involvedObject.kind=%s,involvedObject.name=%s", kind, name),
	})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// ClusterIPs returns a Service's cluster IPs.
func (l *Lab) ClusterIPs(namespace, name string) (Addrs, error) {
	service, err := l.service(namespace, name)
	if err != nil {
		return nil, err
	}
	var addrs Addrs
	for _, text := range service.Spec.ClusterIPs {
		addr, err := netip.ParseAddr(text)
		if err != nil {
			return nil, fmt.Errorf("cluster IP of %s/%s: %w", namespace, name, err)
		}
		addrs = append(addrs, addr)
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return addrs, nil
}

func (l *Lab) service(namespace, name string) (*corev1.Service, error) {
	ctx, cancel := l.bounded()
	defer cancel()
	return l.Kube.CoreV1().Services(namespace).Get(ctx, name, metav1.GetOptions{})
}
