package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ovnlb/ovnlb/pkg/cli/explain"
	"github.com/ovnlb/ovnlb/pkg/cli/live"
	"github.com/ovnlb/ovnlb/pkg/program/agent"
	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

const imageUsage = "ovnlb's `image`, for the containers that are started. The default is the controller's."

// agentImage returns the image in which the agent runs.
func agentImage(given string, controller *live.Controller) (string, error) {
	if image := cmp.Or(given, controller.Image()); image != "" {
		return image, nil
	}
	return "", errors.New("no controller was found; give ovnlb's image with --image")
}

// probe makes the connections from the client's place, and adds to the report what became of them.
func (s *snapshot) probe(ctx context.Context, probes []*explain.Probe, from clientName, image string, r *explain.Report) error {
	if len(probes) == 0 {
		return nil
	}
	if from.source.IsValid() && !live.HasAddressIn(netip.PrefixFrom(from.source, from.source.BitLen())) {
		for _, p := range probes {
			if err := s.inject(ctx, p); err != nil {
				return err
			}
			p.Evaluate(r, "frames on the bridge of "+p.Entry)
		}
		return nil
	}
	if from.outside && probes[0].Steered && live.RunsInCluster(s.cluster) {
		return errors.New("this machine is in the cluster, so it is no outside client; name one with --from outside/ADDRESS")
	}
	var requests []probe.Request
	for _, p := range probes {
		requests = append(requests, p.Request)
	}
	results, by, err := s.connect(ctx, from, image, requests)
	if err != nil {
		return err
	}
	for i, p := range probes {
		p.Results = results[i]
		s.readZones(ctx, p, p.Open())
		p.Evaluate(r, by)
	}
	return nil
}

func (s *snapshot) connect(ctx context.Context, from clientName, image string, requests []probe.Request) (results [][]probe.Result, by string, err error) {
	if from.outside {
		return agent.Connect(ctx, requests), "this machine", nil
	}
	if from.host && s.proxies[from.node] == nil {
		return nil, "", fmt.Errorf("no proxy of ovnlb's runs on %s to connect from", from.node)
	}
	if from.host {
		results, err = s.finder.ConnectFromAgent(ctx, s.proxies[from.node], requests...)
		return results, "host/" + from.node, err
	}
	image, err = agentImage(image, s.controller)
	if err != nil {
		return nil, "", err
	}
	results, err = s.finder.ConnectFromPod(ctx, from.pod, image, requests...)
	return results, "pod/" + from.pod.String(), err
}

// inject stands in for an outside client that is not this machine. Like that client, it repeats what gets no answer.
func (s *snapshot) inject(ctx context.Context, p *explain.Probe) error {
	if p.Entry == "" {
		return fmt.Errorf("this machine does not have the address %s, and frames can stand in for it only where a known node announces a steered address", p.Request.Source)
	}
	uplink, err := s.finder.UplinkFor(ctx, p.Entry, p.Vlan, p.Address)
	if err != nil {
		return err
	}
	p.Injected = true
	for range p.Request.Count {
		p.Results = append(p.Results, probe.Result{Outcome: probe.TimedOut, SourcePort: agent.RandomPort()})
	}
	all := p.Open()
	for attempt := 0; attempt < 3 && len(p.Open()) > 0; attempt++ {
		for _, port := range p.Open() {
			if err := s.finder.Inject(ctx, uplink, netip.AddrPortFrom(p.Request.Source, port)); err != nil {
				return err
			}
		}
		time.Sleep(time.Duration(attempt) * time.Second)
		s.readZones(ctx, p, all)
	}
	// Nothing else could have seen an answer, so a Zone that was not read says nothing of the connection.
	for _, zone := range p.Zones {
		if zone.Err != nil && len(p.Open()) > 0 {
			return zone.Err
		}
	}
	return nil
}

// readZones looks for some connections, by their source ports, in conntrack.
func (s *snapshot) readZones(ctx context.Context, p *explain.Probe, sourcePorts []uint16) {
	if len(sourcePorts) == 0 {
		return
	}
	var group errgroup.Group
	group.SetLimit(4)
	for _, zone := range p.Zones {
		group.Go(func() error {
			zone.Entries, zone.Err = s.finder.Tracked(ctx, zone.Node, zone.Port, sourcePorts)
			return nil
		})
	}
	_ = group.Wait() // Each Zone stores its own error.
}
