package live

import (
	"os"
	"testing"

	. "github.com/onsi/gomega"
)

func TestTheCleanupPatchIsTheOneThatIsShipped(t *testing.T) {
	NewWithT(t).Expect(os.ReadFile("../../../yamls/cleanup-patch.yaml")).To(MatchYAML(cleanupPatch))
	NewWithT(t).Expect(os.ReadFile("../../../yamls/proxy-cleanup-patch.yaml")).To(MatchYAML(proxyCleanupPatch))
}
