package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/ovnlb/ovnlb/pkg/cluster"
)

// ErrNotServed means that the API server does not have an optional resource.
var ErrNotServed = errors.New("the API server does not have this resource")

// errUnfinished means that the API server took a request for a list, and did not finish it. A smaller one may succeed.
var errUnfinished = errors.New("the API server did not finish")

const (
	// pageSize bounds the API server's work for one request. Our memory does not depend on it; see decodePage.
	pageSize = 500
	// unpaged is the limit that asks for the whole list.
	unpaged     = 0
	pageTimeout = 2 * time.Minute
)

// List returns what a State with these options keeps of a Resource, and the version to watch from. It reads the latest
// state, so that a lagging API server cannot roll the cache back.
func (c *Client) List(ctx context.Context, r Resource, options cluster.Options) ([]cluster.Object, string, error) {
	objects, version, err := c.list(ctx, r, options)
	if !r.isAbsent(err) {
		return objects, version, err
	}
	if err := CheckReady(ctx, c.groups[corev1.SchemeGroupVersion]); err != nil {
		return nil, "", fmt.Errorf("list %s: %w", r.Plural, err)
	}
	objects, version, err = c.list(ctx, r, options)
	if r.isAbsent(err) {
		return nil, "", ErrNotServed
	}
	return objects, version, err
}

// CheckReady fails if the API server says that it is not ready. Call it before believing that a resource does not
// exist: that deletes rows, and a server that is starting may not have it yet.
func CheckReady(ctx context.Context, server rest.Interface) error {
	err := server.Get().AbsPath("/readyz").Do(ctx).Error()
	if err != nil && !apierrors.IsForbidden(err) {
		return errors.New("the API server is not ready")
	}
	return nil
}

// isAbsent reports whether err says that the server does not have an optional resource. A forbidden resource is not
// absent: its objects are unknown, and may well exist.
func (r Resource) isAbsent(err error) bool { return r.Without != "" && apierrors.IsNotFound(err) }

// list asks for everything at once, which is the least work for the API server.
// Pages are for a list that is too heavy to finish within the server's timeout.
func (c *Client) list(ctx context.Context, r Resource, options cluster.Options) ([]cluster.Object, string, error) {
	objects, version, err := c.listInPages(ctx, r, options, unpaged)
	if !errors.Is(err, errUnfinished) || ctx.Err() != nil {
		return objects, version, err
	}
	return c.listInPages(ctx, r, options, pageSize)
}

func (c *Client) listInPages(ctx context.Context, r Resource, options cluster.Options, limit int) ([]cluster.Object, string, error) {
	var objects []cluster.Object
	add := func(in runtime.Object) {
		if o := options.Stored(cluster.Convert(in)); o != nil {
			objects = append(objects, o)
		}
	}
	for next := ""; ; {
		page, err := c.readPage(ctx, r, limit, next, add)
		if err != nil {
			return nil, "", fmt.Errorf("list %s: %w", r.Plural, err)
		}
		next = page.Continue
		if next == "" {
			return objects, page.ResourceVersion, nil
		}
	}
}

func (c *Client) readPage(ctx context.Context, r Resource, limit int, next string, add func(runtime.Object)) (metav1.ListMeta, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	request := c.selected(r).Param("limit", strconv.Itoa(limit))
	if next != "" {
		request.Param("continue", next)
	}
	body, err := request.Stream(ctx)
	// A reply that is too large for etcd to send is an internal error.
	if apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err) || apierrors.IsInternalError(err) || err != nil && ctx.Err() != nil {
		err = fmt.Errorf("%w: %w", errUnfinished, err)
	}
	if err != nil {
		return metav1.ListMeta{}, err
	}
	defer body.Close() //nolint:errcheck // It has been read, or has failed.
	return decodePage(responseBody{body}, r.empty, add)
}

// responseBody tells a response that breaks off, as at the server's timeout, from one that cannot be decoded.
type responseBody struct{ io.Reader }

func (b responseBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("%w: %w", errUnfinished, err)
	}
	return n, err
}

func (c *Client) selected(r Resource) *rest.Request {
	request := c.Request(http.MethodGet, r)
	if r.Selector != "" {
		request.Param("labelSelector", r.Selector)
	}
	if r.Name != "" {
		request.Param("fieldSelector", "metadata.name="+r.Name)
	}
	return request
}
