apiVersion: v1
kind: ConfigMap
metadata: {name: web}
data: {size: small}
---
apiVersion: v1
kind: Secret
metadata: {name: web}
stringData: {token: not-for-the-file}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  selector: {app: web}
  ports: [{port: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: web, imagePullPolicy: Never}]
