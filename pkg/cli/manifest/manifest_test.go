package manifest_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ovnlb/ovnlb/pkg/cli/manifest"
)

const (
	web = `apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  ports:
    - port: 53
    - port: 80
`
	webJSON = `{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "annotations": {"a": "\/\ud83d\ude00"}}, "spec": {"ports": [{"port": 53}, {"port": 80}]}}`
)

// reader keeps what it takes.
type reader struct {
	manifest.Reader
	Objects []manifest.Object
}

func newReader(t testing.TB) *reader {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	r := &reader{Reader: manifest.Reader{Scheme: scheme, Kinds: []schema.GroupVersionKind{corev1.SchemeGroupVersion.WithKind("Service")}, Strict: []string{"Service"}}}
	r.Take = func(o manifest.Object) { r.Objects = append(r.Objects, o) }
	return r
}

func TestForms(t *testing.T) {
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) string {
		text, err := unicode.UTF16(order, mark).NewEncoder().String("# “café” — naïve\r\n" + strings.ReplaceAll(web, "\n", "\r\n"))
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	// Two of these make a List too large to be parsed in one piece.
	bulk := `{"apiVersion": "v1", "kind": "Secret", "data": "` + strings.Repeat("x", 2<<20) + `"}`
	item := "- " + strings.ReplaceAll(strings.TrimSpace(web), "\n", "\n  ") + "\n"
	const untyped = `{"metadata": {"name": "web"}, "spec": {"ports": [{"port": 53}, {"port": 80}]}}`
	for name, c := range map[string]struct {
		text  string
		lines []int
	}{
		"plain":            {web, []int{1}},
		"BOM and CRLF":     {"\ufeff# web\r\n" + strings.ReplaceAll(web, "\n", "\r\n"), []int{2}},
		"UTF-16":           {utf16(unicode.LittleEndian, unicode.UseBOM), []int{2}},
		"UTF-16BE":         {utf16(unicode.BigEndian, unicode.UseBOM), []int{2}},
		"Latin-1 comment":  {"# caf\xe9\n" + web, []int{2}},
		"joined files":     {"\ufeff" + web + "\ufeff---\n" + web, []int{1, 10}},
		"empty documents":  {"%YAML 1.2\n---\n# none\n--- # next\n" + web + "...\n---\n", []int{5}},
		"unrelated kinds":  {"{apiVersion: serving.knative.dev/v1, kind: Service, spec: 1}\n---\n{apiVersion: v1, kind: Pod, spec: {a: 1, a: 2}}\n---\n" + web, []int{5}},
		"List":             {"apiVersion: v1\nkind: List\nitems:\n- " + strings.ReplaceAll(web, "\n", "\n  "), []int{4}},
		"typed list":       {"apiVersion: v1\nkind: ServiceList\nitems:\n- {metadata: {name: web}, spec: {ports: [{port: 53}, {port: 80}]}}", []int{4}},
		"long List":        {"apiVersion: v1\nitems:\n" + item + "- " + bulk + "\n# more\n- " + bulk + "\n" + item + "kind: List\n---\n" + web, []int{3, 14, 24}},
		"long typed list":  {"items:\n\n  - " + bulk + "\n  -\n    " + untyped + "\n  - " + bulk + "\napiVersion: v1\nkind: ServiceList", []int{5}},
		"long JSON List":   {"{\"apiVersion\": \"v1\",\n\"items\": [" + bulk + ",\n" + untyped + ",\n" + bulk + "],\n\"kind\": \"ServiceList\"}\n" + webJSON, []int{3, 6}},
		"long JSON array":  {"[" + bulk + "," + bulk + ",\n" + webJSON + "]", []int{2}},
		"anchors":          {"apiVersion: v1\nkind: Service\nmetadata: {name: web, labels: {1: 2024-01-01}}\nspec: {publishNotReadyAddresses: yes, ports: [&p {port: 53}, {<<: *p, port: 80}]}", []int{1}},
		"JSON stream":      {webJSON + "\n\t" + webJSON, []int{1, 2}},
		"JSON array":       {"[\n" + webJSON + "\n]", []int{2}},
		"JSON and YAML":    {`{"apiVersion": "v1", "kind": "Pod"}` + "\n---\n" + web, []int{3}},
		"a newer status":   {web + "status: {novelty: 1}", []int{1}},
		"values of charts": {"replicas: 2\n---\n" + web, []int{3}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newReader(t)
			r.Read("f", []byte(c.text))
			var lines []int
			for _, o := range r.Objects {
				if s := o.Object.(*corev1.Service); s.Name != "web" || len(s.Spec.Ports) != 2 || s.Spec.Ports[1].Port != 80 {
					t.Errorf("misread: %v", s)
				}
				lines = append(lines, o.Line)
			}
			if len(r.Errors) > 0 || !slices.Equal(lines, c.lines) {
				t.Errorf("got objects at %v, want %v; errors: %v", lines, c.lines, r.Errors)
			}
		})
	}
}

