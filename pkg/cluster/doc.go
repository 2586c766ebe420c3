// Package cluster is what the cluster says. It parses Kubernetes objects down to the fields that ovnlb uses,
// indexes them in a State, and knows which owners a change affects. It is pure, and not safe for concurrent use.
package cluster
