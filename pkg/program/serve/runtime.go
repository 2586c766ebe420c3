package serve

import (
	"os"
	"runtime"
	"runtime/debug"
)

// DefaultGCPercent sets how far the heap may outgrow its live objects, unless
// GOGC does. Both programs hold much and allocate little once they have synced,
// so Go's default of 100 would nearly double their memory to save little time.
func DefaultGCPercent(percent int) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}

// SampleHeap turns off the sampling of allocations unless a profile can be asked for. Its table takes 1.4 MiB.
func SampleHeap(wanted bool) {
	if !wanted {
		runtime.MemProfileRate = 0
	}
}
