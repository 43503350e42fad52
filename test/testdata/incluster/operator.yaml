apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: inside}
data: {colour: red}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: incluster, namespace: inside}
spec:
  selector: {matchLabels: {app: incluster}}
  template:
    metadata: {labels: {app: incluster}}
    spec:
      containers:
        - name: incluster
          image: incluster
          args: [/etc/devloop-incluster/colour]
          volumeMounts:
            - {name: settings, mountPath: /etc/devloop-incluster}
            - {name: tokens, mountPath: /var/run/secrets/tokens}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: settings}}
        - {name: tokens, projected: {sources: [{serviceAccountToken: {path: vault, audience: vault}}]}}
        - {name: scratch, emptyDir: {}}
