{{- if (.Values.vpcDns).enabled }}
{{- $namespace := .Values.vpcDns.namespace }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovnlb-vpc-dns
  labels:
    {{- include "ovnlb.labels" "controller" | nindent 4 }}
rules:
  - {apiGroups: [kubeovn.io], resources: [vpc-dnses], verbs: [list, watch]}
  - {apiGroups: [kubeovn.io], resources: [vpc-dnses/status], verbs: [patch]}
  - {apiGroups: [kubeovn.io], resources: [switch-lb-rules], verbs: [create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ovnlb-vpc-dns
  labels:
    {{- include "ovnlb.labels" "controller" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ovnlb-vpc-dns}
subjects:
  - {kind: ServiceAccount, name: ovnlb-controller, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ovnlb-vpc-dns
  namespace: {{ $namespace }}
  labels:
    {{- include "ovnlb.labels" "controller" | nindent 4 }}
rules:
  # It writes only the vpc-dns-* Deployments, but RBAC cannot match a prefix.
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [vpc-dns-config], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ovnlb-vpc-dns
  namespace: {{ $namespace }}
  labels:
    {{- include "ovnlb.labels" "controller" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ovnlb-vpc-dns}
subjects:
  - {kind: ServiceAccount, name: ovnlb-controller, namespace: {{ .Release.Namespace }}}
{{- if ne $namespace "kube-system" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ovnlb-vpc-dns
  namespace: kube-system
  labels:
    {{- include "ovnlb.labels" "controller" | nindent 4 }}
rules:
  # Its image is the default.
  - {apiGroups: [apps], resources: [deployments], resourceNames: [coredns], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ovnlb-vpc-dns
  namespace: kube-system
  labels:
    {{- include "ovnlb.labels" "controller" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ovnlb-vpc-dns}
subjects:
  - {kind: ServiceAccount, name: ovnlb-controller, namespace: {{ .Release.Namespace }}}
{{- end }}
{{- end }}
