{{- $s := include "ovnlb.settings" . | fromJson }}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ovnlb-subnets
  labels:
    app.kubernetes.io/name: ovnlb
# kube-ovn-controller stamps enableLb: false on a new Subnet, and the nodes then lose their route to it for good.
# Refused, it tries again, and by then ovnlb-controller has set the field. So this must match no Subnet that ovnlb leaves alone.
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [kubeovn.io], apiVersions: [v1], resources: [subnets], operations: [UPDATE]}
  matchConditions:
    - name: stamps-false
      expression: "!oldObject.?spec.?enableLb.hasValue() && !object.?spec.?enableLb.orValue(true)"
    - name: u2o-with-ipv6
      expression: >-
        object.?spec.?u2oInterconnection.orValue(false) && !object.?spec.?logicalGateway.orValue(false) &&
        object.?spec.?cidrBlock.orValue('').contains(':') && object.?spec.?vpc.orValue('') in ['', '{{ $s.clusterRouter }}']
    - name: steered
      expression: >-
        object.?spec.?enableExternalLBAddress.orValue(false) && object.?spec.?vlan.orValue('') != '' &&
        object.?spec.?provider.orValue('').matches('^(|ovn|.+[.].+[.]ovn)$') &&
        object.metadata.?annotations[?'ovnlb.io/enabled'].orValue('').trim().lowerAscii() != 'false'
  validations:
    - expression: "false"
      message: "spec.enableLb: must be true on this Subnet; ovnlb-controller sets it, and if that is not running you can"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ovnlb-subnets
  labels:
    app.kubernetes.io/name: ovnlb
spec:
  policyName: ovnlb-subnets
  validationActions: [Deny]
{{- end }}
