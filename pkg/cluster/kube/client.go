// Package kube reads the Kubernetes API into a cluster.State. It converts each object as it arrives and keeps no copy,
// and it uses plain REST clients, since a full clientset would cost the daemon a fifth of its memory.
package kube

import (
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
)

// LoadConfig reads a kubeconfig, or the pod's own credentials if path is empty.
func LoadConfig(path, userAgent string) (*rest.Config, error) {
	var config *rest.Config
	var err error
	if path == "" {
		if config, err = rest.InClusterConfig(); err != nil {
			return nil, fmt.Errorf("--kubeconfig is needed outside a pod: %w", err)
		}
	} else if config, err = clientcmd.BuildConfigFromFlags("", path); err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	config.UserAgent = userAgent
	config.QPS, config.Burst = 200, 400
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	// Compressing a list takes the API server longer than sending it over a cluster's network.
	config.DisableCompression = true
	// Our requests cause only one warning, that Endpoints are deprecated, and it would be logged each time.
	config.WarningHandler = rest.NoWarnings{}
	config.Wrap(limitReceiveBuffers)
	return config, nil
}

// limitReceiveBuffers bounds how far the API server may get ahead of the decoding of a list. By default that is
// 4 MiB for each, which would set the program's peak memory. Clients share a transport, so it is changed only once.
func limitReceiveBuffers(outer http.RoundTripper) http.RoundTripper {
	switch inner := outer.(type) {
	case utilnet.RoundTripperWrapper:
		limitReceiveBuffers(inner.WrappedRoundTripper())
	case *http.Transport:
		if inner.HTTP2 == nil {
			inner.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 512 << 10}
		}
	}
	return outer
}

// Client reaches the API groups that ovnlb uses.
type Client struct {
	groups map[schema.GroupVersion]*rest.RESTClient
}

// NewScheme returns a scheme with the types that cluster.Convert reads.
func NewScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(corev1.AddToScheme, discoveryv1.AddToScheme, networkingv1.AddToScheme, apis.AddToScheme)
	return scheme, builder.AddToScheme(scheme)
}

// NewClient does not contact the server.
func NewClient(config *rest.Config) (*Client, error) {
	scheme, err := NewScheme()
	if err != nil {
		return nil, err
	}
	transport, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up the API client: %w", err)
	}
	c := &Client{groups: map[schema.GroupVersion]*rest.RESTClient{}}
	for _, r := range resources {
		group := r.Group
		if c.groups[group] != nil {
			continue
		}
		own := rest.CopyConfig(config)
		own.GroupVersion, own.APIPath = &group, "/apis"
		own.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
		own.ContentType, own.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
		if group == corev1.SchemeGroupVersion {
			own.APIPath = "/api"
		}
		if !r.isBuiltIn() {
			own.ContentType, own.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
		}
		c.groups[group], err = rest.RESTClientForConfigAndClient(own, transport)
		if err != nil {
			return nil, fmt.Errorf("set up the client of %s: %w", group, err)
		}
	}
	return c, nil
}

// Request starts a request with an HTTP verb on a Resource.
func (c *Client) Request(verb string, r Resource) *rest.Request {
	return c.groups[r.Group].Verb(verb).Resource(r.Plural)
}

// LogWrite logs a successful write to the API server. For a failed one, it adds the object's name to the error.
func LogWrite(err error, verb, kind string, ref klog.ObjectRef, cause string) error {
	if err != nil {
		return fmt.Errorf("%s %s %s: %w", verb, kind, ref, err)
	}
	klog.InfoS("Updated Kubernetes", "change", verb+" "+kind, "object", ref, "cause", cause)
	return nil
}