func TestMistakes(t *testing.T) {
	edit := func(from, to string) string { return web + "---\n" + strings.Replace(web, from, to, 1) }
	for _, c := range []struct{ text, want string }{
		{edit("port: 80", `port: "80"`), `f:17: Service: spec.ports[1].port: found "80", and expected a whole number`},
		{edit("port: 80", "port: 99999999999"), "f:17: Service: spec.ports[1].port: found 99999999999"},
		{edit("port: 80", "targetPort: [80]"), "f:17: Service: spec.ports[1].targetPort: found a list"},
		{edit("name: web", "name: no"), "f:13: Service: metadata.name: found false, and expected a string"},
		{edit("port: 80", "prot: 80"), "f:17: Service: unknown field spec.ports[1].prot"},
		{edit("    - port: 80", "\t- port: 80"), "f:17: a tab in the indentation"},
		{edit("    - port: 80", "   - port: 80"), "f:17: did not find expected key"},
		{edit("port: 80", "port: *none"), "f:17: unknown anchor"},
		{edit("  name: web", "  {{- include \"name\" . }}"), "f:13: this is a template"},
		{edit("name: web", "name: {{ .Release.Name }}"), "f:13: this is a template"},
		{edit("name: web", "labels: {}"), "f:10: Service: metadata.name is missing"},
		{edit("kind: Service", "kind: service"), `f:10: "service" of "v1" does not exist`},
		{edit("apiVersion: v1", "apiVersion: apps/v1"), `f:10: "Service" of "apps/v1" does not exist`},
		{edit("kind: Service", "Kind: Service"), "f:10: kind is missing"},
		{edit("apiVersion: v1", "apiVersion:\u00a0v1"), "f:10: a no-break space"},
		{"```yaml\n" + web + "```\n", "f:1: a Markdown fence"},
		{"// web\n" + webJSON, "f:1: a // comment"},
		{web + web, `f:9: mapping key "apiVersion" already defined`},
		{"{\n\"kind\": \"Service\"\n\"apiVersion\": \"v1\"}", "f:3: bad JSON"},
		{"{\n\"kind\": \"Service\",\n", "bad JSON"},
		{strings.Replace(webJSON, `{"port": 80}`, "\n\n{\"port\": true}", 1), "f:3: Service: spec.ports[1].port: found true"},
		{"NAME TYPE\nweb ClusterIP\n", "f:1: expected an object"},
		{"a\x00:\x00", "save it as UTF-8"},
		{"\x7fELF\x02\x01", "f:1: the control character"},
		{"&a [*a, *a]", "f:1: "},
	} {
		r := newReader(t)
		r.Read("f", []byte(c.text))
		if got := fmt.Sprint(errors.Join(r.Errors...)); !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q, for:\n%s", got, c.want, c.text)
		}
	}
}

