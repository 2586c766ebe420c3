package lab

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// Build names a build of OVN by its Debian release.
type Build string

const (
	// ChosenBuild is the one that OVN_BIN_DIR or OVN_SUITE names, or else Debian's 25.03.
	ChosenBuild Build = ""
	// NewestBuild is Debian sid's, which is 26.03 or later.
	NewestBuild Build = "sid"
)

// dirs returns where to look for OVN's programs, and for Open vSwitch's.
func (b Build) dirs(cache string) (ovn, ovs []string) {
	suite := cmp.Or(string(b), os.Getenv("OVN_SUITE"), "trixie")
	stock := []string{filepath.Join(cache, "ovn-"+suite, "bin")}
	dir := os.Getenv("OVN_BIN_DIR")
	if dir == "" || b != ChosenBuild {
		return stock, stock
	}
	// OVN never falls back, or a typing error would test the wrong build.
	for _, near := range []string{".", "../sbin", "../bin", "../share/ovn", "../share/openvswitch"} {
		ovn = append(ovn, filepath.Join(fromRoot(dir), near))
	}
	return ovn, slices.Concat(ovn, stock)
}

// Replace ends one of OVN's programs, and starts that of another build in its place, as an upgrade does.
func (p *Process) Replace(build Build) error {
	cache, err := cacheDir()
	if err != nil {
		return err
	}
	dirs, _ := build.dirs(cache)
	name := filepath.Base(p.argv[0])
	path, found := findIn(dirs, name)
	if !found {
		return fmt.Errorf("found no %s in %v: run `make setup`", name, dirs)
	}
	if err := p.Kill(); err != nil {
		return err
	}
	p.mu.Lock()
	p.argv[0] = path
	p.mu.Unlock()
	return p.Start()
}
