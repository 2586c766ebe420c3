image:
  # Build it with `make image` or the Dockerfile, and push it where the nodes can pull it.
  repository: ovnlb
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The values that are commented out are found in the cluster. Set one to override what is found.

# Kube-OVN is looked for in the release's namespace, and then in kube-system.
# kubeOVNNamespace: kube-system

# The API server as a node reaches it: never the cluster IP of the "kubernetes" Service.
apiServer: {}
  # host: 192.0.2.10
  # port: 6443

ovn:
  # The node addresses of ovn-central, as in kube-ovn-controller's OVN_DB_IPS. Members that come later are found too.
  # dbIPs: [192.0.2.10, 192.0.2.11, 192.0.2.12]
  # northboundPort: 6641
  # southboundPort: 6642
  # Or whole addresses, for a single or a hosted ovn-central.
  # northboundAddress: tcp:192.0.2.20:6641
  # southboundAddress: tcp:192.0.2.20:6642
  # Kube-OVN's ENABLE_SSL. The Secret must be in the release's namespace.
  # tls: false
  tlsSecret: kube-ovn-tls

# A ConfigMap of your own to use in place of apiServer and ovn. docs/install.md lists its keys.
existingConfigMap: ""

# These must equal kube-ovn-controller's flags of the same names.
# clusterRouter: ovn-cluster
# nodeSwitch: join
# serviceClusterIPRange: 10.96.0.0/12
# nonPrimaryCNIMode: false

# --enable-ovn-lb-prefer-local, --strict-internal-traffic-policy and --locality.
preferLocal: false
strictInternalTrafficPolicy: false
locality: auto

controller:
  # Each needs a node of its own. Use 1 on a cluster of one node.
  replicas: 2
  # Probes and metrics, on the node's address.
  port: 10680
  extraArgs: []
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    # As kube-ovn-controller does, so that masters can be used whatever their taints are called.
    - {operator: Exists, effect: NoSchedule}

daemon:
  # It steers MetalLB's addresses on underlay Subnets, keeps sessionAffinity exact, and moves UDP clients off backends that have gone.
  # It also runs the health checks: without it, no rule's backend is checked.
  enabled: true
  port: 10681
  extraArgs: []
  ovsRunDir: /run/openvswitch
  # The owner of the sockets in ovsRunDir. Kube-OVN runs Open vSwitch as 65534, or before v1.17 as 0 with IPsec.
  # runAsUser: 65534
  # The labels of the nodes where it runs as 0 in any case, as with DPDK.
  # rootNodeSelector: {ovn.kubernetes.io/ovs_dp_type: userspace}
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 20m, memory: 48Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - {operator: Exists}

# Takes kube-proxy's place: a proxy on each node serves node ports and the host's own connections. See docs/kube-proxy.md.
kubeProxyReplacement: false
proxy:
  # The node's addresses that have node ports: CIDRs, or primary for those in the Node's status. None means all.
  nodePortAddresses: []
  port: 10682
  extraArgs: []
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 20m, memory: 48Mi}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - {operator: Exists}

# Serves VpcDns objects. That takes the right to write Deployments in the namespace, which must be Kube-OVN's.
vpcDns:
  enabled: false
  namespace: kube-system

# Refuses a malformed SwitchLBRule or RouterLBRule when it is applied. Needs Kubernetes 1.31.
admissionPolicy:
  enabled: false

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
