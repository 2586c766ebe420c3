package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// completable is a kind of object, and what is typed before its name.
type completable struct {
	prefix     string
	resource   schema.GroupVersionResource
	namespaced bool
}

func core(plural string) schema.GroupVersionResource {
	return corev1.SchemeGroupVersion.WithResource(plural)
}

func (a *app) completeOwners(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	var kinds []completable
	for ownerKind, info := range lb.OwnerKinds() {
		kind, _ := cluster.KindOf(ownerKind)
		resource := kube.ResourceOf(kind)
		kinds = append(kinds, completable{info.Aliases[0] + "/", resource.Group.WithResource(resource.Plural), info.Namespaced})
	}
	return a.complete(cmd, typed, kinds...)
}

func (a *app) completeClients(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return a.complete(cmd, typed, completable{"node/", core("nodes"), false}, completable{"host/", core("nodes"), false}, completable{"pod/", core("pods"), true})
}

func (a *app) completeNamespaces(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return a.complete(cmd, typed, completable{"", core("namespaces"), false})
}

// complete offers what it can read, and stays silent about the rest: a shell has no place for errors.
func (a *app) complete(cmd *cobra.Command, typed string, kinds ...completable) (words []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
	defer cancel()
	api, err := a.kube.ToRESTConfig()
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	client, err := metadata.NewForConfig(api)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	for _, kind := range kinds {
		if !strings.HasPrefix(typed, kind.prefix) && !strings.HasPrefix(kind.prefix, typed) {
			continue
		}
		namespace := ""
		if kind.namespaced {
			namespace, _ = a.namespace()
		}
		list, err := client.Resource(kind.resource).Namespace(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			continue
		}
		for i := range list.Items {
			if word := kind.prefix + list.Items[i].Name; strings.HasPrefix(word, typed) {
				words = append(words, word)
			}
		}
	}
	return words, cobra.ShellCompDirectiveNoFileComp
}
