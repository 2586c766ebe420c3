package serve

import (
	"os"
	"runtime"
	"runtime/debug"
)

// DefaultGCPercent sets the garbage collector's target percentage, unless GOGC is
// set. Both programs keep large caches and allocate little once they have synced,
// so Go's default of 100 would nearly double their memory to save little time.
func DefaultGCPercent(percent int) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}

// SampleHeap turns off heap profiling unless it is wanted for pprof. The profiler's table takes 1.4 MiB.
func SampleHeap(wanted bool) {
	if !wanted {
		runtime.MemProfileRate = 0
	}
}
