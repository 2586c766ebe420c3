package lab

import (
	"errors"
	"fmt"
	"os"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// The variables that name a real MetalLB.
const (
	// MetalLBControllerEnv and MetalLBSpeakerEnv are the paths of its two programs.
	MetalLBControllerEnv = "METALLB_CONTROLLER"
	MetalLBSpeakerEnv    = "METALLB_SPEAKER"
	// MetalLBCRDsEnv is a directory with the CRDs of the same version, such as config/crd/bases.
	MetalLBCRDsEnv = "METALLB_CRD_DIR"
)

// HasMetalLB reports whether the environment names a real MetalLB.
func HasMetalLB() bool { return os.Getenv(MetalLBSpeakerEnv) != "" }

// StartMetalLB runs a real MetalLB. From then on an Announcement only configures it. MetalLB
// does not announce a Local Service from a node without a backend, and keeps the statuses itself.
func (l *Lab) StartMetalLB() error {
	controller, speaker, crds := os.Getenv(MetalLBControllerEnv), os.Getenv(MetalLBSpeakerEnv), os.Getenv(MetalLBCRDsEnv)
	if controller == "" || speaker == "" || crds == "" {
		return fmt.Errorf("set all of %s, %s and %s", MetalLBControllerEnv, MetalLBSpeakerEnv, MetalLBCRDsEnv)
	}
	l.realMetalLB = true
	return inOrder(
		func() error { return l.replaceCRDs(fromRoot(crds)) },
		func() error { return l.AddNamespace(MetalLBNamespace) },
		func() error {
			return l.startMetalLBProgram("metallb-controller", nil, controller, "--webhook-mode=disabled")
		},
		func() error {
			return l.onEveryNode(func(n *Node) error {
				return l.startMetalLBProgram(n.Name+"-speaker", n.ns, speaker, "--node-name="+n.Name)
			})
		},
	)
}

func (l *Lab) startMetalLBProgram(name string, ns *namespace, binary, flag string) error {
	// Each program reads its own Pod, which then owns what it writes.
	err := l.Apply(fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: %s}, spec: {containers: [{name: metallb, image: metallb}]}}",
		name, MetalLBNamespace))
	if err != nil {
		return err
	}
	p := l.newProcess(name, ns, nil, fromRoot(binary), flag, "--namespace="+MetalLBNamespace, "--pod-name="+name, "--port=0")
	p.ready = func() error {
		if !strings.Contains(p.Log(), "Starting workers") {
			return errors.New("its log does not say that it has started")
		}
		return nil
	}
	return p.Start()
}

// poolName is that of the Announcement's pool and advertisement.
func (a *Announcement) poolName() string {
	return "pool-" + strings.NewReplacer(".", "-", ":", "-").Replace(a.IPs[0].String())
}

// requestAddresses has MetalLB's controller assign the IPs.
func (a *Announcement) requestAddresses() error {
	l := a.subnet.lab
	var prefixes []string
	for _, ip := range a.IPs {
		prefixes = append(prefixes, hostPrefix(ip).String())
	}
	metadata := fields{"name": a.poolName(), "namespace": MetalLBNamespace}
	if err := l.publish("IPAddressPool", metadata, fields{"addresses": prefixes, "autoAssign": false}, nil); err != nil {
		return err
	}
	_, err := l.Kubectl("annotate", "--overwrite", "--namespace="+a.namespace, "service", a.name, "metallb.io/loadBalancerIPs="+a.IPs.String())
	if err != nil {
		return err
	}
	return Poll(patience, func() error {
		service, err := l.service(a.namespace, a.name)
		if err == nil && len(service.Status.LoadBalancer.Ingress) != len(a.IPs) {
			err = fmt.Errorf("MetalLB has not given %s its addresses", a.name)
		}
		return err
	})
}

// advertise lets one node's speaker announce, and waits until it does if it has a backend.
func (a *Announcement) advertise() error {
	l := a.subnet.lab
	err := l.publish("L2Advertisement", fields{"name": a.poolName(), "namespace": MetalLBNamespace}, fields{
		"ipAddressPools": []string{a.poolName()}, "interfaces": []string{a.subnet.hostLink()},
		"nodeSelectors": []fields{{"matchLabels": fields{"kubernetes.io/hostname": a.Node.Name}}},
	}, nil)
	if err != nil {
		return err
	}
	if serving, err := a.hasBackend(); err != nil || !serving {
		return err
	}
	return a.awaitSpeakers(a.Node.Name)
}

// hasBackend reports whether the announcing node has a serving endpoint.
func (a *Announcement) hasBackend() (bool, error) {
	l := a.subnet.lab
	ctx, cancel := l.bounded()
	defer cancel()
	list, err := l.Kube.DiscoveryV1().EndpointSlices(a.namespace).List(ctx, metav1.ListOptions{LabelSelector: "kubernetes.io/service-name=" + a.name})
	if err != nil {
		return false, err
	}
	for _, slice := range list.Items {
		for _, e := range slice.Endpoints {
			if ptr.Deref(e.NodeName, "") == a.Node.Name && ptr.Deref(e.Conditions.Serving, true) {
				return true, nil
			}
		}
	}
	return false, nil
}

// awaitSpeakers waits until exactly these nodes say that they announce.
func (a *Announcement) awaitSpeakers(want string) error {
	return Poll(patience, func() error {
		nodes, err := a.subnet.lab.Kubectl("get", "servicel2statuses", "--namespace="+MetalLBNamespace,
			"--selector=metallb.io/service-name="+a.name, "--output=jsonpath={..status.node}")
		if err == nil && nodes != want {
			err = fmt.Errorf("MetalLB announces %s from %q, and not from %q", a.name, nodes, want)
		}
		return err
	})
}

func (a *Announcement) stopAdvertising() error {
	err := a.subnet.lab.withdraw(metalLBResource("l2advertisements"), MetalLBNamespace, a.poolName())
	return errors.Join(err, a.awaitSpeakers(""))
}
