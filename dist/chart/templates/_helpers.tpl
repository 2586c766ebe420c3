{{/* Names are fixed, because a cluster has one load balancer. kubectl-ovnlb finds the pods by these labels. */}}
{{- define "ovnlb.labels" -}}
app.kubernetes.io/name: ovnlb
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "ovnlb.configMap" -}}
{{ .Values.existingConfigMap | default "ovnlb" }}
{{- end }}

{{/* A pod template up to its containers. Takes the root, the component's name, and the labels of the nodes where it runs as root. */}}
{{- define "ovnlb.pod" -}}
{{- $root := index . 0 }}{{ $component := index . 1 }}{{ $own := get $root.Values $component -}}
metadata:
  labels:
    {{- include "ovnlb.labels" $component | nindent 4 }}
    {{- if index . 2 }}
    ovnlb.io/user: root
    {{- end }}
  {{- if not $root.Values.existingConfigMap }}
  annotations:
    ovnlb.io/config-checksum: {{ include (print $root.Template.BasePath "/configmap.yaml") $root | sha256sum }}
  {{- end }}
spec:
  serviceAccountName: ovnlb-{{ $component }}
  priorityClassName: {{ $own.priorityClassName | quote }}
  # The pod network and the cluster's DNS can both depend on a Service VIP.
  hostNetwork: true
  dnsPolicy: Default
  enableServiceLinks: false
  nodeSelector:
    {{- merge dict (index . 2) ($own.nodeSelector | default dict) | toYaml | nindent 4 }}
  tolerations:
    {{- toYaml $own.tolerations | nindent 4 }}
  {{- with $root.Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ . | quote }}
    {{- end }}
  {{- end }}
{{- end }}

{{/* What the containers share. Takes the root, the component's name and a user id. It ends in the list env. */}}
{{- define "ovnlb.container" -}}
{{- $root := index . 0 }}{{ $component := index . 1 }}{{ $user := index . 2 | int }}{{ $own := get $root.Values $component -}}
image: "{{ $root.Values.image.repository }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion }}"
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
ports:
  - {name: metrics, containerPort: {{ $own.port }}, hostPort: {{ $own.port }}, protocol: TCP}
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
  {{- toYaml $own.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  runAsUser: {{ $user }}
  runAsGroup: {{ $user }}
  runAsNonRoot: {{ ne $user 0 }}
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]{{ if eq $component "proxy" }}, add: [NET_ADMIN]{{ end }}}
  seccompProfile: {type: RuntimeDefault}
env:
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
  # Without these keys the pod does not start, rather than fall back to the "kubernetes" Service.
  {{- range list "KUBERNETES_SERVICE_HOST" "KUBERNETES_SERVICE_PORT" }}
  - name: {{ . }}
    valueFrom: {configMapKeyRef: {name: {{ include "ovnlb.configMap" $root }}, key: {{ . }}}}
  {{- end }}
{{- end }}
