//go:build !race

package cli_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/ovnlb/ovnlb/pkg/cli"
)

func TestADumpOfTenThousandServicesTakesUnder250MiB(t *testing.T) {
	const (
		service = `- apiVersion: v1
  kind: Service
  metadata: {name: s%[1]d, namespace: shop}
  spec: {clusterIP: 10.96.%[2]d.%[3]d, selector: {app: s%[1]d}, ports: [{name: http, port: 80, protocol: TCP, targetPort: 8080}]}
- apiVersion: discovery.k8s.io/v1
  kind: EndpointSlice
  metadata: {name: s%[1]d-1, namespace: shop, labels: {kubernetes.io/service-name: s%[1]d}}
  addressType: IPv4
  ports: [{name: http, port: 8080, protocol: TCP}]
  endpoints:
`
		endpoint = `  - addresses:
    - 10.%[4]d.%[2]d.%[3]d
    conditions:
      ready: true
      serving: true
      terminating: false
    nodeName: node-%[3]d
    targetRef:
      kind: Pod
      name: s%[1]d-%[4]d
      namespace: shop
      uid: 6f1c2a34-0000-4000-8000-000000000000
`
	)
	g := NewWithT(t)
	file, err := os.Create(filepath.Join(t.TempDir(), "dump.yaml"))
	g.Expect(err).NotTo(HaveOccurred())
	w := bufio.NewWriter(file)
	_, _ = w.WriteString("apiVersion: v1\nkind: List\nitems:\n") // Flush returns any error.
	for i := range 10_000 {
		_, _ = fmt.Fprintf(w, service, i, i/100, i%100+1)
		for replica := range 7 {
			_, _ = fmt.Fprintf(w, endpoint, i, i/100, i%100+1, 16+replica)
		}
	}
	g.Expect(w.Flush()).To(Succeed())
	g.Expect(file.Close()).To(Succeed())

	var out strings.Builder
	status := cli.Main(t.Context(), []string{"kubectl-ovnlb", "plan", "-f", file.Name()}, genericiooptions.IOStreams{Out: &out, ErrOut: io.Discard})
	g.Expect(status).To(BeZero())
	g.Expect(strings.Count(out.String(), "+ VIP")).To(Equal(10_000))
	// Sys never falls, so it is the most that the runtime has held. The program's own pages take 50 MiB more.
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	g.Expect(memory.Sys >> 20).To(BeNumerically("<", 200))
}
