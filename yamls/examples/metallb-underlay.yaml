# A MetalLB address on an underlay subnet. A host outside the cluster is answered
# by a pod on the announcing node, and that pod sees the host's own address.
#
# Change the interface, the VLAN and the addresses to your network's. Kube-OVN
# must run with --ls-ct-skip-dst-lport-ips=false.
apiVersion: kubeovn.io/v1
kind: ProviderNetwork
metadata:
  name: provider
spec:
  defaultInterface: eth1
---
apiVersion: kubeovn.io/v1
kind: Vlan
metadata:
  name: provider-vlan0
spec:
  id: 0
  provider: provider
---
apiVersion: kubeovn.io/v1
kind: Subnet
metadata:
  name: underlay
spec:
  protocol: IPv4
  cidrBlock: 198.51.100.0/24
  gateway: 198.51.100.1
  vlan: provider-vlan0
  enableExternalLBAddress: true
  excludeIps:
    # The network's own hosts, and the pool below.
    - 198.51.100.1..198.51.100.31
---
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata:
  name: underlay
  namespace: metallb-system
spec:
  addresses:
    - 198.51.100.16-198.51.100.31
---
apiVersion: metallb.io/v1beta1
kind: L2Advertisement
metadata:
  name: underlay
  namespace: metallb-system
spec:
  ipAddressPools:
    - underlay
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  namespace: default
spec:
  replicas: 3
  selector:
    matchLabels:
      app: shop
  template:
    metadata:
      labels:
        app: shop
      annotations:
        # The backends must be in the same subnet as the pool.
        ovn.kubernetes.io/logical_switch: underlay
    spec:
      containers:
        - name: nginx
          image: nginx:stable-alpine
          ports:
            - name: http
              containerPort: 80
---
apiVersion: v1
kind: Service
metadata:
  name: shop
  namespace: default
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector:
    app: shop
  ports:
    - port: 80
      targetPort: http
