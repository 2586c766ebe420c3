{{- if .Values.daemon.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ovnlb-daemon
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "ovnlb.labels" "daemon" | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovnlb-daemon
  labels:
    {{- include "ovnlb.labels" "daemon" | nindent 4 }}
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
  name: ovnlb-daemon
  labels:
    {{- include "ovnlb.labels" "daemon" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ovnlb-daemon}
subjects:
  - {kind: ServiceAccount, name: ovnlb-daemon, namespace: {{ .Release.Namespace }}}
{{- end }}
