apiVersion: v1
kind: Namespace
metadata: {name: widgets-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: manager, namespace: widgets-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: widgets-manager}
rules:
  - {apiGroups: [suites.test], resources: [widgets, widgets/status], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: widgets-manager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: widgets-manager}
subjects: [{kind: ServiceAccount, name: manager, namespace: widgets-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: manager, namespace: widgets-system}
spec:
  selector: {matchLabels: {app: manager}}
  template:
    metadata: {labels: {app: manager}}
    spec:
      serviceAccountName: manager
      containers:
        - {name: manager, image: controller, command: [/manager], args: ["--metrics-bind-address=:8080"]}
