package check

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

// judge is given the backends that each client reached, in the order of the clients, and says what is wrong with that.
type judge func(reached [][]*corev1.Pod) error

// reached returns who answered each client's connections. It fails unless OVN gave every one to a backend.
func (f *fleet) reached(results [][]probe.Result, vip netip.Addr) ([][]*corev1.Pod, error) {
	reached := make([][]*corev1.Pod, len(results))
	for i := range results {
		client := &f.clients[i]
		for _, result := range results[i] {
			pod, err := answerer(result, f.backends)
			if err != nil {
				return nil, fmt.Errorf("from %s, %w", client.Spec.NodeName, err)
			}
			// A host's proxy would answer too, for an address that OVN leaves alone.
			if own := ipOf(client, cluster.Family(vip)); result.SeenAs != own && !f.masqueraded {
				return nil, fmt.Errorf("the client %s on %s is seen as %s, so a host's proxy balances, and not OVN", own, client.Spec.NodeName, result.SeenAs)
			}
			if !slices.Contains(reached[i], pod) {
				reached[i] = append(reached[i], pod)
			}
		}
	}
	return reached, nil
}

func answerer(result probe.Result, backends []corev1.Pod) (*corev1.Pod, error) {
	if result.Outcome != probe.Answered {
		return nil, fmt.Errorf("a connection is not answered (%s)", strings.TrimSuffix(string(result.Outcome)+": "+result.Error, ": "))
	}
	at := slices.IndexFunc(backends, func(pod corev1.Pod) bool { return pod.Name == result.Backend })
	if at < 0 {
		return nil, fmt.Errorf("a connection is answered by none of the %d backends", len(backends))
	}
	return &backends[at], nil
}

func (f *fleet) everyBackend(reached [][]*corev1.Pod) error {
	all := slices.Concat(reached...)
	for i := range f.backends {
		if !slices.Contains(all, &f.backends[i]) {
			return fmt.Errorf("no client reaches the backend on %s", f.backends[i].Spec.NodeName)
		}
	}
	return nil
}

func (f *fleet) oneBackend(reached [][]*corev1.Pod) error {
	for i, pods := range reached {
		if len(pods) != 1 {
			return fmt.Errorf("the client on %s reaches %d backends", f.clients[i].Spec.NodeName, len(pods))
		}
	}
	return nil
}

func (f *fleet) ownNode(reached [][]*corev1.Pod) error {
	for i, pods := range reached {
		for _, pod := range pods {
			if node := f.clients[i].Spec.NodeName; pod.Spec.NodeName != node {
				return fmt.Errorf("the client on %s reaches a backend on %s, although its node has one", node, pod.Spec.NodeName)
			}
		}
	}
	return nil
}

func (f *fleet) only(wanted *corev1.Pod) judge {
	return func(reached [][]*corev1.Pod) error {
		for i, pods := range reached {
			if !slices.Equal(pods, []*corev1.Pod{wanted}) {
				return fmt.Errorf("the client on %s stays with a backend that was removed", f.clients[i].Spec.NodeName)
			}
		}
		return nil
	}
}
