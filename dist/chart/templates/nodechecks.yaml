apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodechecks.ovnlb.io
  labels:
    app.kubernetes.io/name: ovnlb
spec:
  group: ovnlb.io
  scope: Cluster
  names: {kind: NodeCheck, plural: nodechecks, singular: nodecheck}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          description: One node's health checks, from ovnlb-controller, and their verdicts, from that node's ovnlb-daemon.
          properties:
            spec:
              type: object
              properties:
                full: {type: boolean, description: The node has more checks than this object has room for.}
                probes:
                  type: array
                  items:
                    type: object
                    properties:
                      protocol: {type: string}
                      path: {type: string}
                      host: {type: string}
                      statuses: {type: string}
                      periodSeconds: {type: integer, format: int32}
                      timeoutSeconds: {type: integer, format: int32}
                      successThreshold: {type: integer, format: int32}
                      failureThreshold: {type: integer, format: int32}
                      backends:
                        type: array
                        items:
                          type: object
                          properties:
                            id: {type: string}
                            port: {type: string}
                            mac: {type: string}
                            address: {type: string}
                            source: {type: string}
            status:
              type: object
              properties:
                verdicts:
                  type: array
                  items:
                    type: object
                    properties:
                      id: {type: string}
                      verdict: {type: string}
                      since: {type: string}
                      reason: {type: string}
{{- if and .Values.daemon.enabled (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ovnlb-nodechecks
  labels:
    app.kubernetes.io/name: ovnlb
# All daemons share a ServiceAccount, but each one's token names its node.
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [ovnlb.io], apiVersions: ["*"], resources: [nodechecks/status], operations: [UPDATE]}
  matchConditions:
    - name: daemon
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:ovnlb-daemon'
  validations:
    - expression: object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      message: a daemon may report only for its own node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ovnlb-nodechecks
  labels:
    app.kubernetes.io/name: ovnlb
spec:
  policyName: ovnlb-nodechecks
  validationActions: [Deny]
{{- end }}
