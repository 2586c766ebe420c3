package cluster

import (
	"encoding/binary"
	"net/netip"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// storedSlice is an EndpointSlice in either of the forms that a State keeps.
type storedSlice interface {
	Object
	ServiceName() Name
	endpointCount() int
	unpack() *Slice
}

func (s *Slice) endpointCount() int { return len(s.Endpoints) }

func (s *Slice) unpack() *Slice { return s }

// packedSlice is a Slice serialized into one string. Under Options.SteeringOnly most slices are never read. They are
// kept all the same, so that a Service that gains an ingress IP has its endpoints without a request to the API server.
type packedSlice struct {
	namespace, name, service string
	data                     string
}

// Kind implements Object.
func (*packedSlice) Kind() Kind { return KindSlice }

// Key implements Object.
func (p *packedSlice) Key() Name { return Name{Namespace: p.namespace, Name: p.name} }

func (p *packedSlice) ServiceName() Name { return Name{Namespace: p.namespace, Name: p.service} }

func (p *packedSlice) endpointCount() int { return (&decoder{p.data}).number() }

func (s *Slice) pack() *packedSlice {
	var out encoder
	out.number(len(s.Endpoints))
	out.text(string(s.ServiceUID), "")
	out.flag(s.Headless)
	out.number(len(s.Ports))
	for _, port := range s.Ports {
		out.text(port.Name, "")
		out.number(int(port.Number))
		out.number(int(port.Protocol))
	}
	out.number(len(s.Problems))
	for _, problem := range s.Problems {
		out.text(string(problem.Reason), "")
		out.text(problem.Message, "")
	}
	previous := Endpoint{Pod: s.Service}
	for _, e := range s.Endpoints {
		out.text(string(e.IP.AsSlice()), string(previous.IP.AsSlice()))
		out.number(int(e.State))
		out.weight(e.Weight)
		out.text(e.Node, previous.Node)
		out.text(e.Pod, previous.Pod)
		hints := ptr.Deref(e.Hints, lb.Hints{})
		out.texts(hints.Nodes)
		out.texts(hints.Zones)
		previous = e
	}
	// One allocation holds all three strings, for the same reason as in packPods.
	all := s.Name + s.Service + string(out)
	name, rest := all[:len(s.Name)], all[len(s.Name):]
	return &packedSlice{namespace: s.Namespace, name: name, service: rest[:len(s.Service)], data: rest[len(s.Service):]}
}

func (p *packedSlice) unpack() *Slice {
	in := decoder{p.data}
	s := &Slice{Namespace: p.namespace, Name: p.name, Service: p.service, Endpoints: make([]Endpoint, in.number())}
	s.ServiceUID = types.UID(in.text(""))
	s.Headless = in.number() != 0
	for range in.number() {
		s.Ports = append(s.Ports, ServicePort{Name: in.text(""), Number: uint16(in.number()), Protocol: lb.Protocol(in.number())})
	}
	for range in.number() {
		s.Problems = append(s.Problems, lb.Problem{Reason: lb.Reason(in.text("")), Message: in.text("")})
	}
	previous := Endpoint{Pod: s.Service}
	for i := range s.Endpoints {
		e := &s.Endpoints[i]
		e.IP, _ = netip.AddrFromSlice([]byte(in.text(string(previous.IP.AsSlice()))))
		e.State = lb.State(in.number())
		e.Weight = in.weight()
		e.Node = in.text(previous.Node)
		e.Pod = in.text(previous.Pod)
		if nodes, zones := in.texts(), in.texts(); len(nodes)+len(zones) > 0 {
			e.Hints = &lb.Hints{Nodes: nodes, Zones: zones}
		}
		previous = *e
	}
	return s
}

type encoder []byte

func (out *encoder) number(n int) { *out = binary.AppendUvarint(*out, uint64(n)) }

func (out *encoder) flag(set bool) {
	if set {
		out.number(1)
	} else {
		out.number(0)
	}
}

func (out *encoder) weight(w Weight) {
	if w.Given {
		out.number(int(w.Value) + 1)
	} else {
		out.number(0)
	}
}

// text leaves out the prefix that s shares with previous. A slice's addresses and names differ mostly at their ends.
func (out *encoder) text(s, previous string) {
	common := 0
	for common < min(len(s), len(previous)) && s[common] == previous[common] {
		common++
	}
	out.number(common)
	out.number(len(s) - common)
	*out = append(*out, s[common:]...)
}

func (out *encoder) texts(list []string) {
	out.number(len(list))
	for _, s := range list {
		out.text(s, "")
	}
}

// decoder reads only what an encoder of this process wrote, so it has no errors.
type decoder struct{ rest string }

func (in *decoder) number() int {
	n, size := binary.Uvarint([]byte(in.rest[:min(len(in.rest), binary.MaxVarintLen64)]))
	in.rest = in.rest[size:]
	return int(n)
}

func (in *decoder) weight() Weight {
	if n := in.number(); n > 0 {
		return Weight{Value: uint8(n - 1), Given: true}
	}
	return Weight{}
}

func (in *decoder) text(previous string) string {
	common, length := in.number(), in.number()
	suffix := in.rest[:length]
	in.rest = in.rest[length:]
	return previous[:common] + suffix
}

func (in *decoder) texts() []string {
	var list []string
	for range in.number() {
		list = append(list, in.text(""))
	}
	return list
}
