apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: example.invalid/helper:v1
          command: [/bin/helper, fetch, "http://10.96.0.200"]
          envFrom: [{configMapRef: {name: fleeting}}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: fleeting
  annotations: {helm.sh/hook: "pre-install,pre-upgrade", helm.sh/hook-weight: "-1", helm.sh/hook-delete-policy: hook-succeeded}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: afterwards, annotations: {helm.sh/hook: post-install} } }
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: upgraded, annotations: {helm.sh/hook: post-upgrade} } }
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator}
spec:
  selector: {matchLabels: {app: operator} }
  template:
    metadata: {labels: {app: operator}, annotations: {note: a} }
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - {name: operator, image: example.invalid/charted:v1, args: [serve, ":{{ .Values.port }}"], ports: [{name: web, containerPort: {{ .Values.port }} }] }
        - {name: sidecar, image: example.invalid/helper:v1, imagePullPolicy: Always, args: [serve, ":8081"]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: helper}
spec:
  selector: {matchLabels: {app: helper} }
  template:
    metadata: {labels: {app: helper} }
    spec:
      containers:
        - {name: manager-of-nothing, image: example.invalid/helper:v1, args: [serve, ":8080"], ports: [{name: web, containerPort: 8080}]}
---
{apiVersion: v1, kind: Service, metadata: {name: operator}, spec: {selector: {app: operator}, ports: [{port: 80, targetPort: web}]} }
---
{apiVersion: v1, kind: Service, metadata: {name: helper}, spec: {selector: {app: helper}, ports: [{port: 80, targetPort: web}]} }
