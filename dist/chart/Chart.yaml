apiVersion: v2
name: ovnlb
description: The Service load balancer of a Kube-OVN cluster
type: application
# `make dist` replaces both with the release's version.
version: 0.1.0
appVersion: v0.1.0
keywords: [kube-ovn, ovn, load-balancer, metallb]
annotations:
  licenses: Apache-2.0
