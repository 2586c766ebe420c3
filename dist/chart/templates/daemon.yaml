{{- if .Values.daemon.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ovnlb-daemon
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "ovnlb.labels" "daemon" | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "ovnlb.labels" "daemon" | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    # The old pod must free the host port first. Its flows stay meanwhile.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  template:
    {{- include "ovnlb.pod" (list . "daemon") | nindent 4 }}
      containers:
        - name: daemon
          command: [ovnlb-daemon]
          args:
            - --listen-address=[$(POD_IP)]:{{ .Values.daemon.port }}
            - --cluster-router={{ .Values.clusterRouter }}
            - --node-switch={{ .Values.nodeSwitch }}
            {{- if .Values.nonPrimaryCNIMode }}
            - --non-primary-cni-mode=true
            {{- end }}
            {{- range .Values.daemon.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- include "ovnlb.container" (list . "daemon" .Values.daemon.runAsUser) | nindent 10 }}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          volumeMounts:
            # Connecting to a socket is not a write to its file system.
            - {name: ovs-run, mountPath: /var/run/openvswitch, readOnly: true}
      volumes:
        - name: ovs-run
          hostPath: {path: {{ .Values.daemon.ovsRunDir }}, type: Directory}
{{- end }}
