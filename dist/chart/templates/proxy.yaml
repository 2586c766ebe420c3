{{- if .Values.kubeProxyReplacement }}
{{- if not .Values.proxy }}
{{- fail "this release has no values for the proxy: upgrade with --reset-then-reuse-values in place of --reuse-values" }}
{{- end }}
{{- $s := include "ovnlb.settings" . | fromJson }}
{{- if $s.secondary }}
{{- fail "kubeProxyReplacement needs Kube-OVN to be the pods' primary network" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ovnlb-proxy
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "ovnlb.labels" "proxy" | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ovnlb-proxy
  labels:
    {{- include "ovnlb.labels" "proxy" | nindent 4 }}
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
    {{- include "ovnlb.labels" "proxy" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ovnlb-proxy}
subjects:
  - {kind: ServiceAccount, name: ovnlb-proxy, namespace: {{ .Release.Namespace }}}
---
# It is not a container of the daemon's pod, which cannot start until Open vSwitch has made its directory.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ovnlb-proxy
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "ovnlb.labels" "proxy" | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "ovnlb.labels" "proxy" | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    # The old pod must free the host port first. Its table stays meanwhile.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  template:
    {{- include "ovnlb.pod" (list . "proxy" dict) | nindent 4 }}
      containers:
        - name: proxy
          command: [ovnlb-daemon, proxy]
          args:
            - --listen-address=[$(POD_IP)]:{{ .Values.proxy.port }}
            - --cluster-router={{ $s.clusterRouter }}
            - --node-switch={{ $s.nodeSwitch }}
            - --service-cluster-ip-range={{ $s.serviceRange }}
            - --enable-ovn-lb-prefer-local={{ .Values.preferLocal }}
            - --strict-internal-traffic-policy={{ .Values.strictInternalTrafficPolicy }}
            {{- with .Values.proxy.nodePortAddresses }}
            - --nodeport-addresses={{ join "," . }}
            {{- end }}
            {{- range .Values.proxy.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- /* Kubernetes gives an added capability only to root. */}}
          {{- include "ovnlb.container" (list . "proxy" 0) | nindent 10 }}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
{{- end }}
