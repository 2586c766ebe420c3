package affinity_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var tableNumber = regexp.MustCompile(`(table=|resubmit\(,)(\d+)`)

// shifted returns flows as they would be if OVN's stages had moved by some tables.
func shifted(flows []string, by int) string {
	return tableNumber.ReplaceAllStringFunc(strings.Join(flows, "\n"), func(text string) string {
		found := tableNumber.FindStringSubmatch(text)
		return fmt.Sprint(found[1], Must(strconv.Atoi(found[2]))+by)
	})
}

var _ = Describe("The daemon's flows, left in the wrong tables by an upgrade of OVN,", func() {
	It("let no packet past an ACL, and send none twice", func() {
		l.Use(PreferLocal, "--strict-internal-traffic-policy")
		denied, allowed := web[0], web[1]
		owners := []*owner{givenService("denied", "", "", false), givenService("allowed", "", byHash, false)}
		setBackends(owners[:1], denied)
		setBackends(owners[1:], allowed)
		awaitOurFlows()
		flows := Must(n1.Flows("br-int"))
		Do(n1.Daemon.Stop())
		DeferCleanup(func() { Do(Must(n1.StartDaemon(lab.ProgramOptions{})).WaitReady()) })
		match := fmt.Sprintf("ip4.dst == %s && udp", denied.IPs.V4())
		Must(l.NBCtl("--wait=hv", "--apply-after-lb", "acl-add", lab.DefaultSubnet, "from-lport", "2000", match, "drop"))
		DeferCleanup(l.NBCtl, "acl-del", lab.DefaultSubnet, "from-lport", "2000", match)

		file := filepath.Join(GinkgoT().TempDir(), "flows")
		for by := -3; by <= 8; by++ {
			Must(n1.OFCtl("del-flows", "br-int", "cookie="+lab.FlowCookie+"/-1"))
			Do(os.WriteFile(file, []byte(shifted(flows, by)), 0o600))
			Must(n1.OFCtl("-O", "OpenFlow15", "add-flows", "br-int", file))
			source := sources[by+3].V4()
			heard := map[*lab.Pod]int{denied: denied.Heard(source), allowed: allowed.Heard(source)}
			// The first datagram makes the pin, and the second follows it.
			for range 2 {
				crowd.Connect(Port80(owners[0].vips[:1], lab.UDP).As(sources[by+3])[0].Once().Within(Glance / 10))
			}
			Expect(crowd.Connect(Port80(owners[1].vips[:1], lab.UDP).As(sources[by+3])[0].Once()).Server).To(Equal(allowed.Name), "moved by %d", by)
			Expect(allowed.Heard(source)).To(Equal(heard[allowed]+1), "moved by %d", by)
			Expect(denied.Heard(source)).To(Equal(heard[denied]), "moved by %d", by)
		}
	})
})
