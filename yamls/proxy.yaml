# Generated from dist/chart by `make manifests`. See docs/install.md before applying it.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ovnlb-proxy
  namespace: kube-system
  labels:
    app.kubernetes.io/name: ovnlb
    app.kubernetes.io/component: proxy
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovnlb-proxy
  labels:
    app.kubernetes.io/name: ovnlb
    app.kubernetes.io/component: proxy
rules:
  - {apiGroups: [""], resources: [nodes, services, endpoints], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch]}
  - {apiGroups: [kubeovn.io], resources: [subnets, ips, vips, switch-lb-rules, router-lb-rules, ovn-eips, ovn-dnat-rules], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ovnlb-proxy
  labels:
    app.kubernetes.io/name: ovnlb
    app.kubernetes.io/component: proxy
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ovnlb-proxy}
subjects:
  - {kind: ServiceAccount, name: ovnlb-proxy, namespace: kube-system}
---
# It is not a container of the daemon's pod, which cannot start until Open vSwitch has made its directory.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ovnlb-proxy
  namespace: kube-system
  labels:
    app.kubernetes.io/name: ovnlb
    app.kubernetes.io/component: proxy
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ovnlb
      app.kubernetes.io/component: proxy
  updateStrategy:
    type: RollingUpdate
    # The old pod must free the host port first. Its table stays meanwhile.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ovnlb
        app.kubernetes.io/component: proxy
    spec:
      serviceAccountName: ovnlb-proxy
      priorityClassName: "system-node-critical"
      # The pod network and the cluster's DNS can both depend on a Service VIP.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: proxy
          command: [ovnlb-daemon, proxy]
          args:
            - --listen-address=[$(POD_IP)]:10682
            - --cluster-router=ovn-cluster
            - --node-switch=join
            - --service-cluster-ip-range=10.96.0.0/12
            - --enable-ovn-lb-prefer-local=false
            - --strict-internal-traffic-policy=false
          image: "ovnlb:v0.1.0"
          imagePullPolicy: IfNotPresent
          ports:
            - {name: metrics, containerPort: 10682, hostPort: 10682, protocol: TCP}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            requests:
              cpu: 20m
              memory: 48Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            runAsNonRoot: false
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
            seccompProfile: {type: RuntimeDefault}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            # Without these keys the pod does not start, rather than fall back to the "kubernetes" Service.
            - name: KUBERNETES_SERVICE_HOST
              valueFrom: {configMapKeyRef: {name: ovnlb, key: KUBERNETES_SERVICE_HOST}}
            - name: KUBERNETES_SERVICE_PORT
              valueFrom: {configMapKeyRef: {name: ovnlb, key: KUBERNETES_SERVICE_PORT}}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
