{{- if .Values.daemon.enabled }}
{{- $s := include "ovnlb.settings" . | fromJson }}
{{- /* Nodes on which only root may use Open vSwitch's sockets get a DaemonSet of their own. */}}
{{- $split := and $s.rootNodes (ne (int $s.daemonUser) 0) }}
{{- range $asRoot := ternary (list false true) (list false) (not (not $split)) }}
{{- with $ }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ovnlb-daemon{{ if $asRoot }}-root{{ end }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "ovnlb.labels" "daemon" | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "ovnlb.labels" "daemon" | nindent 6 }}
      {{- if $asRoot }}
      ovnlb.io/user: root
      {{- end }}
  updateStrategy:
    type: RollingUpdate
    # The old pod must free the host port first. Its flows stay meanwhile.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  template:
    {{- include "ovnlb.pod" (list . "daemon" (ternary $s.rootNodes dict $asRoot)) | nindent 4 }}
      securityContext:
        # Open vSwitch's group. A daemon that was installed as root, for IPsec, needs it from Kube-OVN v1.17 on.
        supplementalGroups: [65534]
      {{- if and $split (not $asRoot) }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range $key, $value := $s.rootNodes }}
              - matchExpressions: [{key: {{ quote $key }}, operator: NotIn, values: [{{ quote $value }}]}]
              {{- end }}
      {{- end }}
      containers:
        - name: daemon
          command: [ovnlb-daemon]
          args:
            - --listen-address=[$(POD_IP)]:{{ .Values.daemon.port }}
            - --cluster-router={{ $s.clusterRouter }}
            - --node-switch={{ $s.nodeSwitch }}
            {{- if $s.secondary }}
            - --non-primary-cni-mode=true
            {{- end }}
            {{- range .Values.daemon.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- include "ovnlb.container" (list . "daemon" (ternary 0 $s.daemonUser $asRoot)) | nindent 10 }}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          volumeMounts:
            # Connecting to a socket is not a write to its file system.
            - {name: ovs-run, mountPath: /var/run/openvswitch, readOnly: true}
      volumes:
        - name: ovs-run
          hostPath: {path: {{ .Values.daemon.ovsRunDir }}, type: Directory}
{{- end }}
{{- end }}
{{- end }}
