package config

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

func TestOwnerMetricsAreOptInAndCapped(t *testing.T) {
	const listen = "--listen-address=:10681"
	d := DefaultDaemon(environment("NODE_NAME=n1"))
	if owners := d.CountedOwners(); owners != nil {
		t.Errorf("by default %v are counted", owners)
	}
	mustLoad(t, d, true, listen, "--owner-metrics=Service/shop/web, SwitchLBRule/db")
	if want := []lb.Owner{lb.ServiceOwner("shop", "web"), {Kind: lb.Rule, Name: "db"}}; !slices.Equal(d.CountedOwners(), want) {
		t.Errorf("got %v, want %v", d.CountedOwners(), want)
	}
	for want, args := range map[string][]string{
		`"svc/web" is not Service/NAMESPACE/NAME`: {listen, "--owner-metrics=svc/web"},
		"has 101 owners; the limit is 100":        {listen, "--owner-metrics=Service/a/b" + strings.Repeat(",Service/a/b", 100)},
		"needs --listen-address":                  {"--owner-metrics=Service/a/b"},
	} {
		if _, err := Load(DefaultDaemon(environment("NODE_NAME=n1")), args, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
