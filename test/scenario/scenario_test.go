// Package scenario_test runs the pure layer on the files in testdata: objects
// in, rows and flows out. After a change that is meant, refresh them with
//
//	go test ./test/scenario -update
//
// and review the difference. A file's comment says what it shows. Its sections are:
//
//	flags         the controller's, one a line (optional)
//	objects.yaml  added to testdata/cluster.yaml
//	homes         an owner and the VPC that its rows are in, a line each (optional)
//	failing       a port and the IP:port that fails its TCP check, a line each (optional)
//	rows          expected: problems, rows and template variables
//	flows         expected: each node's flows (left out if there are none)
package scenario_test

import (
	"bytes"
	"flag"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/tools/txtar"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/ovnlb/ovnlb/pkg/config"
	"github.com/ovnlb/ovnlb/pkg/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/source"
)

var update = flag.Bool("update", false, "rewrite the expected sections")

func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no scenarios: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txtar"), func(t *testing.T) {
			archive, err := txtar.ParseFile(path)
			if err != nil {
				t.Fatal(err)
			}
			before := txtar.Format(archive)
			run(t, archive)
			after := txtar.Format(archive)
			if *update {
				if err := os.WriteFile(path, after, 0o644); err != nil {
					t.Fatal(err)
				}
			} else if diff := cmp.Diff(string(before), string(after)); diff != "" {
				t.Errorf("(-expected +got):\n%s", diff)
			}
		})
	}
}

// run replaces an archive's expected sections with what the code gives.
func run(t *testing.T, archive *txtar.Archive) {
	archive.Files = slices.DeleteFunc(archive.Files, func(f txtar.File) bool { return f.Name == "rows" || f.Name == "flows" })
	in := map[string]string{}
	for _, f := range archive.Files {
		in[f.Name] = string(f.Data)
	}
	settings := config.DefaultController(func(string) string { return "" })
	args := append([]string{"--ovn-nb-addr=unix:nb", "--service-cluster-ip-range=192.0.2.0/24"}, strings.Fields(in["flags"])...)
	if _, err := config.Load(settings, args, os.Stdout); err != nil {
		t.Fatal(err)
	}
	base, err := os.ReadFile("testdata/cluster.yaml")
	if err != nil {
		t.Fatal(err)
	}
	cluster := source.NewCluster(settings.SourceOptions())
	load(t, cluster, string(base)+"---\n"+in["objects.yaml"])
	if settings.OVN.SouthboundAddress != "" {
		failing := map[lb.Target]bool{}
		for port, backend := range pairs(in["failing"]) {
			failing[lb.Target{Port: port, Address: lb.Address{AddrPort: netip.MustParseAddrPort(backend)}}] = true
		}
		cluster.SetHealth(lb.HealthLive, failing, nil)
	}
	homes := pairs(in["homes"])
	rows := renderRows(cluster, func(o lb.Owner) string { return homes[o.String()] }, settings.PlanOptions(true))
	archive.Files = append(archive.Files, txtar.File{Name: "rows", Data: rows})
	if flows := renderFlows(cluster); len(flows) > 0 {
		archive.Files = append(archive.Files, txtar.File{Name: "flows", Data: flows})
	}
}

func pairs(text string) map[string]string {
	out := map[string]string{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		out[key] = value
	}
	return out
}

func load(t *testing.T, cluster *source.Cluster, documents string) {
	scheme, err := kube.NewScheme()
	if err != nil {
		t.Fatal(err)
	}
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	for document := range bytes.SplitSeq([]byte(documents), []byte("---\n")) {
		// The comment keeps a document in YAML's flow style from being taken for JSON.
		decoded, _, err := decoder.Decode(append([]byte("#\n"), document...), nil, nil)
		if err != nil {
			t.Fatalf("%v in:\n%s", err, document)
		}
		cluster.Put(object.Convert(decoded), nil)
	}
}
