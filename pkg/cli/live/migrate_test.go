package live

import (
	"os"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

func TestTheCleanupPatchIsTheOneThatIsShipped(t *testing.T) {
	NewWithT(t).Expect(os.ReadFile("../../../yamls/cleanup-patch.yaml")).To(MatchYAML(cleanupPatch))
	NewWithT(t).Expect(os.ReadFile("../../../yamls/proxy-cleanup-patch.yaml")).To(MatchYAML(proxyCleanupPatch))
}

func TestACleanupCanDoWithoutNodesThatAreDown(t *testing.T) {
	d := &appsv1.DaemonSet{Status: appsv1.DaemonSetStatus{DesiredNumberScheduled: 3, UpdatedNumberScheduled: 2, NumberAvailable: 2}}
	d.Spec.Template.Spec.Containers = []corev1.Container{{Name: "daemon", Command: []string{"sleep", "infinity"}}}
	g := NewWithT(t)
	g.Expect(HasCleanedUp(d, 0)).To(BeFalse())
	g.Expect(HasCleanedUp(d, 1)).To(BeTrue())
}
