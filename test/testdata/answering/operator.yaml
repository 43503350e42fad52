apiVersion: apps/v1
kind: Deployment
metadata: {name: answering}
spec:
  selector: {matchLabels: {app: answering}}
  template:
    metadata: {labels: {app: answering}}
    spec:
      containers:
        - name: answering
          image: answering
          command: [/answering]
          args: ["--bind=:18090"]
          livenessProbe: {httpGet: {path: /healthz, port: 18090}, initialDelaySeconds: 600}
          resources: {limits: {memory: 64Mi}}
          # The hook keeps the operator running in a pod that is being deleted.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
