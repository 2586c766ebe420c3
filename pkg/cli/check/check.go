// Package check proves an installation by packets. It puts clients and backends on
// some nodes, connects through each kind of VIP, and removes all that it made.
package check

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/ovnlb/ovnlb/pkg/cli/live"
	"github.com/ovnlb/ovnlb/pkg/cluster"
)

// Options say where to check, and with what.
type Options struct {
	Namespace, Image string
	PullSecrets      []corev1.LocalObjectReference
	// With neither Subnet nor VPC, the pods are where the namespace's would be.
	Subnet, VPC string
	// Nodes names the nodes. Without it, Sample of them are chosen at random.
	Nodes  []string
	Sample int
	// Timeout is how long a VIP may take to work, and to follow a change.
	Timeout time.Duration
	// Progress is told of each step, in a line.
	Progress func(format string, args ...any)
}

// Status is how a Case ended.
type Status string

// The statuses.
const (
	Passed  Status = "passed"
	Failed  Status = "failed"
	Skipped Status = "skipped"
)

// Case is one behaviour, in one family.
type Case struct {
	Name string `json:"name"`
	// Family is empty for a Case that ended before its addresses were known.
	Family corev1.IPFamily `json:"family,omitempty"`
	Status Status          `json:"status"`
	// Detail says what was seen, or why the Case was skipped.
	Detail  string  `json:"detail"`
	Seconds float64 `json:"seconds"`
}

// Report is the outcome of a run.
type Report struct {
	Nodes []string `json:"nodes"`
	Cases []Case   `json:"cases"`
}

// Count returns how many Cases have a Status.
func (r *Report) Count(status Status) int {
	n := 0
	for _, c := range r.Cases {
		if c.Status == status {
			n++
		}
	}
	return n
}

// run is one check, from its first object to its last.
type run struct {
	Options
	finder *live.Finder
	state  *cluster.State
	// id is in the name and the labels of each object.
	id     string
	report Report
	// deadline is shared by the VIPs, which are all made at once, so that many failures take no longer than one.
	deadline time.Time
}

// Run checks an installation. However ctx ends, it returns only once its objects are gone, or with an error that names them.
// The Report is nil unless every Case has ended.
func Run(ctx context.Context, finder *live.Finder, state *cluster.State, options Options) (*Report, error) {
	r := &run{Options: options, finder: finder, state: state, id: rand.String(5)}
	site, err := r.chooseSite(ctx)
	if err != nil {
		return nil, err
	}
	err = r.check(ctx, site)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	r.Progress("Removing the objects")
	left := r.removeAll(context.WithoutCancel(ctx))
	if err != nil {
		return nil, errors.Join(err, left)
	}
	return &r.report, left
}

// skip is why a Case cannot be run here.
type skip string

func (s skip) Error() string { return string(s) }

// record runs a Case, whose body returns what it saw.
func (r *run) record(ctx context.Context, name string, family corev1.IPFamily, body func() (string, error)) {
	start := time.Now()
	detail, err := body()
	if ctx.Err() != nil {
		return
	}
	c := Case{Name: name, Family: family, Status: Passed, Detail: detail, Seconds: time.Since(start).Round(time.Millisecond).Seconds()}
	if _, skipped := errors.AsType[skip](err); skipped {
		c.Status, c.Detail = Skipped, err.Error()
	} else if err != nil {
		c.Status, c.Detail = Failed, err.Error()
	}
	r.report.Cases = append(r.report.Cases, c)
	r.Progress("%s: %s", c.title(), c.Status)
}

func (c *Case) title() string {
	if c.Family == "" {
		return c.Name
	}
	return fmt.Sprintf("%s (%s)", c.Name, c.Family)
}

// eventually repeats try until it succeeds, and returns its last error if the deadline comes first.
// It goes on for a moment in any case, since earlier failures may have used up the time.
func eventually(ctx context.Context, deadline time.Time, try func() error) error {
	least := time.Now().Add(time.Second)
	for ctx.Err() == nil {
		err := try()
		if now := time.Now(); err == nil || now.After(deadline) && now.After(least) {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(200 * time.Millisecond):
		}
	}
	return ctx.Err()
}
