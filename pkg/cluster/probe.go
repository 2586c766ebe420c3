package cluster

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// ProbeSpec is the health check that a rule's annotations ask for. A zero field has its default.
type ProbeSpec struct {
	// HTTP is nil unless an annotation sets a field of httpGet.
	HTTP *lb.HTTPGet
	// Port takes the place of the target port of every one of the rule's ports.
	Port uint16
	lb.Timing
}

// isCheckAnnotation is generous, so that a misspelt key is reported and not passed over.
func isCheckAnnotation(key string) bool {
	return strings.HasPrefix(strings.ToLower(key), "ovnlb.io/health")
}

// probeFields has a parser for each field of a kubelet's probe that a rule can set.
var probeFields = map[string]func(*ProbeSpec, string) error{
	"httpGet.path": func(p *ProbeSpec, text string) error {
		p.HTTP.Path = "/" + strings.TrimPrefix(text, "/")
		return checkPath(p.HTTP.Path)
	},
	"httpGet.httpHeaders.Host": func(p *ProbeSpec, text string) error {
		p.HTTP.Host = text
		return checkHost(text)
	},
	"httpGet.statuses": func(p *ProbeSpec, text string) (err error) {
		p.HTTP.Statuses, err = lb.ParseStatuses(text)
		return err
	},
	"httpGet.port":     (*ProbeSpec).readPort,
	"tcpSocket.port":   (*ProbeSpec).readPort,
	"periodSeconds":    func(p *ProbeSpec, text string) error { return readSeconds(&p.Period, text) },
	"timeoutSeconds":   func(p *ProbeSpec, text string) error { return readSeconds(&p.Timeout, text) },
	"successThreshold": func(p *ProbeSpec, text string) error { return readNumber(&p.SuccessThreshold, text, 100) },
	"failureThreshold": func(p *ProbeSpec, text string) error { return readNumber(&p.FailureThreshold, text, 100) },
}

// ParseProbeSpec reads the health check's annotations among others. Its error names the first bad one.
func ParseProbeSpec(annotations map[string]string) (ProbeSpec, error) {
	var spec ProbeSpec
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if !isCheckAnnotation(key) {
			continue
		}
		if err := spec.read(strings.TrimPrefix(key, apis.AnnotationCheck+"."), strings.TrimSpace(annotations[key])); err != nil {
			return ProbeSpec{}, fmt.Errorf("annotation %s: %w", key, err)
		}
	}
	return spec, nil
}

func (p *ProbeSpec) read(field, text string) error {
	parse := probeFields[field]
	switch {
	case parse == nil:
		return fmt.Errorf("it is not %s.FIELD, with one of the fields %s",
			apis.AnnotationCheck, strings.Join(slices.Sorted(maps.Keys(probeFields)), ", "))
	case strings.HasPrefix(field, "tcpSocket") && p.HTTP != nil:
		return errors.New("a check is either httpGet or tcpSocket")
	case strings.HasPrefix(field, "httpGet") && p.HTTP == nil:
		p.HTTP = &lb.HTTPGet{Path: "/", Statuses: lb.DefaultStatuses()}
	}
	return parse(p, text)
}

func (p *ProbeSpec) readPort(text string) error {
	var port int
	err := readNumber(&port, text, 65535)
	p.Port = uint16(port)
	return err
}

func readSeconds(into *time.Duration, text string) error {
	var seconds int
	err := readNumber(&seconds, text, 3600)
	*into = time.Duration(seconds) * time.Second
	return err
}

func readNumber(into *int, text string, most int) error {
	number, err := strconv.Atoi(text)
	if err != nil || number < 1 || number > most {
		return fmt.Errorf("%.64q is not a whole number from 1 to %d", text, most)
	}
	*into = number
	return nil
}

// Neither has room for a space or a line break, so no text can add a header or a request. Both together fit one segment.
var (
	pathSyntax = regexp.MustCompile(`^/[!-~]*$`)
	hostSyntax = regexp.MustCompile(`^[\w.:\[\]-]*$`)
)

func checkPath(path string) error {
	if len(path) > 200 || !pathSyntax.MatchString(path) {
		return fmt.Errorf("%.64q is not a path of at most 200 printable ASCII characters; write a space as %%20", path)
	}
	return nil
}

func checkHost(host string) error {
	if len(host) > 253 || !hostSyntax.MatchString(host) {
		return fmt.Errorf("%.64q is not a host name, with or without a port", host)
	}
	return nil
}
