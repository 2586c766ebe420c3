// Package model_test holds the controller's loop, on a real northbound database, and the daemon's planner against a model of what Kubernetes promises.
//
// The model (oracle_test.go, memory_test.go) reads API objects and shares no logic with pkg/. What
// ovnlb plans is read as OVN would read it (datapath_test.go), so the two meet only in the answer
// to "where does a new connection from this node go?".
// current_test.go looks for stale backends, and cost_test.go counts the work of an edit.
//
// The seed is 1 unless RAPID_SEED or -rapid.seed gives another, and 0 asks for a random one.
// A failure prints the seed that repeats it. To explore:
//
//	go test ./test/model -rapid.seed=0 -rapid.checks=2000
package model_test
