---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: manager-role
rules:
- apiGroups:
  - ""
  resources:
  - persistentvolumeclaims
  verbs:
  - delete
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - services
  verbs:
  - create
  - get
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - statefulsets
  verbs:
  - create
  - get
  - list
  - patch
  - watch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - create
  - get
  - list
  - watch
- apiGroups:
  - etcd.devloop.dev
  resources:
  - copybackupstasks
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - etcd.devloop.dev
  resources:
  - copybackupstasks/status
  verbs:
  - patch
- apiGroups:
  - etcd.devloop.dev
  resources:
  - etcds
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - etcd.devloop.dev
  resources:
  - etcds/status
  verbs:
  - update
