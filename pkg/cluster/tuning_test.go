package cluster

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

const checkPrefix = apis.AnnotationCheck + "."

func TestABadAnnotationIsNamed(t *testing.T) {
	for _, bad := range [][2]string{
		{checkPrefix + "httpGet.host", "192.0.2.1"}, {checkPrefix + "httpGet.scheme", "HTTPS"}, {checkPrefix + "periodseconds", "1"},
		{apis.AnnotationCheck, "httpGet: {path: /}"}, {"ovnlb.io/healthcheck.httpGet.path", "/"},
		{checkPrefix + "httpGet.path", "/ HTTP/1.1\r\nHost: other"}, {checkPrefix + "httpGet.path", strings.Repeat("a", 201)},
		{checkPrefix + "httpGet.httpHeaders.Host", "a\r\nCookie: b"}, {checkPrefix + "httpGet.statuses", "2xx"},
		{checkPrefix + "httpGet.port", "http"}, {checkPrefix + "httpGet.port", "65536"}, {checkPrefix + "tcpSocket.port", "22"},
		{checkPrefix + "timeoutSeconds", "0"}, {checkPrefix + "periodSeconds", "5s"}, {checkPrefix + "failureThreshold", ""},
		{apis.AnnotationWeights, "192.0.2.1"}, {apis.AnnotationWeights, "192.0.2.1=-1"}, {apis.AnnotationWeights, "web=1"},
		{apis.AnnotationWeights, "*=101"}, {apis.AnnotationWeights, "vm/a=1,vm/a=2"},
	} {
		tuning := parseTuning(map[string]string{checkPrefix + "httpGet.path": "/good", bad[0]: bad[1]})
		var problems lb.Problems
		TuningOf(NewState(Options{}), &Rule{kind: lb.Rule, Tuning: tuning}, &problems)
		if len(problems) != 1 || !strings.HasPrefix(problems[0].Message, "annotation "+bad[0]+": ") {
			t.Errorf("%q gave %v", bad, problems)
		}
	}
}

func TestWeightsAsPeopleTypeThem(t *testing.T) {
	ip, vm := netip.MustParseAddr("2001:db8::a"), &SwitchPort{Pod: "canary", VM: true}
	for _, text := range []string{"2001:db8::a=0,vm/canary=1,*=9", " 2001:DB8:0::A = 0 ,\r\n VM/Canary =1\n*= 9, "} {
		w, err := ParseWeights(map[string]string{apis.AnnotationWeights: text})
		got := [3]Weight{w.Of(ip, vm), w.Of(ip.Next(), vm), w.Of(ip.Next(), &SwitchPort{Pod: "canary"})}
		if want := [3]Weight{{0, true}, {1, true}, {9, true}}; err != nil || got != want {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
}

// FuzzTuning shows that whatever is accepted keeps to one line of a request, and reaches a daemon as it is.
func FuzzTuning(f *testing.F) {
	f.Add("/healthz?full=1", "example.com:80", "200-299,401", "vm/a=1,*=2")
	f.Fuzz(func(t *testing.T, path, host, statuses, weights string) {
		tuning := parseTuning(map[string]string{
			checkPrefix + "httpGet.path": path, checkPrefix + "httpGet.httpHeaders.Host": host, checkPrefix + "httpGet.statuses": statuses,
			apis.AnnotationWeights: weights,
		})
		if tuning.probeErr != nil {
			return
		}
		get := *tuning.Probe.HTTP
		check := lb.Check{Backend: netip.MustParseAddrPort("192.0.2.7:80"), Source: netip.MustParseAddr("192.0.2.1")}
		check.Probe = lb.Probe{Kind: lb.ProbeHTTP, HTTP: get, Timing: lb.Timing{Period: 1e9, Timeout: 1e9, SuccessThreshold: 1, FailureThreshold: 1}}
		_, arrives := newNodeCheck(&apis.NodeCheck{Spec: NodeCheckSpec([]lb.Check{check}, false)}).Checks[check]
		if !arrives || strings.ContainsAny(get.Path+get.Host, " \t\r\n\x00") {
			t.Errorf("%+v was accepted", get)
		}
	})
}
