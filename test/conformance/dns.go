package main

import (
	"context"
	"net"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
	corev1 "k8s.io/api/core/v1"
	listers "k8s.io/client-go/listers/core/v1"

	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	clusterDomain = "cluster.local"
	// resolverIP is on each pod's own loopback, so that no spec fails for its DNS.
	resolverIP = "127.0.0.53"
)

// resolver plays the cluster's DNS, for Services with a cluster IP or an external name.
type resolver struct{ services listers.ServiceLister }

// serveIn answers in a host's network namespace until ctx ends.
func (r resolver) serveIn(ctx context.Context, host *lab.Host) error {
	return host.Do(func() error {
		conn, err := net.ListenPacket("udp4", resolverIP+":53")
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		go r.serve(conn)
		return nil
	})
}

func (r resolver) serve(conn net.PacketConn) {
	buffer := make([]byte, 1500)
	for {
		n, client, err := conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		var query dnsmessage.Message
		if query.Unpack(buffer[:n]) != nil || len(query.Questions) != 1 {
			continue
		}
		reply := dnsmessage.Message{Header: dnsmessage.Header{ID: query.ID, Response: true, Authoritative: true, RecursionAvailable: true}, Questions: query.Questions}
		reply.Answers, reply.RCode = r.answer(query.Questions[0])
		if packed, err := reply.Pack(); err == nil {
			_, _ = conn.WriteTo(packed, client) // The client asks again.
		}
	}
}

func (r resolver) answer(question dnsmessage.Question) ([]dnsmessage.Resource, dnsmessage.RCode) {
	service := r.lookUp(question.Name)
	if service == nil {
		return nil, dnsmessage.RCodeNameError
	}
	header := dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET}
	var answers []dnsmessage.Resource
	if alias, err := dnsmessage.NewName(strings.TrimSuffix(service.Spec.ExternalName, ".") + "."); err == nil && service.Spec.Type == corev1.ServiceTypeExternalName {
		answers = append(answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.CNAMEResource{CNAME: alias}})
		header.Name, service = alias, r.lookUp(alias)
	}
	if service == nil {
		return answers, dnsmessage.RCodeSuccess
	}
	for _, text := range service.Spec.ClusterIPs {
		switch ip, _ := netip.ParseAddr(text); {
		case ip.Is4() && question.Type == dnsmessage.TypeA:
			answers = append(answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: ip.As4()}})
		case ip.Is6() && question.Type == dnsmessage.TypeAAAA:
			answers = append(answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: ip.As16()}})
		}
	}
	return answers, dnsmessage.RCodeSuccess
}

// lookUp returns the Service of a name, or nil.
func (r resolver) lookUp(full dnsmessage.Name) *corev1.Service {
	short, inCluster := strings.CutSuffix(strings.ToLower(full.String()), ".svc."+clusterDomain+".")
	name, namespace, _ := strings.Cut(short, ".")
	service, err := r.services.Services(namespace).Get(name)
	if !inCluster || err != nil {
		return nil
	}
	return service
}