// Decoding any of these would take gigabytes or hours. What is allocated stands in for the time.
func TestLimits(t *testing.T) {
	nested := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 20 {
		nested += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	var keys strings.Builder
	for i := range 10_001 {
		fmt.Fprintf(&keys, "k%d: 1\n", i)
	}
	const aliases, size = "aliases stand for more than the limit of 4 MiB", "f:1: an object larger than the limit of 3 MiB"
	const marks = "an object with more than the limit of 250000 lines and punctuation marks"
	dense := "[" + strings.Repeat("1,", 2<<20) + "1]"
	for name, c := range map[string]struct{ text, want string }{
		"nested aliases":         {nested + "kind: List\nitems: *a20", aliases},
		"a long value, aliased":  {web + "a: &a " + strings.Repeat("x", 500_000) + "\nb: [" + strings.Repeat("*a, ", 5000) + "]", "f:10: the file's " + aliases},
		"aliases in many parts":  {strings.Repeat("---\n{apiVersion: v1, kind: Pod, a: &a "+strings.Repeat("x", 1000)+", b: ["+strings.Repeat("*a, ", 1000)+"]}\n", 100), aliases},
		"a skipped kind":         {"apiVersion: v1\nkind: Pod\nspec: " + dense, size},
		"a skipped kind's JSON":  {`{"apiVersion": "v1", "kind": "Pod", "spec": ` + dense + "}", size},
		"items of no List":       {`{"apiVersion": "v1", "kind": "Pod", "items": ` + dense + "}", size},
		"an item":                {"kind: List\nitems:\n- {}\n- " + dense, "f:4: an object larger"},
		"many values":            {web + "---\napiVersion: v1\nkind: Pod\nspec: {" + strings.Repeat("a,", 1<<20) + "}", marks},
		"many values in JSON":    {`{"apiVersion": "v1", "kind": "Pod", "spec": [` + strings.Repeat("1,", 1<<20) + "1]}", marks},
		"many values in an item": {"kind: List\nitems:\n- {}\n- [" + strings.Repeat("[[]],", 1<<19) + "]", "f:4: " + marks},
		"depth":                  {"a: " + strings.Repeat("[", 101) + strings.Repeat("]", 101), "f:1: nested deeper than the limit of 100"},
		"keys":                   {keys.String(), "f:1: a map with more than the limit of 10000 keys"},
		"repeated keys":          {strings.Repeat("a: 1\n", 9000), `mapping key "a" already defined`},
	} {
		var before, after goruntime.MemStats
		r, data := newReader(t), []byte(c.text)
		goruntime.ReadMemStats(&before)
		r.Read("f", data)
		goruntime.ReadMemStats(&after)
		if mib := (after.TotalAlloc - before.TotalAlloc) >> 20; len(r.Errors) != 1 || !strings.Contains(r.Errors[0].Error(), c.want) || mib > 64 {
			t.Errorf("%s: got %.300q after %d MiB, want %q", name, r.Errors, mib, c.want)
		}
	}
}

func TestOneMistakeHidesNoOther(t *testing.T) {
	r := newReader(t)
	r.Read("f", []byte("a: [\n---\n"+web+"---\nkind: Service\n"))
	if len(r.Errors) != 2 || len(r.Objects) != 1 {
		t.Errorf("got %d objects and the errors %v", len(r.Objects), r.Errors)
	}
}

func TestDirectories(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"a.YML": web, "b.json": webJSON, "README.md": "# no", "sub/c.yaml": web, ".git/d.yaml": "["} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	for recursive, want := range map[bool]int{false: 2, true: 3} {
		r := newReader(t)
		if r.ReadPath(dir, recursive, nil); len(r.Objects) != want || len(r.Errors) > 0 {
			t.Errorf("recursive %t: got %d objects, want %d; errors: %v", recursive, len(r.Objects), want, r.Errors)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(web)
	f.Add(webJSON)
	f.Fuzz(func(t *testing.T, text string) {
		r := newReader(t)
		r.Read("f", []byte(text))
		for _, err := range r.Errors {
			if !strings.HasPrefix(err.Error(), "f:") || strings.HasPrefix(err.Error(), "f:0:") {
				t.Errorf("no line in %q", err)
			}
		}
	})
}
