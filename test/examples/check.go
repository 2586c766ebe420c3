package examples

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	connections = 30
	// settleTime is how long ovnlb and OVN get to act on a manifest.
	settleTime = 15 * time.Second
)

// check is what one client should see.
type check struct {
	label   string
	from    *lab.Host
	to      netip.Addr
	source  netip.Addr
	meaning string
	// want names the pods that must all answer or, if sticky, of which exactly one must.
	want   []string
	sticky bool
	// port is 80 unless it is set.
	port uint16
	// count is how many connections to make, if not the usual number.
	count int
}

func (c check) sample(timeout time.Duration) lab.Sample {
	return c.from.Sample(lab.To(lab.TCP, c.to, cmp.Or(c.port, 80)).Within(timeout), cmp.Or(c.count, connections))
}

func (c check) judge(sample lab.Sample) error {
	servers := sample.Servers()
	switch {
	case c.sticky && (len(servers) != 1 || !slices.Contains(c.want, servers[0])):
		return fmt.Errorf("want just one of %s", strings.Join(c.want, ", "))
	case !c.sticky && !slices.Equal(servers, c.want):
		return fmt.Errorf("want %s", strings.Join(c.want, " and "))
	case !slices.Equal(sample.Sources(), []netip.Addr{c.source}):
		return fmt.Errorf("want the source %s", c.source)
	}
	return nil
}

// show waits for an example to take effect, and then prints and judges fresh connections.
func show(example string, checks ...check) error {
	// If it never does, the samples below say what happens in its place.
	_ = lab.Poll(lab.Stretch(settleTime), func() error {
		var errs []error
		for _, c := range checks {
			errs = append(errs, c.judge(c.sample(lab.Stretch(200*time.Millisecond))))
		}
		return errors.Join(errs...)
	})

	var failure error
	for _, c := range checks {
		sample := c.sample(lab.Stretch(3 * time.Second))
		verdict := "ok: " + c.meaning
		if err := c.judge(sample); err != nil {
			verdict, failure = "FAILED: "+err.Error(), fmt.Errorf("%s: %w", example, errLocality)
		}
		fmt.Printf("   %-19s -> %-34s  source seen %-12s  %s\n", c.label, sample, lab.Addrs(sample.Sources()), verdict)
	}
	return failure
}
