package kube

import (
	"context"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/ovnlb/ovnlb/pkg/source"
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
	store := NewStore(source.NewCluster(source.Options{}), []source.Kind{source.KindNode})
	go client.Watch(t.Context(), ResourceOf(source.KindNode), store)
	err = wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, 10*time.Second, true, func(context.Context) (bool, error) {
		current := store.Current()
		return current != nil && strings.Contains(current.Error(), "watch nodes"), nil
	})
	if err != nil {
		t.Errorf("the store says %v, and nothing of the failed watch", store.Current())
	}
}
