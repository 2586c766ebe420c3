{{- if not .Values.existingConfigMap }}
{{- $s := include "ovnlb.settings" . | fromJson }}
{{- $api := include "ovnlb.apiServer" . | fromJson }}
{{- $lacking := list }}
{{- if not $api.host }}
{{- $lacking = append $lacking "set apiServer.host to the address at which nodes reach the API server" }}
{{- end }}
{{- if and (not $s.dbIPs) (not $s.northbound) $s.hasKubeOVN }}
{{- $lacking = append $lacking "set ovn.dbIPs: kube-ovn-controller has neither OVN_NB_ADDR nor OVN_DB_IPS, and there is no Service ovn-nb" }}
{{- else if and (not $s.dbIPs) (not $s.northbound) }}
{{- $lacking = append $lacking (print "set ovn.dbIPs, or kubeOVNNamespace: found no Deployment kube-ovn-controller in " (include "ovnlb.kubeOVNNamespace" .)) }}
{{- end }}
{{- if and $s.hasKubeOVN $s.tls (not (kindIs "bool" .Values.ovn.tls)) (not (lookup "v1" "Secret" .Release.Namespace .Values.ovn.tlsSecret)) }}
{{- $lacking = append $lacking (printf "Kube-OVN has TLS on: copy its Secret %s into namespace %s, or install there" .Values.ovn.tlsSecret .Release.Namespace) }}
{{- end }}
{{- if $lacking }}
{{- fail (print (join "; " $lacking) ". Without a cluster, take the values from `kubectl ovnlb values`.") }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: ovnlb
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: ovnlb
data:
  KUBERNETES_SERVICE_HOST: {{ trimAll "[]" $api.host | quote }}
  KUBERNETES_SERVICE_PORT: {{ quote $api.port }}
  {{- with $s.northbound }}
  OVN_NB_ADDR: {{ quote . }}
  {{- end }}
  {{- with $s.southbound }}
  OVN_SB_ADDR: {{ quote . }}
  {{- end }}
  {{- with $s.dbIPs }}
  OVN_DB_IPS: {{ quote . }}
  KUBE_OVN_NAMESPACE: {{ include "ovnlb.kubeOVNNamespace" $ | quote }}
  KUBE_OVN_NB_PORT: {{ quote $s.northboundPort }}
  KUBE_OVN_SB_PORT: {{ quote $s.southboundPort }}
  {{- end }}
  ENABLE_SSL: {{ quote $s.tls }}
{{- end }}
