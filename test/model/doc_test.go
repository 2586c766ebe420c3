// Package model_test holds ovnlb's pure layer against a model of what Kubernetes promises.
//
// The model (oracle_test.go) reads API objects and shares no code with pkg/. What ovnlb plans is
// read as OVN would read it (datapath_test.go), so the two meet only in the answer to "where does
// a new connection from this node go?".
//
// Every run draws the same cases. To explore, or to replay a failure:
//
//	go test ./test/model -rapid.seed=0 -rapid.checks=20000
package model_test
