# An address on a VPC's router, by which hosts outside reach two pods of that VPC.
# The pods see each host's own address.
#
# It needs a gateway node, and a Vpc "tenant" that has a Subnet "tenant-net" and is
# joined to the Subnet "underlay". docs/vpc.md shows how to make those.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: portal
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels:
      app: portal
  template:
    metadata:
      labels:
        app: portal
      annotations:
        ovn.kubernetes.io/logical_switch: tenant-net
    spec:
      containers:
        - name: nginx
          image: nginx:stable-alpine
          ports:
            - containerPort: 80
---
apiVersion: kubeovn.io/v1
kind: OvnEip
metadata:
  name: portal
spec:
  type: nat
  externalSubnet: underlay
  # Left out, Kube-OVN chooses one.
  v4Ip: 198.51.100.200
---
apiVersion: kubeovn.io/v1
kind: RouterLBRule
metadata:
  name: portal
spec:
  ovnEip: portal
  vpc: tenant
  namespace: default
  selector:
    - app:portal
  ports:
    - name: http
      port: 80
      targetPort: 80
      protocol: TCP
