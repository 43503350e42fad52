# Written by `devloop test --update`.
---
apiVersion: demo.devloop.dev/v1beta1
kind: Appliance
metadata:
  finalizers:
  - demo.devloop.dev/cluster-role
  name: sample
  namespace: <namespace>
spec:
  backupSchedule: 0 2 * * *
  components:
  - dashboard
  - backup
  size: medium
status:
  conditions:
  - lastTransitionTime: <time>
    message: ""
    reason: Reconciled
    status: "True"
    type: BackupReady
  - lastTransitionTime: <time>
    message: ""
    reason: Reconciled
    status: "True"
    type: DashboardReady
  - lastTransitionTime: <time>
    message: ""
    reason: Disabled
    status: "False"
    type: MetricsReady
  - lastTransitionTime: <time>
    message: ""
    reason: Reconciled
    status: "True"
    type: Ready
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    demo.devloop.dev/name: sample
    demo.devloop.dev/namespace: <namespace>
  name: appliance:<namespace>:sample
rules:
- apiGroups:
  - demo.devloop.dev
  resourceNames:
  - sample
  resources:
  - appliances
  verbs:
  - get
---
apiVersion: v1
data:
  schedule: 0 2 * * *
  size: medium
kind: ConfigMap
metadata:
  labels:
    demo.devloop.dev/name: sample
    demo.devloop.dev/namespace: <namespace>
  name: sample-backup
  namespace: <namespace>
  ownerReferences:
  - apiVersion: demo.devloop.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Appliance
    name: sample
    uid: <uid>
---
apiVersion: v1
data:
  size: medium
  title: sample
kind: ConfigMap
metadata:
  labels:
    demo.devloop.dev/name: sample
    demo.devloop.dev/namespace: <namespace>
  name: sample-dashboard
  namespace: <namespace>
  ownerReferences:
  - apiVersion: demo.devloop.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Appliance
    name: sample
    uid: <uid>
---
apiVersion: v1
data:
  token: <redacted>
kind: Secret
metadata:
  labels:
    demo.devloop.dev/name: sample
    demo.devloop.dev/namespace: <namespace>
  name: sample-backup
  namespace: <namespace>
  ownerReferences:
  - apiVersion: demo.devloop.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Appliance
    name: sample
    uid: <uid>
type: Opaque
---
apiVersion: v1
kind: Service
metadata:
  labels:
    demo.devloop.dev/name: sample
    demo.devloop.dev/namespace: <namespace>
  name: sample-dashboard
  namespace: <namespace>
  ownerReferences:
  - apiVersion: demo.devloop.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: Appliance
    name: sample
    uid: <uid>
spec:
  clusterIP: <ip>
  clusterIPs:
  - <ip>
  internalTrafficPolicy: Cluster
  ipFamilies:
  - IPv4
  ipFamilyPolicy: SingleStack
  ports:
  - name: http
    port: 80
    protocol: TCP
    targetPort: 8080
  sessionAffinity: None
  type: ClusterIP
