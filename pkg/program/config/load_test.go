package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

const (
	header     = "apiVersion: ovnlb.io/v1\nkind: ControllerConfiguration\n"
	northbound = "--ovn-nb-addr=tcp:192.0.2.1:6641"
)

// environment is a getenv with these NAME=value pairs.
func environment(pairs ...string) func(string) string {
	return func(name string) string {
		for _, pair := range pairs {
			if value, found := strings.CutPrefix(pair, name+"="); found {
				return value
			}
		}
		return ""
	}
}

func configFlag(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return "--config=" + path
}

func mustLoad(t *testing.T, settings Settings, wantRun bool, args ...string) (stdout string) {
	t.Helper()
	var out strings.Builder
	if run, err := Load(settings, args, &out); err != nil || run != wantRun {
		t.Fatalf("Load(%q) = %t, %v; want %t", args, run, err, wantRun)
	}
	return out.String()
}

func TestFlagsOverrideTheFileAndTheFileTheEnvironment(t *testing.T) {
	c := DefaultController(environment("OVN_DB_IPS=192.0.2.1", "POD_NAMESPACE=from-env"))
	file := configFlag(t, header+"locality: template\npreferLocal: true\nnodeSwitch: from-file\nleaderElection: {resourceNamespace: from-file}\nhealthCheck: {interval: 7s}\n")
	// A flag wins on either side of --config, and also when it gives the default.
	mustLoad(t, c, true, "--locality", "native", file, "--enable-ovn-lb-prefer-local=false")

	want := DefaultController(environment("OVN_DB_IPS=192.0.2.1"))
	want.Locality, want.NodeSwitch, want.LeaderElection.ResourceNamespace = lb.ModeNative, "from-file", "from-file"
	want.HealthCheck.Interval.Duration = 7 * time.Second
	if !reflect.DeepEqual(c, want) {
		t.Errorf("got  %+v\nwant %+v", c, want)
	}
}

func TestOnlyAListOfMembersIsExtended(t *testing.T) {
	for env, want := range map[string]string{
		"":                     "",
		"OVN_DB_IPS=192.0.2.1": "kube-system",
		"OVN_DB_IPS=192.0.2.1;POD_NAMESPACE=mine":             "kube-system",
		"OVN_DB_IPS=192.0.2.1;KUBE_OVN_NAMESPACE=ovn":         "ovn",
		"OVN_DB_IPS=192.0.2.1;OVN_NB_ADDR=tcp:192.0.2.9:6641": "",
	} {
		if got := DefaultController(environment(strings.Split(env, ";")...)).OVN.CentralNamespace; got != want {
			t.Errorf("%s: got %q, want %q", env, got, want)
		}
	}
}

func TestAddressesFromTheEnvironment(t *testing.T) {
	for env, want := range map[string][2]string{
		"":                                     {"", ""},
		"OVN_NB_SERVICE_HOST=192.0.2.9":        {"", ""},
		"OVN_DB_IPS=192.0.2.1, 2001:db8::1,":   {"tcp:[192.0.2.1]:6641,tcp:[2001:db8::1]:6641", "tcp:[192.0.2.1]:6642,tcp:[2001:db8::1]:6642"},
		"OVN_DB_IPS=192.0.2.1;ENABLE_SSL=true": {"ssl:[192.0.2.1]:6641", "ssl:[192.0.2.1]:6642"},
		"OVN_DB_IPS=192.0.2.1;KUBE_OVN_SB_PORT=7;OVN_NB_ADDR=unix:/nb": {"unix:/nb", "tcp:[192.0.2.1]:7"},
	} {
		o := DefaultController(environment(strings.Split(env, ";")...)).OVN
		if got := [2]string{o.NorthboundAddress, o.SouthboundAddress}; got != want {
			t.Errorf("%s: got %q, want %q", env, got, want)
		}
	}
}

func TestAWrittenFileLoadsToTheSameSettings(t *testing.T) {
	for _, test := range []struct {
		written, read Settings
		args          []string
	}{
		{DefaultController(environment()), DefaultController(environment("POD_NAMESPACE=other")), []string{
			northbound, "--enable-external-ips=false", "--leader-elect-retry-period=1.5s", "--listen-address=[::1]:9", "--cluster-router=123", "--node-switch=no",
		}},
		{DefaultDaemon(environment("NODE_NAME=node-1")), DefaultDaemon(environment()), []string{"--ovs-run-dir=/run/with space"}},
	} {
		path := filepath.Join(t.TempDir(), "written.yaml")
		mustLoad(t, test.written, false, append(test.args, "--write-config-to="+path)...)
		mustLoad(t, test.read, true, "--config="+path)
		if !reflect.DeepEqual(test.read, test.written) {
			t.Errorf("read  %+v\nwrote %+v", test.read, test.written)
		}
	}
}

