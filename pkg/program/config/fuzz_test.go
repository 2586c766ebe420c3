package config_test

import (
	"fmt"
	"reflect"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/ovnlb/ovnlb/pkg/program/config"
)

func FuzzDecode(f *testing.F) {
	header := func(kind string) string { return fmt.Sprintf("apiVersion: %s\nkind: %s\n", config.APIVersion, kind) }
	noEnv := func(string) string { return "" }
	programs := map[string]func() config.Settings{
		"ControllerConfiguration": func() config.Settings { return config.DefaultController(noEnv) },
		"DaemonConfiguration":     func() config.Settings { return config.DefaultDaemon(noEnv) },
	}
	write := func(t testing.TB, kind string, settings config.Settings) []byte {
		data, err := yaml.Marshal(settings)
		if err != nil {
			t.Fatal(err)
		}
		return append([]byte(header(kind)), data...)
	}
	for kind, defaults := range programs {
		full := write(f, kind, defaults())
		if errs := config.Decode(full, defaults()); len(errs) > 0 {
			f.Fatalf("the default %s is refused: %v", kind, errs)
		}
		f.Add(full)
		for _, rest := range []string{"", "unknown: 1", "---\na: b", "leaderElection: [1]", "leaderElection: {retryPeriod: 1x}", "a: &a [*a]", "1: {2: 3}"} {
			f.Add([]byte(header(kind) + rest))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for kind, defaults := range programs {
			first, second := defaults(), defaults()
			if len(config.Decode(data, first)) > 0 {
				continue
			}
			if errs := config.Decode(data, second); len(errs) > 0 || !reflect.DeepEqual(first, second) {
				t.Errorf("%s is read as %+v, and then as %+v, %v", kind, first, second, errs)
			}
			if errs := config.Decode(write(t, kind, first), defaults()); len(errs) > 0 {
				t.Errorf("%+v is accepted, but not once written out: %v", first, errs)
			}
		}
	})
}
