{{- if not .Values.existingConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: ovnlb
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: ovnlb
data:
  KUBERNETES_SERVICE_HOST: {{ required "set apiServer.host to the address at which nodes reach the API server" .Values.apiServer.host | trimAll "[]" | quote }}
  KUBERNETES_SERVICE_PORT: {{ .Values.apiServer.port | quote }}
  OVN_DB_IPS: {{ join "," .Values.ovn.dbIPs | required "set ovn.dbIPs to the node addresses of ovn-central" | quote }}
  KUBE_OVN_NB_PORT: {{ .Values.ovn.northboundPort | quote }}
  KUBE_OVN_SB_PORT: {{ .Values.ovn.southboundPort | quote }}
  ENABLE_SSL: {{ .Values.ovn.tls | quote }}
{{- end }}
