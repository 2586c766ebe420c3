package kube

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/rest"

	"github.com/ovnlb/ovnlb/pkg/cluster"
)

var (
	asProto runtime.Encoder = protobuf.NewSerializer(nil, nil)
	asJSON  runtime.Encoder = json.NewSerializerWithOptions(nil, nil, nil, json.SerializerOptions{})
	big                     = cluster.Name{Namespace: "tenant", Name: "big"}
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

func TestAListReadsEveryPage(t *testing.T) {
	pages := map[string][]byte{"": encodePage(t, asProto, "next", bigSlices(0, 8)...), "next": encodePage(t, asProto, "", bigSlices(8, 16)...)}
	client := clientOf(t, func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(pages[r.FormValue("continue")]) })
	objects, version, err := client.List(t.Context(), ResourceOf(cluster.KindSlice), cluster.Options{})
	kept := 0
	for _, o := range objects {
		kept += len(o.(*cluster.Slice).Endpoints)
	}
	if err != nil || version != "7" || kept != 16_000 {
		t.Errorf("kept %d endpoints, at version %q (%v)", kept, version, err)
	}
}

func TestAResourceThatIsForbiddenIsNotAbsent(t *testing.T) {
	client := clientOf(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	for _, r := range resources {
		_, _, err := client.List(t.Context(), r, cluster.Options{})
		if err == nil || errors.Is(err, ErrNotServed) || !strings.Contains(err.Error(), r.Plural) {
			t.Errorf("a list of %s gave %v", r.Plural, err)
		}
	}
}

func TestEveryResourceParsesToItsKind(t *testing.T) {
	for _, r := range resources {
		parsed := cluster.Convert(r.empty.DeepCopyObject())
		if parsed == nil || parsed.Kind() != r.Kind {
			t.Errorf("%s parses to %T, want a %s", r.Plural, parsed, r.Kind)
		}
	}
}

func TestAListFallsBackToPagesOnlyIfItWasNotFinished(t *testing.T) {
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
	}
	breaksOff := func(encoder runtime.Encoder) http.HandlerFunc {
		page := encodePage(t, encoder, "", bigSlice(0, 9), bigSlice(1, 9))
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", fmt.Sprint(len(page)))
			_, _ = w.Write(page[:len(page)*3/4])
		}
	}
	page := encodePage(t, asProto, "", bigSlice(0, 1))
	for name, test := range map[string]struct {
		unpaged   http.HandlerFunc
		fallsBack bool
	}{
		"a timeout":           {status(http.StatusGatewayTimeout), true},
		"an internal error":   {status(http.StatusInternalServerError), true},
		"protobuf breaks off": {breaksOff(asProto), true},
		"JSON breaks off":     {breaksOff(asJSON), true},
		"unauthorized":        {status(http.StatusUnauthorized), false},
		"too many requests":   {status(http.StatusTooManyRequests), false},
		"unavailable":         {status(http.StatusServiceUnavailable), false},
		"not a list":          {func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<html>")) }, false},
	} {
		client := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
			if r.FormValue("limit") == "0" {
				test.unpaged(w, r)
			} else {
				_, _ = w.Write(page)
			}
		})
		objects, _, err := client.List(t.Context(), ResourceOf(cluster.KindSlice), cluster.Options{})
		if (err == nil) != test.fallsBack || (len(objects) == 1) != test.fallsBack {
			t.Errorf("%s: got %d objects and the error %v", name, len(objects), err)
		}
	}
}
