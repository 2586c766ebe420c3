package main

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ovnlb/ovnlb/test/lab"
)

type settings struct {
	services, samples int
	storm, idle       time.Duration
	kubeOVNServices   int
	chart, profiles   string

	nodes, localOwners int
	builds, spreads    []string
	workloads          *regexp.Regexp
	shrink             int
	headroom           float64
}

// choose returns the workloads that the flags ask for, at the size that they ask for.
func (s *settings) choose(all []workload) (chosen []workload) {
	for _, w := range all {
		if !w.refused {
			w.endpoints, w.slices, w.copies = max(1, w.endpoints/s.shrink), w.slices/s.shrink, w.copies/s.shrink
		}
		if s.workloads.MatchString(w.name) {
			chosen = append(chosen, w)
		}
	}
	return chosen
}

func buildNamed(name string) lab.Build {
	if name == "newest" {
		return lab.NewestBuild
	}
	return lab.ChosenBuild
}

// listFlag takes some of a fixed set of words, and all of them by default.
func listFlag(into *[]string, name, usage string, words ...string) {
	*into = words
	flag.Func(name, usage+"; some of "+strings.Join(words, ","), func(text string) error {
		*into = strings.Split(text, ",")
		for _, word := range *into {
			if !slices.Contains(words, word) {
				return fmt.Errorf("%q is none of %s", word, strings.Join(words, ", "))
			}
		}
		return nil
	})
}

// countFlag takes a number within a range.
func countFlag(into *int, name, usage string, value, least, most int) {
	*into = value
	flag.Func(name, fmt.Sprintf("%s (default %d)", usage, value), func(text string) (err error) {
		*into, err = strconv.Atoi(text)
		if err == nil && (*into < least || *into > most) {
			return fmt.Errorf("it must be from %d to %d", least, most)
		}
		return err
	})
}

// addFleetFlags adds the flags of the shapes that simulate nodes.
func (s *settings) addFleetFlags() {
	countFlag(&s.nodes, "nodes", "the number of Nodes in the nodes, tenants and rows shapes", 500, 100, 5000)
	countFlag(&s.localOwners, "local-owners", "the number of local owners in the nodes shape", 400, 2, 1000)
	countFlag(&s.shrink, "shrink", "divide the sizes of the accepted workloads by this, for a quick trial", 1, 1, 1000)
	listFlag(&s.builds, "builds", "the builds of OVN for the nodes, rows and tenants shapes", "chosen", "newest")
	listFlag(&s.spreads, "spreads", "whether a local owner has five backends, or one on every node", "five", "every")
	flag.Float64Var(&s.headroom, "headroom", 512, "kill the controller once tenants make it grow by this many MiB")
	s.workloads = regexp.MustCompile("")
	flag.Func("workloads", "a regular expression for the workloads of the tenants and rows shapes", func(text string) (err error) {
		s.workloads, err = regexp.Compile(text)
		return err
	})
}
