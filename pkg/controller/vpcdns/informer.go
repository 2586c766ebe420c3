package vpcdns

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
)

// informer caches complete objects of a small resource, and writes them. T is their API type.
type informer[T any] struct {
	kind   string
	client dynamic.ResourceInterface
	store  cache.Store
	runner cache.Controller
}

// newInformer watches the objects that a field selector matches, once its runner is started.
func newInformer[T any](kind string, client dynamic.ResourceInterface, fields string, changed func()) *informer[T] {
	i := &informer[T]{kind: kind, client: client}
	i.store, i.runner = cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &unstructured.Unstructured{},
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				options.FieldSelector = fields
				return client.List(ctx, options)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				options.FieldSelector = fields
				return client.Watch(ctx, options)
			},
		},
		Transform: toTyped[T],
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(any) { changed() }, UpdateFunc: func(_, _ any) { changed() }, DeleteFunc: func(any) { changed() },
		},
	})
	return i
}

func toTyped[T any](in any) (any, error) {
	raw, isRaw := in.(*unstructured.Unstructured)
	if !isRaw {
		return in, nil
	}
	typed := new(T)
	return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, typed)
}

// byName returns the objects, which the caller must not change.
func (i *informer[T]) byName() map[string]*T {
	objects := map[string]*T{}
	for _, o := range i.store.List() {
		objects[o.(metav1.Object).GetName()] = o.(*T)
	}
	return objects
}

// write creates an object that has no UID, and updates any other. It does nothing for nil.
func (i *informer[T]) write(ctx context.Context, want *T, cause string) error {
	if want == nil {
		return nil
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(want)
	if err != nil {
		return err
	}
	raw := &unstructured.Unstructured{Object: fields}
	if raw.GetUID() == "" {
		_, err = i.client.Create(ctx, raw, metav1.CreateOptions{})
		return kube.LogWrite(err, "create", i.kind, klog.KObj(raw), cause)
	}
	_, err = i.client.Update(ctx, raw, metav1.UpdateOptions{})
	return kube.LogWrite(err, "update", i.kind, klog.KObj(raw), cause)
}

func (i *informer[T]) delete(ctx context.Context, o metav1.Object, cause string) error {
	err := i.client.Delete(ctx, o.GetName(), *metav1.NewPreconditionDeleteOptions(string(o.GetUID())))
	return kube.LogWrite(err, "delete", i.kind, klog.KObj(o), cause)
}
