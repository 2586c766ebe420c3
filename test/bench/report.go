package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

func heading(format string, args ...any) { fmt.Printf("\n## "+format+"\n", args...) }

func figure(name, format string, args ...any) {
	fmt.Printf("%-62s %s\n", name, fmt.Sprintf(format, args...))
}

// bound prints a figure that has a limit, and whether it keeps to it.
func bound(name string, value, limit float64, unit string) {
	verdict := "met"
	if value > limit {
		verdict = "MISSED"
	}
	figure(name, "%.2f%s (at most %g%s: %s)", value, unit, limit, unit, verdict)
}

func ratio(a, b time.Duration) float64 { return float64(a) / float64(b) }

func short(d time.Duration) string {
	if d >= time.Second {
		return fmt.Sprintf("%.2f s", d.Seconds())
	}
	return fmt.Sprintf("%.1f ms", 1000*d.Seconds())
}

type samples []time.Duration

func (s samples) quantile(q float64) time.Duration {
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)-1)+0.5)]
}

func (s samples) median() time.Duration {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s samples) String() string {
	if len(s) < 20 {
		return fmt.Sprintf("median %s (%s to %s, n=%d)", short(s.median()), short(slices.Min(s)), short(slices.Max(s)), len(s))
	}
	return fmt.Sprintf("median %s, p99 %s (n=%d)", short(s.median()), short(s.quantile(0.99)), len(s))
}

// comparison is one pair of bars in the chart.
type comparison struct {
	name         string
	ovnlb, floor time.Duration
}

// drawChart scales each pair to its own floor.
func drawChart(path, title string, pairs []comparison) {
	const left, unit, pitch = 190.0, 200.0, 56
	var svg strings.Builder
	widest := 1.0
	for _, p := range pairs {
		widest = max(widest, ratio(p.ovnlb, p.floor))
	}
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%d" font-family="sans-serif" font-size="13">`+"\n", left+unit*widest+200, 50+pitch*len(pairs))
	fmt.Fprintf(&svg, `<rect width="100%%" height="100%%" fill="white"/><text x="10" y="22" font-weight="bold">%s</text>`+"\n", title)
	for i, p := range pairs {
		y := 42 + pitch*i
		bar := func(y int, length float64, colour, label string) {
			fmt.Fprintf(&svg, `<rect x="%.0f" y="%d" width="%.0f" height="18" fill="%s"/><text x="%.0f" y="%d">%s</text>`+"\n", left, y, unit*length, colour, left+unit*length+6, y+14, label)
		}
		fmt.Fprintf(&svg, `<text x="10" y="%d">%s</text>`+"\n", y+24, p.name)
		bar(y, 1, "#b0b7bf", "floor "+short(p.floor))
		bar(y+21, ratio(p.ovnlb, p.floor), "#1f6fb2", fmt.Sprintf("ovnlb %s (%.2f×)", short(p.ovnlb), ratio(p.ovnlb, p.floor)))
	}
	check(os.WriteFile(path, []byte(svg.String()+"</svg>\n"), 0o644))
}
