// Package events_test shows that every problem is told, however many there are.
package events_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const reason = "AffinityClamped"

var (
	l   = &Lab{}
	ctx = context.Background()
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestEvents(t *testing.T) { Run(t, "Events") }

var _ = l.Register(lab.Options{ControlPlaneOnly: true, ServiceCIDR: lab.LargeServiceCIDR}, func() {
	for _, name := range []string{"flood", "quiet"} {
		Do(l.Apply(fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", name)))
	}
})

// addTroubled makes a Service whose affinity lasts longer than OVN allows.
func addTroubled(namespace, name string) error {
	_, err := l.Kube.CoreV1().Services(namespace).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.ServiceSpec{
			Ports:                 []corev1.ServicePort{{Port: 80}},
			SessionAffinity:       corev1.ServiceAffinityClientIP,
			SessionAffinityConfig: &corev1.SessionAffinityConfig{ClientIP: &corev1.ClientIPConfig{TimeoutSeconds: new(int32(86400))}},
		},
	}, metav1.CreateOptions{})
	return err
}

// told returns how many times each of a namespace's Services has been told.
func told(namespace string) (map[string]int32, error) {
	list, err := l.Kube.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "reason=" + reason})
	if err != nil {
		return nil, err
	}
	counts := map[string]int32{}
	for _, event := range list.Items {
		counts[event.InvolvedObject.Name] += event.Count
	}
	return counts, nil
}

var _ = Describe("Problems", func() {
	It("of 3,000 Services at a start are each told once, and another namespace's does not wait for them", func() {
		const services, writers = 3000, 4
		var group sync.WaitGroup
		errs := make([]error, writers)
		for w := range writers {
			group.Go(func() {
				for i := w; i < services && errs[w] == nil; i += writers {
					errs[w] = addTroubled("flood", fmt.Sprint("troubled-", i))
				}
			})
		}
		group.Wait()
		Do(errors.Join(errs...))
		flooded := func() (int, error) {
			counts, err := told("flood")
			return len(counts), err
		}

		l.Use()
		// The gauge counts a problem when its Event is queued, so the whole flood is ahead of the next one.
		Eventually(func() (string, error) {
			_, metrics, err := l.Controller.Get("/metrics")
			return metrics, err
		}).WithTimeout(4 * Patience).WithPolling(250 * time.Millisecond).
			Should(ContainSubstring("ovnlb_problems{reason=%q} %d\n", reason, services))
		Do(addTroubled("quiet", "latecomer"))
		Eventually(told).WithArguments("quiet").Should(HaveKey("latecomer"))
		ahead := Must(flooded())
		AddReportEntry("Events of the flood that came first", ahead)
		Expect(ahead).To(BeNumerically("<", services))

		Eventually(flooded).WithTimeout(10 * Patience).WithPolling(2 * time.Second).Should(Equal(services))
		Expect(told("flood")).To(HaveEach(BeEquivalentTo(1)))
	})

	It("that end and return are counted in the Event that they have", func() {
		l.Use()
		Do(addTroubled("default", "flapping"))
		Eventually(told).WithArguments("default").Should(HaveKeyWithValue("flapping", int32(1)))
		setTimeout := func(seconds int) {
			GinkgoHelper()
			patch := fmt.Sprintf(`{"spec": {"sessionAffinityConfig": {"clientIP": {"timeoutSeconds": %d}}}}`, seconds)
			Must(l.Kubectl("patch", "service", "flapping", "--patch", patch))
		}
		setTimeout(600)
		Eventually(l.Rows).WithArguments(ServiceOwner("flapping")).
			Should(ContainElement(HaveField("Options", HaveKeyWithValue("affinity_timeout", "600"))))
		setTimeout(86400)
		Eventually(l.Events).WithArguments("Service", "default", "flapping").Should(ConsistOf(HaveField("Count", int32(2))))
	})
})
