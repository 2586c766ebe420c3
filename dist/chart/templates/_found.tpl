{{/*
What the cluster says, for the values that are not set. `helm template` sees no cluster; `kubectl ovnlb values` prints the same
values for it. A value may be missing altogether after `helm upgrade --reuse-values`.
*/}}

{{/* The settings, as JSON: each value that is set, or else what is found, or else Kube-OVN's default. */}}
{{- define "ovnlb.settings" -}}
{{- $v := .Values }}
{{- $namespace := include "ovnlb.kubeOVNNamespace" . }}
{{- $theirs := include "ovnlb.kubeOVN" $namespace | fromJson }}
{{- $s := dict "hasKubeOVN" $theirs.found }}
{{- $_ := set $s "clusterRouter" ($v.clusterRouter | default (get $theirs.flags "cluster-router") | default "ovn-cluster") }}
{{- $_ = set $s "nodeSwitch" ($v.nodeSwitch | default (get $theirs.flags "node-switch") | default "join") }}
{{- $_ = set $s "serviceRange" (get $theirs.flags "service-cluster-ip-range" | default "10.96.0.0/12") }}
{{- if kindIs "string" $v.serviceClusterIPRange }}{{ $_ = set $s "serviceRange" $v.serviceClusterIPRange }}{{ end }}
{{- $_ = set $s "secondary" (ternary $v.nonPrimaryCNIMode (eq (get $theirs.flags "non-primary-cni-mode") "true") (kindIs "bool" $v.nonPrimaryCNIMode)) }}
{{- $_ = set $s "tls" (ternary $v.ovn.tls (ne (get $theirs.env "ENABLE_SSL" | default "false") "false") (kindIs "bool" $v.ovn.tls)) }}
{{- $_ = set $s "northboundPort" ($v.ovn.northboundPort | default (get $theirs.env "KUBE_OVN_NB_PORT") | default 6641 | toString) }}
{{- $_ = set $s "southboundPort" ($v.ovn.southboundPort | default (get $theirs.env "KUBE_OVN_SB_PORT") | default 6642 | toString) }}

{{- /* The databases, in the order in which kube-ovn-controller's start script looks. */}}
{{- $northbound := "" }}{{ $southbound := "" }}{{ $ips := join "," $v.ovn.dbIPs }}
{{- if $ips }}
{{- else if get $theirs.env "OVN_NB_ADDR" }}
  {{- $northbound = get $theirs.env "OVN_NB_ADDR" }}{{ $southbound = get $theirs.env "OVN_SB_ADDR" }}
{{- else if get $theirs.env "OVN_DB_IPS" }}
  {{- $ips = get $theirs.env "OVN_DB_IPS" | nospace }}
{{- else if $theirs.found }}
  {{- $northbound = include "ovnlb.serviceAddress" (list $namespace "ovn-nb" $s.tls) }}
  {{- $southbound = include "ovnlb.serviceAddress" (list $namespace "ovn-sb" $s.tls) }}
{{- end }}
{{- $_ = set $s "dbIPs" $ips }}
{{- $_ = set $s "northbound" ($v.ovn.northboundAddress | default $northbound) }}
{{- $_ = set $s "southbound" ($v.ovn.southboundAddress | default $southbound) }}

{{- /* Open vSwitch's sockets belong to the user of ovs-ovn, and to root on the nodes of ovs-ovn-dpdk. */}}
{{- $user := 65534 }}
{{- range lookup "apps/v1" "DaemonSet" $namespace "ovs-ovn" | dig "spec" "template" "spec" "containers" list }}
  {{- if eq .name "openvswitch" }}{{ $user = dig "securityContext" "runAsUser" $user . }}{{ end }}
{{- end }}
{{- $_ = set $s "daemonUser" (ternary $user $v.daemon.runAsUser (kindIs "invalid" $v.daemon.runAsUser)) }}
{{- $dpdk := lookup "apps/v1" "DaemonSet" $namespace "ovs-ovn-dpdk" | dig "spec" "template" "spec" "nodeSelector" dict }}
{{- $_ = set $s "rootNodes" ($v.daemon.rootNodeSelector | default $dpdk) }}
{{- toJson $s }}
{{- end }}

{{/* No other namespace is searched, since anyone can give a Deployment of their own that name. */}}
{{- define "ovnlb.kubeOVNNamespace" -}}
{{- $beside := lookup "apps/v1" "Deployment" .Release.Namespace "kube-ovn-controller" }}
{{- .Values.kubeOVNNamespace | default (ternary "kube-system" .Release.Namespace (empty $beside)) }}
{{- end }}

{{/* The flags and the environment of kube-ovn-controller, as JSON. Takes its namespace. */}}
{{- define "ovnlb.kubeOVN" -}}
{{- $out := dict "found" false "flags" dict "env" dict }}
{{- range lookup "apps/v1" "Deployment" . "kube-ovn-controller" | dig "spec" "template" "spec" "containers" list }}
{{- if eq .name "kube-ovn-controller" }}
  {{- $_ := set $out "found" true }}
  {{- range .env }}{{ $_ = set $out.env .name (.value | default "") }}{{ end }}
  {{- /* A flag without "=" is true, unless the next argument is its value. */}}
  {{- $open := "" }}
  {{- range concat (.command | default list) (.args | default list) }}
    {{- $parts := trimPrefix "--" . | splitn "=" 2 }}
    {{- if hasPrefix "--" . }}
      {{- $_ = set $out.flags $parts._0 (dig "_1" "true" (toJson $parts | fromJson)) }}
      {{- $open = ternary "" $parts._0 (contains "=" .) }}
    {{- else if $open }}
      {{- $_ = set $out.flags $open . }}{{ $open = "" }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
{{- toJson $out }}
{{- end }}

{{/* The address of a single ovn-central. Takes a namespace, a Service's name and whether there is TLS. */}}
{{- define "ovnlb.serviceAddress" -}}
{{- $scheme := ternary "ssl" "tcp" (index . 2) }}
{{- with lookup "v1" "Service" (index . 0) (index . 1) }}{{ $scheme }}:[{{ .spec.clusterIP }}]:{{ (first .spec.ports).port }}{{ end }}
{{- end }}

{{/* The API server's host and port, as JSON. "among" counts the servers, if the host is just one of them. */}}
{{- define "ovnlb.apiServer" -}}
{{- $out := dict "host" .Values.apiServer.host "port" 6443 }}
{{- range list (list "kube-system" "kube-proxy" "kubeconfig.conf") (list "kube-public" "cluster-info" "kubeconfig") }}
{{- if not $out.host }}
  {{- $clusters := (lookup "v1" "ConfigMap" (index . 0) (index . 1) | dig "data" (index . 2) "" | fromYaml).clusters | default list }}
  {{- if eq (len $clusters) 1 }}
    {{- $server := first $clusters | dig "cluster" "server" "" | urlParse }}
    {{- $out = dict "host" $server.hostname "port" (regexFind ":[0-9]+$" $server.host | trimPrefix ":" | default 443) }}
  {{- end }}
{{- end }}
{{- end }}
{{- if not $out.host }}
  {{- $slice := lookup "discovery.k8s.io/v1" "EndpointSlice" "default" "kubernetes" }}
  {{- if and $slice.endpoints $slice.ports }}
    {{- $out = dict "host" (first (first $slice.endpoints).addresses) "port" (first $slice.ports).port "among" (len $slice.endpoints) }}
  {{- end }}
{{- end }}
{{- set $out "port" (.Values.apiServer.port | default $out.port | toString) | toJson }}
{{- end }}
