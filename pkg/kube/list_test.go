package kube

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/source"
)

var (
	asProto runtime.Encoder = protobuf.NewSerializer(nil, nil)
	asJSON  runtime.Encoder = json.NewSerializerWithOptions(nil, nil, nil, json.SerializerOptions{})
	big                     = object.Name{Namespace: "tenant", Name: "big"}
)

// bigSlice returns the i-th slice of the Service big.
func bigSlice(i, endpoints int) discoveryv1.EndpointSlice {
	slice := discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv6, ObjectMeta: metav1.ObjectMeta{
		Namespace: big.Namespace, Name: fmt.Sprintf("big-%03d", i), Labels: map[string]string{discoveryv1.LabelServiceName: big.Name},
	}}
	for j := range endpoints {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{nthIP(1000*i + j).String()}})
	}
	return slice
}

func bigSlices(from, to int) []discoveryv1.EndpointSlice {
	var items []discoveryv1.EndpointSlice
	for i := from; i < to; i++ {
		items = append(items, bigSlice(i, 1000))
	}
	return items
}

func encodePage(t *testing.T, encoder runtime.Encoder, next string, items ...discoveryv1.EndpointSlice) []byte {
	t.Helper()
	page, err := runtime.Encode(encoder, &discoveryv1.EndpointSliceList{ListMeta: metav1.ListMeta{ResourceVersion: "7", Continue: next}, Items: items})
	if err != nil {
		t.Fatal(err)
	}
	return page
}

func clientOf(t *testing.T, handler http.HandlerFunc) *Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := NewClient(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestAPageIsReadAnObjectAtATimeAndNeverTakenForWholeWhenCut(t *testing.T) {
	for name, encoder := range map[string]runtime.Encoder{"protobuf": asProto, "JSON": asJSON} {
		page := bytes.TrimSpace(encodePage(t, encoder, "more", bigSlice(0, 1), bigSlice(1, 2)))
		for length := range len(page) + 1 {
			items := 0
			meta, err := decodePage(bytes.NewReader(page[:length]), &discoveryv1.EndpointSlice{}, func(runtime.Object) { items++ })
			if err == nil && (items != 2 || meta.Continue != "more" || meta.ResourceVersion != "7") || err != nil && length == len(page) {
				t.Errorf("%s: %d of %d bytes gave %d items, %+v and the error %v", name, length, len(page), items, meta, err)
			}
		}

		body := bytes.NewReader(encodePage(t, encoder, "", bigSlices(0, 12)...))
		var unread []int
		_, err := decodePage(body, &discoveryv1.EndpointSlice{}, func(runtime.Object) { unread = append(unread, body.Len()) })
		if err != nil || len(unread) != 12 || int64(unread[0]) < body.Size()/2 {
			t.Errorf("%s: of %d bytes, these were unread at each object: %v (%v)", name, body.Size(), unread, err)
		}
	}
}

func TestAListKeepsNoMoreEndpointsThanTheLimit(t *testing.T) {
	pages := map[string][]byte{"": encodePage(t, asProto, "next", bigSlices(0, 8)...), "next": encodePage(t, asProto, "", bigSlices(8, 16)...)}
	client := clientOf(t, func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(pages[r.FormValue("continue")]) })
	objects, version, err := client.List(t.Context(), ResourceOf(object.KindSlice))
	kept, counted := 0, 0
	for _, o := range objects {
		kept += len(o.(*object.Slice).Members)
		counted += o.(*object.Slice).Size().Most()
	}
	if err != nil || version != "7" || kept != lb.MaxEndpoints || counted != 16_000 {
		t.Errorf("kept %d endpoints and counted %d, at version %q (%v)", kept, counted, version, err)
	}
}

func TestAResourceThatIsForbiddenIsNotAbsent(t *testing.T) {
	client := clientOf(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	for _, r := range resources {
		_, _, err := client.List(t.Context(), r)
		if err == nil || errors.Is(err, ErrNotServed) || !strings.Contains(err.Error(), r.Plural) {
			t.Errorf("a list of %s gave %v", r.Plural, err)
		}
	}
}

func TestEveryResourceParsesToItsKind(t *testing.T) {
	for _, r := range resources {
		parsed := object.Convert(r.empty.DeepCopyObject())
		if parsed == nil || parsed.Kind() != r.Kind {
			t.Errorf("%s parses to %T, want a %s", r.Plural, parsed, r.Kind)
		}
	}
}

// backWithinTheLimit returns a watcher whose store has the slices 8 to 12 of big, the last three without members.
func backWithinTheLimit(t *testing.T) *watcher {
	t.Helper()
	w := &watcher{store: NewStore(source.NewCluster(object.Options{}), nil)}
	for _, slice := range bigSlices(0, 13) {
		send(t, w.Add, slice)
	}
	for i := range 8 {
		send(t, w.Delete, bigSlice(i, 0))
	}
	return w
}

func send(t *testing.T, event func(any) error, slice discoveryv1.EndpointSlice) {
	t.Helper()
	if err := event(&slice); err != nil {
		t.Error(err)
	}
}

func membersOfBig(store *Store) (members []int) {
	store.Read(func(c *source.Cluster) {
		for _, slice := range c.SlicesOf(big).Slices {
			members = append(members, len(slice.Members))
		}
	})
	return members
}

func TestARefillRetriesAndOverwritesNoNewerEvent(t *testing.T) {
	w := backWithinTheLimit(t)
	page := encodePage(t, asProto, "", bigSlices(8, 13)...)
	var requests atomic.Int32
	client := clientOf(t, func(out http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.URL.Path, "/namespaces/tenant/") || r.FormValue("labelSelector") != discoveryv1.LabelServiceName+"=big" {
			t.Errorf("%s asks for more than one Service's slices", r.URL)
		}
		if requests.Add(1) == 1 {
			out.WriteHeader(http.StatusInternalServerError)
			return
		}
		// These events overtake the answer.
		send(t, w.Update, bigSlice(9, 2))
		send(t, w.Update, bigSlice(10, 3))
		send(t, w.Delete, bigSlice(11, 0))
		_, _ = out.Write(page)
	})
	go client.refill(t.Context(), w.store)
	want := []int{1000, 2, 3, 1000}
	err := wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, 20*time.Second, true, func(context.Context) (bool, error) {
		return slices.Equal(membersOfBig(w.store), want), nil
	})
	if err != nil {
		t.Errorf("the slices have %v members, want %v", membersOfBig(w.store), want)
	}
}

func TestARefillThatAListOvertakesIsDropped(t *testing.T) {
	w := backWithinTheLimit(t)
	page := encodePage(t, asProto, "", bigSlices(8, 13)...)
	client := clientOf(t, func(out http.ResponseWriter, r *http.Request) {
		var same []object.Object
		w.store.Read(func(c *source.Cluster) { same = slices.Collect(c.Each(object.KindSlice)) })
		w.store.replace(r.Context(), object.KindSlice, same)
		_, _ = out.Write(page)
	})
	err := client.refillService(t.Context(), w.store, big)
	if members := membersOfBig(w.store); err != nil || !slices.Equal(members, []int{1000, 1000, 0, 0, 0}) {
		t.Errorf("the slices have %v members (%v)", members, err)
	}
}
