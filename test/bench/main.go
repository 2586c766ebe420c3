// Command bench measures the built programs in the lab, next to the floor: what
// the API server and OVN take for the same work with no controller between them.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/ovnlb/ovnlb/test/lab"
)

type shape struct {
	name string
	run  func(*settings)
}

func shapes() []shape {
	return []shape{
		{"services", benchServices}, {"heap", benchHeap}, {"scale", benchScale}, {"wide", benchWide}, {"nodes", benchNodes},
		{"tenants", benchTenants}, {"routers", benchRouters}, {"rows", benchRows},
		{"daemon", benchDaemon}, {"flows", benchFlows}, {"checks", benchChecks}, {"shares", benchShares},
		{"locality", benchLocality}, {"client", benchClient}, {"counting", benchCounting}, {"proxy", benchProxy},
	}
}

func main() {
	var s settings
	var names []string
	for _, sh := range shapes() {
		names = append(names, sh.name)
	}
	chosen := flag.String("shapes", strings.Join(names, ","), "which shapes to measure")
	flag.IntVar(&s.services, "services", 10_000, "the number of Services; a tenth and ten times that are measured too")
	flag.IntVar(&s.samples, "samples", 200, "how many single changes of each kind to time")
	flag.DurationVar(&s.storm, "storm", time.Minute, "how long to change endpoints as fast as the API server allows")
	flag.DurationVar(&s.idle, "idle", 30*time.Second, "how long to watch an idle controller")
	flag.IntVar(&s.kubeOVNServices, "kube-ovn-services", 1000, "the number of Services for the controller that "+lab.KubeOVNControllerEnv+" names")
	flag.StringVar(&s.chart, "chart", "", "draw the services shape in this SVG file")
	flag.StringVar(&s.profiles, "profiles", "", "save the controller's CPU and heap profiles in this directory")
	s.addFleetFlags()
	flag.Parse()
	todo := strings.Split(*chosen, ",")
	for _, name := range todo {
		if name != "" && !slices.Contains(names, name) {
			fmt.Fprintf(os.Stderr, "bench: no shape %q; the shapes are %s\n", name, strings.Join(names, ", "))
			os.Exit(2)
		}
	}
	lab.Isolate()
	all := shapes()
	if lab.HasKubeOVN() {
		all, todo = append(all, shape{"kube-ovn", benchKubeOVN}), append(todo, "kube-ovn")
	}
	status := 0
	for _, sh := range all {
		if slices.Contains(todo, sh.name) {
			if err := attempt(func() { sh.run(&s) }); err != nil {
				fmt.Fprintf(os.Stderr, "bench: %s: %v\n", sh.name, err)
				status = 1
			}
		}
	}
	os.Exit(status)
}

// failure ends a shape. A measurement has nothing to do after an error, and is
// easier to read as the list of its steps.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func attempt(f func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = r.error
		default:
			panic(r)
		}
	}()
	f()
	return nil
}

// withLab runs f in a lab, and shows the logs if it fails.
func withLab(options lab.Options, f func(*lab.Lab)) {
	l := must(lab.Start(options))
	err := attempt(func() { f(l) })
	if err != nil {
		err = errors.Join(err, l.DumpLogs(os.Stderr, 8))
	}
	check(errors.Join(err, l.Close()))
}
