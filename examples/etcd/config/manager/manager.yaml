apiVersion: v1
kind: Namespace
metadata:
  name: system
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator, namespace: system}
spec:
  # There is no leader election, so two copies must never overlap.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: etcd-operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: etcd-operator}
    spec:
      serviceAccountName: operator
      terminationGracePeriodSeconds: 5
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: manager
          image: controller:latest
          command: [/manager]
          args: ["--metrics-bind-address=:8080"]
          ports:
            - {name: metrics, containerPort: 8080}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
