// Package scenario_test plays the files in testdata: objects in, rows and flows out.
// After a change that is meant, refresh them with
//
//	go test ./test/scenario -update
//
// and review the difference. A file's comment says what it shows. It may begin with a section "flags",
// which holds the controller's. Every other section is a step, and any words after its name are a remark:
//
//	objects.yaml  the first objects, beside those of testdata/cluster.yaml
//	edit          objects that are added or replaced
//	delete        objects that are deleted; the kind and the name are enough
//	ovn           the build of OVN that the southbound database shows from now on, or "away"
//	failing       the checks that fail from now on: a port and an IP:port on each line
//	chassis       the chassis that are registered from now on: an ID and a host name on each line, sorted
//	router-port   a VPC, a Subnet and a MAC: the one port of that VPC's router from now on
//	wait          the time that passes, such as 10s
//	restart       the controller and the daemons start anew; the rows and flows stay
//	wipe          the northbound database is emptied
//
// The sections "rows" and "flows" hold what is expected. After the first step that has objects they are
// whole. After a later one they hold the lines that it changes, and are left out if there are none.
package scenario_test

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/tools/txtar"

	"github.com/ovnlb/ovnlb/test/driver"
)

var update = flag.Bool("update", false, "rewrite the expected sections")

var server driver.Server

func TestMain(m *testing.M) {
	os.Exit(driver.Serve(func(started driver.Server) int {
		server = started
		return m.Run()
	}))
}

func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no scenarios: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txtar"), func(t *testing.T) {
			archive, err := txtar.ParseFile(path)
			must(t, err)
			before := txtar.Format(archive)
			archive.Files = play(t, archive.Files)
			after := txtar.Format(archive)
			if *update {
				must(t, os.WriteFile(path, after, 0o644))
			} else if diff := cmp.Diff(string(before), string(after)); diff != "" {
				t.Errorf("(-expected +got):\n%s", diff)
			}
		})
	}
}

// play returns the sections, with the expected ones replaced by what the code gives.
func play(t *testing.T, sections []txtar.File) []txtar.File {
	sections = slices.DeleteFunc(sections, func(f txtar.File) bool { return f.Name == "rows" || f.Name == "flows" })
	var played []txtar.File
	var flags []string
	if sections[0].Name == "flags" {
		flags = strings.Fields(string(sections[0].Data))
		played = append(played, sections[0])
		sections = sections[1:]
	}
	c := newStage(t, flags)
	shown := map[string][]line{}
	for _, section := range sections {
		step, _, _ := strings.Cut(section.Name, " ")
		c.take(step, string(section.Data))
		played = append(played, section)
		if len(c.objects) == 0 {
			continue
		}
		c.settle()
		first := len(shown) == 0
		for _, result := range []struct {
			name  string
			lines []line
		}{{"rows", renderRows(c.controller)}, {"flows", renderFlows(c.daemons)}} {
			text := changes(shown[result.name], result.lines)
			if first {
				text = whole(result.lines)
			}
			if text != "" {
				played = append(played, txtar.File{Name: result.name, Data: []byte(text)})
			}
			shown[result.name] = result.lines
		}
	}
	return played
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
