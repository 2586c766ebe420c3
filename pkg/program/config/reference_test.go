package config

import (
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

func readFileOfRepo(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile("../../../" + path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// keysByAddress finds the key of each setting, by the address that its flag also points to.
func keysByAddress(prefix string, section reflect.Value, keys map[uintptr]string) {
	for _, field := range reflect.VisibleFields(section.Type()) {
		key, value := field.Tag.Get("json"), section.FieldByIndex(field.Index)
		switch {
		case key == "":
		case value.Kind() == reflect.Struct && value.Type().PkgPath() == section.Type().PkgPath():
			keysByAddress(prefix+key+".", value, keys)
		default:
			keys[value.Addr().Pointer()] = prefix + key
		}
	}
}

func TestTheReferenceHasEachFlagWithItsKeyAndDefault(t *testing.T) {
	documented := map[string][2]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `--([a-z-]+)` \\|([^|]*)\\|([^|]*)\\|").FindAllStringSubmatch(readFileOfRepo(t, "docs/reference.md"), -1) {
		documented[row[1]] = [2]string{strings.Trim(row[2], " `"), strings.Trim(row[3], " `")}
	}
	stale := maps.Clone(documented)
	for _, settings := range []Settings{DefaultController(environment()), DefaultDaemon(environment()), DefaultProxy(environment())} {
		keys := map[uintptr]string{}
		keysByAddress("", reflect.ValueOf(settings).Elem(), keys)
		for _, g := range append(settings.groups(), new(general).group()) {
			g.flags.VisitAll(func(f *pflag.Flag) {
				address := reflect.ValueOf(f.Value).Pointer()
				want := [2]string{keys[address], f.DefValue}
				got, found := documented[f.Name]
				if !found || got[0] != want[0] || want[0] != "" && got != want {
					t.Errorf("--%s: the reference has %q, want %q", f.Name, got, want)
				}
				delete(keys, address)
				delete(stale, f.Name)
			})
		}
		if len(keys) > 0 {
			t.Errorf("keys with no flag: %v", slices.Collect(maps.Values(keys)))
		}
	}
	if len(stale) > 0 {
		t.Errorf("the reference has flags that do not exist: %v", stale)
	}
}

func TestTheReferenceHasEachVariableReasonAndAnnotation(t *testing.T) {
	var names []string
	getenv := func(name string) string {
		names = append(names, name)
		return environment("OVN_DB_IPS=192.0.2.1")(name)
	}
	DefaultController(getenv)
	DefaultDaemon(getenv)
	for _, reason := range lb.Reasons() {
		names = append(names, string(reason))
	}
	for _, match := range regexp.MustCompile(`(?:Annotation|Label)\w+ += "(.+)"`).FindAllStringSubmatch(readFileOfRepo(t, "pkg/cluster/apis/names.go"), -1) {
		names = append(names, match[1])
	}
	reference := readFileOfRepo(t, "docs/reference.md")
	for _, name := range names {
		if !strings.Contains(reference, "`"+name+"`") {
			t.Errorf("the reference does not name %s", name)
		}
	}
}
