{{- if .Values.admissionPolicy.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ovnlb-switch-lb-rules
  labels:
    app.kubernetes.io/name: ovnlb
# It accepts every rule that the controller does, so it is as lenient about case and spaces.
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [kubeovn.io], apiVersions: [v1], resources: [switch-lb-rules, router-lb-rules], operations: [CREATE, UPDATE]}
  matchConditions:
    # A malformed rule that is already stored can still be labelled, and lose its finalizers.
    - name: spec-changes
      expression: oldObject == null || object.?spec != oldObject.?spec
  variables:
    - name: onRouter
      expression: object.kind == 'RouterLBRule'
    # A RouterLBRule's addresses are its OvnEip's, which only the controller can look up.
    - name: vips
      expression: "variables.onRouter ? [] : object.?spec.?vip.orValue('').split(',').map(a, a.trim())"
    - name: endpoints
      expression: object.?spec.?endpoints.orValue([])
    # The selector is ignored when there are endpoints.
    - name: selector
      expression: "size(variables.endpoints) > 0 ? [] : object.?spec.?selector.orValue([])"
    - name: ports
      expression: object.?spec.?ports.orValue([])
    # CEL refuses an IPv4-mapped address, which the controller reads as IPv4. Those are left to the controller.
    - name: mapped
      expression: "'^(?i)[0:]+:ffff:([0-9.]+|[0-9a-f]{0,4}:[0-9a-f]{0,4}:?)$'"
    - name: badVIPs
      expression: >-
        variables.vips.filter(a, isIP(a)
          ? !(ip(a).isGlobalUnicast() || ip(a).isLinkLocalUnicast())
          : !a.matches(variables.mapped))
    - name: families
      expression: variables.vips.filter(a, isIP(a)).map(a, ip(a).family())
    # Beyond these sizes a check could pass the API server's cost limit, and so refuse a good rule.
    - name: badEndpoints
      expression: >-
        size(variables.endpoints) > 2000 ? [] : variables.endpoints.map(a, a.trim()).filter(a, isIP(a)
          ? !(ip(a).isGlobalUnicast() || ip(a).isLinkLocalUnicast()) ||
            size(variables.vips) == 1 && variables.families.exists(f, f != ip(a).family())
          : !a.matches(variables.mapped))
    - name: portKeys
      expression: >-
        size(variables.ports) > 200 ? [] : variables.ports.map(p, string(p.?port.orValue(0)) + '/' +
          (p.?protocol.orValue('').trim() == '' ? 'TCP' : p.protocol.trim().upperAscii()))
    - name: pairs
      expression: >-
        size(variables.selector) > 200 ? [] : variables.selector.map(s, s.replace('=', ':').split(':').map(part, part.trim()))
    - name: badPairs
      expression: >-
        variables.pairs.filter(p, size(p) != 2 ||
          format.qualifiedName().validate(p[0]).hasValue() || format.labelValue().validate(p[1]).hasValue())
  validations:
    - expression: "!format.dns1123Label().validate('slr-' + object.metadata.name).hasValue()"
      message: "metadata.name: use at most 59 lower-case letters, digits and dashes, since it names the rule's Service"
    - expression: "!variables.onRouter || object.?spec.?vpc.orValue('').trim() != ''"
      message: "spec.vpc: a VPC's name is required"
    - expression: >-
        object.?spec.?namespace.orValue('').trim() == '' ||
        !format.dns1123Label().validate(object.spec.namespace.trim()).hasValue()
      message: "spec.namespace: not a namespace's name"
    - expression: size(variables.badVIPs) == 0
      messageExpression: "'spec.vip: \"' + variables.badVIPs[0] + '\" is not a unicast IP address'"
      message: "spec.vip: not a unicast IP address"
    - expression: size(variables.vips) <= 2 && (size(variables.families) < 2 || variables.families[0] != variables.families[1])
      message: "spec.vip: give at most one address of each family"
    - expression: size(variables.ports) > 0
      message: "spec.ports: at least one port is required"
    - expression: "size(variables.ports) * (size(variables.vips) > 1 ? 2 : 1) <= 2000"
      message: "spec.ports: addresses times ports must be at most 2000"
    - expression: variables.ports.all(p, p.?port.orValue(0) >= 1 && p.port <= 65535)
      message: "spec.ports: each port must be between 1 and 65535"
    - expression: variables.ports.all(p, !has(p.targetPort) || p.targetPort >= 0 && p.targetPort <= 65535)
      message: "spec.ports: each targetPort must be between 1 and 65535, or left out"
    - expression: variables.ports.all(p, p.?protocol.orValue('').trim().matches('^(?i)(tcp|udp|sctp)?$'))
      message: "spec.ports: each protocol must be TCP, UDP or SCTP"
    - expression: variables.portKeys.all(k, variables.portKeys.indexOf(k) == variables.portKeys.lastIndexOf(k))
      message: "spec.ports: a port and protocol is listed twice"
    - expression: size(variables.endpoints) + size(variables.selector) > 0
      message: "spec.selector: a selector or spec.endpoints is required"
    - expression: size(variables.badPairs) == 0
      messageExpression: "'spec.selector: \"' + variables.badPairs[0].join(':') + '\" is not a label as key:value or key=value'"
      message: "spec.selector: each item must be a label as key:value or key=value"
    - expression: >-
        size(variables.badPairs) > 0 || size(variables.pairs) > 50 ||
        variables.pairs.all(p, variables.pairs.all(q, p[0] != q[0] || p[1] == q[1]))
      message: "spec.selector: a key has two values, so no pod can match"
    - expression: size(variables.badEndpoints) == 0
      messageExpression: "'spec.endpoints: \"' + variables.badEndpoints[0] + '\" is not a unicast IP address of the family of spec.vip'"
      message: "spec.endpoints: each must be a unicast IP address of the family of spec.vip"
    - expression: object.?spec.?sessionAffinity.orValue('').trim().matches('^(?i)(none|clientip)?$')
      message: "spec.sessionAffinity: must be ClientIP or None"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ovnlb-switch-lb-rules
  labels:
    app.kubernetes.io/name: ovnlb
spec:
  policyName: ovnlb-switch-lb-rules
  validationActions: [Deny]
{{- end }}
