apiVersion: v1
kind: ServiceAccount
metadata:
  name: ovnlb-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "ovnlb.labels" "controller" | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovnlb-controller
  labels:
    {{- include "ovnlb.labels" "controller" | nindent 4 }}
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
kind: ClusterRoleBinding
metadata:
  name: ovnlb-controller
  labels:
    {{- include "ovnlb.labels" "controller" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ovnlb-controller}
subjects:
  - {kind: ServiceAccount, name: ovnlb-controller, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ovnlb-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "ovnlb.labels" "controller" | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [ovnlb-controller], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ovnlb-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "ovnlb.labels" "controller" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ovnlb-controller}
subjects:
  - {kind: ServiceAccount, name: ovnlb-controller, namespace: {{ .Release.Namespace }}}
