package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

var (
	ovnPrograms = []string{
		"ovn-northd", "ovn-controller", "ovn-nbctl", "ovn-sbctl", "ovn-appctl", "ovn-trace",
		"ovn-nb.ovsschema", "ovn-sb.ovsschema",
	}
	ovsPrograms = []string{
		"ovs-vswitchd", "ovs-vsctl", "ovs-ofctl", "ovs-appctl",
		"ovsdb-server", "ovsdb-tool", "ovsdb-client", "vswitch.ovsschema",
	}
	kubernetesPrograms = []string{"etcd", "kube-apiserver", "kube-controller-manager", "kubectl"}
)

// Program returns the path of a program or schema of OVN, Open vSwitch, Kubernetes or etcd.
func (l *Lab) Program(name string) string { return filepath.Join(l.Dir, "bin", name) }

// linkPrograms gathers everything that the lab runs in one directory, which then serves as a PATH.
func (l *Lab) linkPrograms() error {
	cache, err := cacheDir()
	if err != nil {
		return err
	}
	ovnDirs, ovsDirs := l.options.Build.dirs(cache)
	if err := os.MkdirAll(l.Program(""), 0o755); err != nil {
		return err
	}
	return errors.Join(l.link(ovnPrograms, ovnDirs), l.link(ovsPrograms, ovsDirs), l.link(kubernetesPrograms, kubernetesDirs(cache)))
}

func kubernetesDirs(cache string) []string {
	dirs := []string{filepath.Join(cache, "kubernetes", "bin"), filepath.Join(cache, "etcd", "bin")}
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" {
		return append([]string{fromRoot(dir)}, dirs...)
	}
	return dirs
}

func (l *Lab) link(names, dirs []string) error {
	var missing []string
	for _, name := range names {
		path, found := findIn(dirs, name)
		if !found {
			missing = append(missing, name)
		} else if err := os.Symlink(path, l.Program(name)); err != nil {
			return err
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("found no %s in %s: run `make setup`, and check OVN_BIN_DIR and KUBEBUILDER_ASSETS",
			strings.Join(missing, ", "), strings.Join(dirs, ", "))
	}
	return nil
}

func findIn(dirs []string, name string) (path string, found bool) {
	for _, dir := range dirs {
		path := filepath.Join(dir, name)
		if _, err := os.Stat(path); err == nil {
			return path, true
		}
	}
	return "", false
}

// cacheDir agrees with hack/setup.sh.
func cacheDir() (string, error) {
	if dir := os.Getenv("OVNLB_CACHE"); dir != "" {
		return fromRoot(dir), nil
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "ovnlb"), err
}

// RepoPath returns the path of a file in the checkout that holds the working directory.
func RepoPath(elem ...string) string {
	relative := filepath.Join(elem...)
	dir, err := os.Getwd()
	for ; err == nil && dir != "/"; dir = filepath.Dir(dir) {
		if _, found := findIn([]string{dir}, "go.mod"); found {
			return filepath.Join(dir, relative)
		}
	}
	return relative
}

// fromRoot reads a relative path as make does, although go test runs each suite in its own directory.
func fromRoot(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return RepoPath(path)
}

// Binary returns the path of one of ovnlb's built programs.
func Binary(name string) (string, error) {
	dir := os.Getenv("OVNLB_BIN_DIR")
	if dir == "" {
		dir = "bin"
	}
	path, found := findIn([]string{fromRoot(dir)}, name)
	if !found {
		return "", fmt.Errorf("found no %s in %s: run `make build`, or set OVNLB_BIN_DIR", name, fromRoot(dir))
	}
	return path, nil
}
