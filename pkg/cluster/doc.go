// Package cluster caches the state of a cluster. It parses Kubernetes objects down to the fields that ovnlb uses,
// indexes them in a State, and knows which owners a change affects. It is pure, and not safe for concurrent use.
package cluster
