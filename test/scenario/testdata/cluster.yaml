# What every scenario starts from.
apiVersion: v1
kind: Node
metadata:
  name: n1
  labels: {topology.kubernetes.io/zone: a}
  annotations: {ovn.kubernetes.io/chassis: c1}
status: {addresses: [{type: InternalIP, address: 172.18.0.1}]}
---
apiVersion: v1
kind: Node
metadata:
  name: n2
  labels: {topology.kubernetes.io/zone: a}
  annotations: {ovn.kubernetes.io/chassis: c2}
status: {addresses: [{type: InternalIP, address: 172.18.0.2}]}
---
apiVersion: v1
kind: Node
metadata:
  name: n3
  labels: {topology.kubernetes.io/zone: b}
  annotations: {ovn.kubernetes.io/chassis: c3}
status: {addresses: [{type: InternalIP, address: 172.18.0.3}]}
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata: {name: ovn-default}
spec: {cidrBlock: "10.16.0.0/16,fd00:10:16::/64", gateway: "10.16.255.254,fd00:10:16::fffe"}
---
{apiVersion: kubeovn.io/v1, kind: IP, metadata: {name: web-1.default}, spec: {podName: web-1, namespace: default, nodeName: n1, subnet: ovn-default, ipAddress: "10.16.0.1,fd00:10:16::1", macAddress: "02:00:00:00:00:01"}}
---
{apiVersion: kubeovn.io/v1, kind: IP, metadata: {name: web-2.default}, spec: {podName: web-2, namespace: default, nodeName: n2, subnet: ovn-default, ipAddress: "10.16.0.2,fd00:10:16::2", macAddress: "02:00:00:00:00:02"}}
