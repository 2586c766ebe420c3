# Generated from dist/chart by `make manifests`. See docs/install.md before applying it.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ovnlb-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: ovnlb
    app.kubernetes.io/component: controller
spec:
  maxUnavailable: 1
  # Replicas are unready while OVN is away, and that must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: ovnlb
      app.kubernetes.io/component: controller
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ovnlb-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: ovnlb
    app.kubernetes.io/component: controller
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ovnlb-daemon
  namespace: kube-system
  labels:
    app.kubernetes.io/name: ovnlb
    app.kubernetes.io/component: daemon
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodechecks.ovnlb.io
  labels:
    app.kubernetes.io/name: ovnlb
spec:
  group: ovnlb.io
  scope: Cluster
  names: {kind: NodeCheck, plural: nodechecks, singular: nodecheck}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          description: One node's health checks, from ovnlb-controller, and their verdicts, from that node's ovnlb-daemon.
          properties:
            spec:
              type: object
              properties:
                full: {type: boolean, description: The node has more checks than this object has room for.}
                probes:
                  type: array
                  items:
                    type: object
                    properties:
                      protocol: {type: string}
                      path: {type: string}
                      host: {type: string}
                      statuses: {type: string}
                      periodSeconds: {type: integer, format: int32}
                      timeoutSeconds: {type: integer, format: int32}
                      successThreshold: {type: integer, format: int32}
                      failureThreshold: {type: integer, format: int32}
                      backends:
                        type: array
                        items:
                          type: object
                          properties:
                            id: {type: string}
                            port: {type: string}
                            mac: {type: string}
                            address: {type: string}
                            source: {type: string}
            status:
              type: object
              properties:
                verdicts:
                  type: array
                  items:
                    type: object
                    properties:
                      id: {type: string}
                      verdict: {type: string}
                      since: {type: string}
                      reason: {type: string}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovnlb-controller
  labels:
    app.kubernetes.io/name: ovnlb
    app.kubernetes.io/component: controller
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  # It writes only the slr-* and rlr-* Services and Endpoints, but RBAC cannot match a prefix.
  - {apiGroups: [""], resources: [services], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [endpoints], verbs: [list, watch, create, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch]}
  - {apiGroups: [kubeovn.io], resources: [switch-lb-rules, router-lb-rules, ovn-eips, ovn-dnat-rules, ips], verbs: [list, watch]}
  - {apiGroups: [kubeovn.io], resources: [switch-lb-rules/status, router-lb-rules/status], verbs: [patch]}
  # The patch sets the annotation ovnlb.io/router-mac, and spec.enableLb.
  - {apiGroups: [kubeovn.io], resources: [subnets], verbs: [list, watch, patch]}
  # It deletes only the probe Vips of earlier releases.
  - {apiGroups: [kubeovn.io], resources: [vips], verbs: [list, watch, delete]}
  - {apiGroups: [ovnlb.io], resources: [nodechecks], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [metallb.io], resources: [servicel2statuses, ipaddresspools], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovnlb-daemon
  labels:
    app.kubernetes.io/name: ovnlb
    app.kubernetes.io/component: daemon
rules:
  - {apiGroups: [""], resources: [nodes, services], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [kubeovn.io], resources: [subnets, vlans, ips, switch-lb-rules], verbs: [list, watch]}
  - {apiGroups: [metallb.io], resources: [ipaddresspools], verbs: [list, watch]}
  - {apiGroups: [ovnlb.io], resources: [nodechecks], verbs: [list, watch]}
  # The admission policy ovnlb-nodechecks keeps each daemon to its own node's.
  - {apiGroups: [ovnlb.io], resources: [nodechecks/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ovnlb-controller
  labels:
    app.kubernetes.io/name: ovnlb
    app.kubernetes.io/component: controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ovnlb-controller}
subjects:
  - {kind: ServiceAccount, name: ovnlb-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ovnlb-daemon
  labels:
    app.kubernetes.io/name: ovnlb
    app.kubernetes.io/component: daemon
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ovnlb-daemon}
subjects:
  - {kind: ServiceAccount, name: ovnlb-daemon, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ovnlb-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: ovnlb
    app.kubernetes.io/component: controller
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [ovnlb-controller], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ovnlb-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: ovnlb
    app.kubernetes.io/component: controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ovnlb-controller}
subjects:
  - {kind: ServiceAccount, name: ovnlb-controller, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ovnlb-daemon
  namespace: kube-system
  labels:
    app.kubernetes.io/name: ovnlb
    app.kubernetes.io/component: daemon
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ovnlb
      app.kubernetes.io/component: daemon
  updateStrategy:
    type: RollingUpdate
    # The old pod must free the host port first. Its flows stay meanwhile.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ovnlb
        app.kubernetes.io/component: daemon
    spec:
      serviceAccountName: ovnlb-daemon
      priorityClassName: "system-node-critical"
      # The pod network and the cluster's DNS can both depend on a Service VIP.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      securityContext:
        # Open vSwitch's group. A daemon that was installed as root, for IPsec, needs it from Kube-OVN v1.17 on.
        supplementalGroups: [65534]
      containers:
        - name: daemon
          command: [ovnlb-daemon]
          args:
            - --listen-address=[$(POD_IP)]:10681
            - --cluster-router=ovn-cluster
            - --node-switch=join
          image: "ovnlb:v0.1.0"
          imagePullPolicy: IfNotPresent
          ports:
            - {name: metrics, containerPort: 10681, hostPort: 10681, protocol: TCP}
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
            runAsUser: 65534
            runAsGroup: 65534
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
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
          volumeMounts:
            # Connecting to a socket is not a write to its file system.
            - {name: ovs-run, mountPath: /var/run/openvswitch, readOnly: true}
      volumes:
        - name: ovs-run
          hostPath: {path: /run/openvswitch, type: Directory}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ovnlb-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: ovnlb
    app.kubernetes.io/component: controller
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: ovnlb
      app.kubernetes.io/component: controller
  strategy:
    type: RollingUpdate
    # The host port keeps replicas on different nodes, so a surge could wait for ever for a free one.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ovnlb
        app.kubernetes.io/component: controller
    spec:
      serviceAccountName: ovnlb-controller
      priorityClassName: "system-cluster-critical"
      # The pod network and the cluster's DNS can both depend on a Service VIP.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - key: CriticalAddonsOnly
          operator: Exists
        - effect: NoSchedule
          operator: Exists
      containers:
        - name: controller
          command: [ovnlb-controller]
          args:
            - --listen-address=[$(POD_IP)]:10680
            - --cluster-router=ovn-cluster
            - --node-switch=join
            - --service-cluster-ip-range=10.96.0.0/12
            - --enable-ovn-lb-prefer-local=false
            - --strict-internal-traffic-policy=false
          image: "ovnlb:v0.1.0"
          imagePullPolicy: IfNotPresent
          ports:
            - {name: metrics, containerPort: 10680, hostPort: 10680, protocol: TCP}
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
              cpu: 100m
              memory: 128Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 65534
            runAsGroup: 65534
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            # Without these keys the pod does not start, rather than fall back to the "kubernetes" Service.
            - name: KUBERNETES_SERVICE_HOST
              valueFrom: {configMapKeyRef: {name: ovnlb, key: KUBERNETES_SERVICE_HOST}}
            - name: KUBERNETES_SERVICE_PORT
              valueFrom: {configMapKeyRef: {name: ovnlb, key: KUBERNETES_SERVICE_PORT}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          envFrom:
            - configMapRef: {name: ovnlb}
          volumeMounts:
            - {name: tls, mountPath: /var/run/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: kube-ovn-tls, optional: true}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ovnlb-nodechecks
  labels:
    app.kubernetes.io/name: ovnlb
# All daemons share a ServiceAccount, but each one's token names its node.
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [ovnlb.io], apiVersions: ["*"], resources: [nodechecks/status], operations: [UPDATE]}
  matchConditions:
    - name: daemon
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:ovnlb-daemon'
  validations:
    - expression: object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: a daemon may report only for its own node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ovnlb-subnets
  labels:
    app.kubernetes.io/name: ovnlb
# kube-ovn-controller stamps enableLb: false on a new Subnet, and the nodes then lose their route to it for good.
# Refused, it tries again, and by then ovnlb-controller has set the field. So this must match no Subnet that ovnlb leaves alone.
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [kubeovn.io], apiVersions: [v1], resources: [subnets], operations: [UPDATE]}
  matchConditions:
    - name: stamps-false
      expression: "!oldObject.?spec.?enableLb.hasValue() && !object.?spec.?enableLb.orValue(true)"
    - name: u2o-with-ipv6
      expression: >-
        object.?spec.?u2oInterconnection.orValue(false) && !object.?spec.?logicalGateway.orValue(false) &&
        object.?spec.?cidrBlock.orValue('').contains(':') && object.?spec.?vpc.orValue('') in ['', 'ovn-cluster']
    - name: steered
      expression: >-
        object.?spec.?enableExternalLBAddress.orValue(false) && object.?spec.?vlan.orValue('') != '' &&
        object.?spec.?provider.orValue('').matches('^(|ovn|.+[.].+[.]ovn)$') &&
        object.metadata.?annotations[?'ovnlb.io/enabled'].orValue('').trim().lowerAscii() != 'false'
  validations:
    - expression: "false"
      message: "spec.enableLb: must be true on this Subnet; ovnlb-controller sets it, and if that is not running you can"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ovnlb-nodechecks
  labels:
    app.kubernetes.io/name: ovnlb
spec:
  policyName: ovnlb-nodechecks
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ovnlb-subnets
  labels:
    app.kubernetes.io/name: ovnlb
spec:
  policyName: ovnlb-subnets
  validationActions: [Deny]
