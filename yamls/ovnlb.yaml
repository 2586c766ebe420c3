apiVersion: v1
kind: ServiceAccount
metadata: {name: ovnlb-controller, namespace: kube-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: ovnlb-daemon, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ovnlb-controller}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [endpoints], verbs: [list, watch, create, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch]}
  - {apiGroups: [kubeovn.io], resources: [switch-lb-rules, ips], verbs: [list, watch]}
  - {apiGroups: [kubeovn.io], resources: [switch-lb-rules/status], verbs: [patch]}
  - {apiGroups: [kubeovn.io], resources: [subnets], verbs: [list, watch, patch]}
  - {apiGroups: [kubeovn.io], resources: [vips], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [metallb.io], resources: [servicel2statuses], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ovnlb-daemon}
rules:
  - {apiGroups: [""], resources: [nodes, services], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [kubeovn.io], resources: [subnets, vlans, ips], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: ovnlb-controller, namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [ovnlb-controller], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ovnlb-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ovnlb-controller}
subjects: [{kind: ServiceAccount, name: ovnlb-controller, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ovnlb-daemon}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ovnlb-daemon}
subjects: [{kind: ServiceAccount, name: ovnlb-daemon, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: ovnlb-controller, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ovnlb-controller}
subjects: [{kind: ServiceAccount, name: ovnlb-controller, namespace: kube-system}]
