package healthcheck

import (
	"bytes"
	"cmp"
	"regexp"
	"strconv"

	"github.com/gopacket/gopacket/layers"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// A probe needs little of TCP: it sends one segment of data, reads the start of the answer in order, and resets the
// connection. Nothing is sent twice, since a frame to a port of the same bridge is not lost on the way.

// maxResponse is all the window that a backend gets.
const maxResponse = 1024

// connection is the TCP state of a probe.
type connection struct {
	// sent and received are the next sequence numbers.
	sent, received uint32
	established    bool
	response       []byte
}

// reply is a segment to send. Its header has no ports.
type reply struct {
	header layers.TCP
	data   string
}

func (c *connection) open(sequence uint32) reply {
	c.sent = sequence + 1
	return reply{header: layers.TCP{SYN: true, Seq: sequence, Window: maxResponse}}
}

func (c *connection) reset() reply { return reply{header: layers.TCP{RST: true, Seq: c.sent}} }

func (c *connection) acknowledge(data string) reply {
	header := layers.TCP{ACK: true, PSH: data != "", Seq: c.sent, Ack: c.received, Window: uint16(maxResponse - len(c.response))}
	c.sent += uint32(len(data))
	return reply{header, data}
}

// receive returns what to send, if anything, and the probe's outcome once it has one.
func (c *connection) receive(check *lb.Check, in *layers.TCP) (*reply, outcome) {
	switch {
	case !c.established && in.ACK && in.Ack != c.sent && !in.RST:
		// The backend still has an earlier probe's connection on these ports. This one can tell nothing.
		return &reply{header: layers.TCP{RST: true, Seq: in.Ack}}, unsent("the backend answers for an earlier connection")
	case !c.established && (!in.ACK || in.Ack != c.sent):
		return nil, outcome{}
	case !c.established && in.RST:
		return nil, failure("connection refused")
	case !c.established && in.SYN && check.Kind == lb.ProbeTCP:
		return new(c.reset()), success("connected")
	case !c.established && in.SYN:
		c.established, c.received = true, in.Seq+1
		return new(c.acknowledge(request(check))), outcome{}
	case !c.established || in.Seq != c.received:
		return nil, outcome{}
	case in.RST:
		return nil, failure("connection reset")
	}
	data := in.Payload[:min(len(in.Payload), maxResponse-len(c.response))]
	c.response = append(c.response, data...)
	c.received += uint32(len(data))
	switch result := judge(c.response, check.HTTP.Statuses); {
	case result != outcome{}:
		return new(c.reset()), result
	case len(c.response) == maxResponse:
		return new(c.reset()), failure("no final HTTP status in the first 1024 bytes")
	case in.FIN:
		return new(c.reset()), failure("closed with no HTTP status")
	case len(data) > 0:
		return new(c.acknowledge("")), outcome{}
	}
	return nil, outcome{}
}

func request(check *lb.Check) string {
	return "GET " + check.HTTP.Path + " HTTP/1.1\r\n" +
		"Host: " + cmp.Or(check.HTTP.Host, check.Backend.String()) + "\r\n" +
		"User-Agent: ovnlb\r\nAccept: */*\r\nConnection: close\r\n\r\n"
}

var statusLine = regexp.MustCompile(`^HTTP/1\.\d [1-9]\d\d[ \r\n]`)

// judge reads the start of a response. The outcome is zero while more of it is needed.
func judge(response []byte, passing lb.Statuses) outcome {
	const codeAt, codeEnd = len("HTTP/1.1 "), len("HTTP/1.1 200")
	for len(response) > codeEnd {
		if !statusLine.Match(response[:codeEnd+1]) {
			return failure("the answer is not HTTP")
		}
		text := string(response[codeAt:codeEnd])
		code, _ := strconv.ParseUint(text, 10, 16) // The pattern matches only digits.
		switch {
		case passing.Has(uint16(code)):
			return success("HTTP " + text)
		case code >= 200:
			return failure("HTTP " + text)
		}
		// An interim response, such as 103, comes before the final one.
		_, response, _ = bytes.Cut(response, []byte("\r\n\r\n"))
	}
	return outcome{}
}
