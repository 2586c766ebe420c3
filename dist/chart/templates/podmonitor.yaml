{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: ovnlb
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (dict "app.kubernetes.io/name" "ovnlb") .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  # The alerts expect job="ovnlb".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: ovnlb
  podMetricsEndpoints:
    - port: metrics
{{- end }}
