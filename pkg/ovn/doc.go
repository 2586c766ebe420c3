// Package ovn renders an owner's Frontends as OVN Load_Balancer rows and template variables. It is pure.
//
// Inputs.Decide is the entry point. The subpackages talk to the two databases.
package ovn