func TestAFileToStartFromNeedsNoAddress(t *testing.T) {
	if out := mustLoad(t, DefaultController(environment()), false, "--write-config-to", "-"); !strings.HasPrefix(out, header) {
		t.Errorf("wrote %q", out)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const plain = header + "preferLocal: true\novn:\n  timeoutSeconds: 9\n"
	utf16 := "\xff\xfe"
	for _, r := range plain {
		utf16 += string(r) + "\x00"
	}
	for name, content := range map[string]string{
		"CRLF and BOM":    "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"UTF-16":          utf16,
		"empty documents": "# mine\n---\n" + plain + "---\n# nothing\n",
		"empty section":   plain + "healthCheck:\n",
		"JSON with tabs":  "{\n\t\"apiVersion\": \"ovnlb.io/v1\",\n\t\"kind\": \"ControllerConfiguration\",\n\t\"preferLocal\": true,\n\t\"ovn\": {\"timeoutSeconds\": 9}\n}",
	} {
		t.Run(name, func(t *testing.T) {
			c := DefaultController(environment())
			mustLoad(t, c, true, northbound, configFlag(t, content))
			if !c.PreferLocal || c.OVN.Timeout != 9 || c.HealthCheck.FailureCount != 3 {
				t.Errorf("got %+v", c)
			}
		})
	}
}

func TestEveryMistakeIsNamedOnce(t *testing.T) {
	for name, test := range map[string]struct {
		daemon bool
		file   string
		args   []string
		want   []string
	}{
		"unknown keys": {file: header + "preferlocal: true\novn: {timeout: 3}\n", want: []string{`unknown key "ovn.timeout"`, `unknown key "preferlocal"`}},
		"wrong types": {file: header + "healthCheck: {interval: 5}\novn: []\npreferLocal: maybe\n", want: []string{
			"healthCheck.interval: 5 is not a valid duration", "ovn: expected keys and values", `preferLocal: "maybe" is not a valid bool`,
		}},
		"another version":   {file: "apiVersion: ovnlb.io/v2\nkind: ControllerConfiguration\n", want: []string{"apiVersion must be ovnlb.io/v1"}},
		"the other program": {daemon: true, file: header, args: []string{"--node-name=n"}, want: []string{"kind must be DaemonConfiguration"}},
		"a repeated key":    {file: header + "locality: native\nlocality: template\n", want: []string{"yaml: unmarshal errors", `line 4: mapping key "locality" already defined`}},
		"a Markdown fence":  {file: "```yaml\n" + header + "```\n", want: []string{"line 1: a Markdown fence"}},
		"a no-break space":  {file: strings.Replace(header, " ", "\u00a0", 1), want: []string{"line 1: a no-break space"}},
		"a tab":             {file: header + "ovn:\n\ttimeoutSeconds: 9\n", want: []string{"line 4: a tab in the indentation"}},
		"a quoted number":   {file: header + "ovn: {timeoutSeconds: '9'}\n", want: []string{`"9" is not a valid int; write it without quotes`}},
		"two documents":     {file: header + "---\n" + header, want: []string{"line 3: a second document"}},
		"only a comment":    {file: "# nothing\n", want: []string{"the file is empty"}},
		"a huge file":       {file: header + strings.Repeat("#", maxFileSize), want: []string{"larger than 1 MiB"}},
		"a missing file":    {args: []string{"--config=/no/such/file"}, want: []string{"--config: open /no/such/file"}},
		"bad flags": {args: []string{"--colour", "red", "--leader-elect", "false", "--ovn-timeout=soon"}, want: []string{
			"unknown flag: --colour", `unexpected argument "false"`, `--ovn-timeout: "soon" is not a valid int`,
		}},
		"bad values": {file: header + "locality: nearby\n", args: []string{"--enable-pprof", "--ovn-sb-addr=192.0.2.1:6642", "--service-cluster-ip-range=10.96.0.0", "--health-check-interval=1500ms"}, want: []string{
			"--enable-pprof (enablePprof): needs --listen-address", "--ovn-sb-addr (ovn.southboundAddress)", "--locality (locality)",
			"--service-cluster-ip-range (serviceClusterIPRange)", "--health-check-interval (healthCheck.interval)",
		}},
		"no certificate": {args: []string{"--ovn-nb-addr=ssl:192.0.2.1:6641", "--tls-dir=/no/such/dir"}, want: []string{"--tls-dir (ovn.tlsDir)"}},
		"no address":     {args: []string{"--ovn-nb-addr="}, want: []string{"--ovn-nb-addr (ovn.northboundAddress): is required"}},
		"a short lease":  {args: []string{"--leader-elect-lease-duration=10.5s"}, want: []string{"--leader-elect-lease-duration"}},
		"no node":        {daemon: true, args: []string{"--listen-address=10681"}, want: []string{`"10681" is not HOST:PORT`, "--node-name (nodeName): is required"}},
	} {
		t.Run(name, func(t *testing.T) {
			var settings Settings = DefaultController(environment("OVN_NB_ADDR=tcp:192.0.2.1:6641"))
			if test.daemon {
				settings = DefaultDaemon(environment())
			}
			if test.file != "" {
				test.args = append(test.args, configFlag(t, test.file))
			}
			run, err := Load(settings, test.args, new(strings.Builder))
			if run || err == nil {
				t.Fatalf("Load = %t, %v", run, err)
			}
			lines := strings.Split(err.Error(), "\n")
			if len(lines) != len(test.want) {
				t.Fatalf("got %q, want %q", lines, test.want)
			}
			for i, want := range test.want {
				if !strings.Contains(lines[i], want) {
					t.Errorf("got %q, want %q", lines[i], want)
				}
			}
		})
	}
}

func TestHelpAndVersionNeedNoSettings(t *testing.T) {
	help := mustLoad(t, DefaultController(environment()), false, "-h")
	for _, title := range []string{"Cluster", "OVN", "Load balancing", "Leader election", "Serving", "General"} {
		if !strings.Contains(help, "\n"+title+" flags:\n") {
			t.Errorf("--help has no group %s", title)
		}
	}
	if words := strings.Fields(mustLoad(t, DefaultDaemon(environment()), false, "--version")); len(words) != 2 || words[0] != "ovnlb-daemon" {
		t.Errorf("--version printed %q", words)
	}
}
