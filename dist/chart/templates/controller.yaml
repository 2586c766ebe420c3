{{- $s := include "ovnlb.settings" . | fromJson -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ovnlb-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "ovnlb.labels" "controller" | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels:
      {{- include "ovnlb.labels" "controller" | nindent 6 }}
  strategy:
    type: RollingUpdate
    # The host port keeps replicas on different nodes, so a surge could wait for ever for a free one.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    {{- include "ovnlb.pod" (list . "controller" dict) | nindent 4 }}
      containers:
        - name: controller
          command: [ovnlb-controller]
          args:
            - --listen-address=[$(POD_IP)]:{{ .Values.controller.port }}
            - --cluster-router={{ $s.clusterRouter }}
            - --node-switch={{ $s.nodeSwitch }}
            - --service-cluster-ip-range={{ $s.serviceRange }}
            - --enable-ovn-lb-prefer-local={{ .Values.preferLocal }}
            - --strict-internal-traffic-policy={{ .Values.strictInternalTrafficPolicy }}
            {{- /* auto is left unsaid, so that an image that does not know the word still starts. */}}
            {{- if ne .Values.locality "auto" }}
            - --locality={{ .Values.locality }}
            {{- end }}
            {{- if $s.secondary }}
            - --non-primary-cni-mode=true
            {{- end }}
            {{- if (.Values.vpcDns).enabled }}
            - --vpc-dns-namespace={{ .Values.vpcDns.namespace }}
            {{- end }}
            {{- if not .Values.daemon.enabled }}
            - --enable-health-checks=false
            {{- end }}
            {{- if .Values.kubeProxyReplacement }}
            - --kube-proxy-replacement=true
            {{- end }}
            {{- range .Values.controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- include "ovnlb.container" (list . "controller" 65534) | nindent 10 }}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          envFrom:
            - configMapRef: {name: {{ include "ovnlb.configMap" . }}}
          volumeMounts:
            - {name: tls, mountPath: /var/run/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: {{ .Values.ovn.tlsSecret }}, optional: true}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ovnlb-controller
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "ovnlb.labels" "controller" | nindent 4 }}
spec:
  maxUnavailable: 1
  # Replicas are unready while OVN is away, and that must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "ovnlb.labels" "controller" | nindent 6 }}
