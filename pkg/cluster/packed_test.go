package cluster

import (
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// fullSlice sets every field, which TestPackingLosesNoField checks, so a new field cannot be left out of pack.
func fullSlice() *Slice {
	return &Slice{
		Namespace: "shop", Name: "web-x7k2p", Service: "web", ServiceUID: "7c9e6679", Headless: true,
		Ports:    []ServicePort{{"dns", 65535, lb.UDP}, {"", 80, lb.TCP}},
		Problems: lb.Problems{{Reason: lb.InvalidSpec, Message: "not an address"}},
		Endpoints: []Endpoint{
			{netip.MustParseAddr("192.0.2.1"), lb.Draining, Weight{9, true}, "node-10", "web-5d78c-abcde", &lb.Hints{Nodes: []string{"a", "b"}, Zones: []string{"z"}}},
			{IP: netip.MustParseAddr("192.0.2.2"), Node: "node-1", Pod: "web-5d78c-abcde", Hints: &lb.Hints{Zones: []string{"y"}}},
			{IP: netip.MustParseAddr("2001:db8::1"), State: lb.NotReady, Weight: Weight{Given: true}},
			{IP: netip.MustParseAddr("2001:db8::2"), Node: "ü", Pod: "other"},
		},
	}
}

func TestPackingLosesNoField(t *testing.T) {
	s := fullSlice()
	for _, part := range []any{*s, s.Ports[0], s.Problems[0], s.Endpoints[0], *s.Endpoints[0].Hints} {
		for field, value := range reflect.ValueOf(part).Fields() {
			if value.IsZero() {
				t.Errorf("fullSlice does not set %T.%s", part, field.Name)
			}
		}
	}
	if got := s.pack().unpack(); !reflect.DeepEqual(got, s) {
		t.Errorf("got  %+v\nwant %+v", got, s)
	}
}

func TestAServiceThatGainsAnIngressIPHasTheSlicesThatCameBeforeIt(t *testing.T) {
	c, slice := NewState(Options{SteeringOnly: true, SecondaryNetwork: true}), fullSlice()
	c.Put(slice, nil)
	service := Service{Identity: Identity{Namespace: "shop", Name: "web"}}
	c.Put(new(service), nil)
	if c.Count(KindService) != 0 {
		t.Error("a Service without an ingress IP is kept")
	}
	service.VIPs = []VIP{{IP: netip.MustParseAddr("198.51.100.1"), Origin: lb.IngressIP}}
	c.Put(&service, nil)
	if got := c.SlicesOf(service.Key()); c.Count(KindService) != 1 || !reflect.DeepEqual(got, NewSliceSet(slice)) {
		t.Errorf("there are %d Services, and the slices %+v", c.Count(KindService), got)
	}

	var repeat, port, deletion Impact
	c.Put(fullSlice(), &repeat)
	c.Put(&SwitchPort{Name: "other.shop", Namespace: "shop", Pod: "other"}, &port)
	c.Delete(KindSlice, slice.Key(), &deletion)
	if want := []lb.Owner{service.Owner()}; !repeat.IsEmpty() || !slices.Equal(port.Owners, want) || !slices.Equal(deletion.Owners, want) {
		t.Errorf("the same slice affects %v, its pod's port %v, and its deletion %v", repeat.Owners, port.Owners, deletion.Owners)
	}
	if len(c.packedOf)+len(c.slicesWith) > 0 {
		t.Error("the deleted slice is still indexed")
	}
}
