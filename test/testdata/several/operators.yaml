# Both programs listen on one port, and the first cannot start before the second has made its Secret. No registry has
# their images. Each has an account of its own, and only the second's may make Secrets.
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller, namespace: several}
spec:
  selector: {matchLabels: {app: controller}}
  template:
    metadata: {labels: {app: controller}}
    spec:
      serviceAccountName: controller
      containers:
        - {name: manager, image: "controller:dev", args: ["--listen=:18091", controller], volumeMounts: [{name: made, mountPath: /made}]}
      volumes: [{name: made, secret: {secretName: made}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: hooks, namespace: several}
spec:
  selector: {matchLabels: {app: hooks}}
  template:
    metadata: {labels: {app: hooks}}
    spec:
      serviceAccountName: hooks
      containers:
        - {name: server, image: "webhook:dev", imagePullPolicy: Never, args: ["--listen=:18091", --make-secret=made, hooks]}
---
{apiVersion: v1, kind: Service, metadata: {name: hooks, namespace: several}, spec: {selector: {app: hooks}, ports: [{port: 80, targetPort: 18091}]}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: controller, namespace: several}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: hooks, namespace: several}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: several-controller}, rules: [{apiGroups: [""], resources: [configmaps], verbs: [create]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: several-hooks}, rules: [{apiGroups: [""], resources: [configmaps, secrets], verbs: [create]}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: several-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: several-controller}
subjects: [{kind: ServiceAccount, name: controller, namespace: several}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: several-hooks}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: several-hooks}
subjects: [{kind: ServiceAccount, name: hooks, namespace: several}]
