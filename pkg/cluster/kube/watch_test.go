package kube

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/ovnlb/ovnlb/pkg/cluster"
)

// vanishing answers one list. Every later request times out, as to a machine that has lost power.
type vanishing struct{ listed atomic.Bool }

func (v *vanishing) RoundTrip(*http.Request) (*http.Response, error) {
	if v.listed.Swap(true) {
		return nil, os.ErrDeadlineExceeded
	}
	return &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(strings.NewReader(`{"apiVersion": "v1", "kind": "NodeList", "metadata": {"resourceVersion": "1"}}`)),
	}, nil
}

func TestAWatchThatTimesOutIsNotCurrent(t *testing.T) {
	client, err := NewClient(&rest.Config{Host: "http://127.0.0.1", Transport: &vanishing{}})
	if err != nil {
		t.Fatal(err)
	}
	store := NewStore(cluster.NewState(cluster.Options{}), []cluster.Kind{cluster.KindNode})
	go client.Watch(t.Context(), ResourceOf(cluster.KindNode), store)
	err = wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, 10*time.Second, true, func(context.Context) (bool, error) {
		current := store.Current()
		return current != nil && strings.Contains(current.Error(), "watch nodes"), nil
	})
	if err != nil {
		t.Errorf("the store says %v, and nothing of the failed watch", store.Current())
	}
}

func TestAskingAgainForAnAbsentResourceCostsNoSync(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/readyz" {
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	defer server.Close()
	client, err := NewClient(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	store, syncs := NewStore(cluster.NewState(cluster.Options{}), []cluster.Kind{cluster.KindRule}), 0
	store.Listen(func(*cluster.State, *cluster.Impact, Cause) { syncs++ })
	w := &watcher{client: client, resource: ResourceOf(cluster.KindRule), store: store}
	for range 3 {
		if _, err := w.ListWithContext(t.Context(), metav1.ListOptions{}); !errors.Is(err, ErrNotServed) {
			t.Fatal(err)
		}
	}
	if syncs != 1 || store.Current() != nil {
		t.Errorf("three lists caused %d syncs, and the store says %v; want one sync and a current store", syncs, store.Current())
	}
}
