# It is slow to start, so a hook that does not await it begins long before it is ready.
apiVersion: apps/v1
kind: Deployment
metadata: {name: dependency, namespace: theirs}
spec:
  selector: {matchLabels: {app: dependency}}
  template:
    metadata: {labels: {app: dependency}}
    spec:
      containers:
        - name: server
          image: IMAGE
          command: [sh, -c, "sleep 6; httpd -f -p 8080 -h /tmp"]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
---
# It has a fixed address, since a new cluster's DNS may not answer yet.
{apiVersion: v1, kind: Service, metadata: {name: dependency, namespace: theirs}, spec: {clusterIP: 10.96.0.200, selector: {app: dependency}, ports: [{port: 80, targetPort: 8080}]}}
---
# It leads nowhere until it selects the dependency, which holds up a hook for as long as a test likes.
{apiVersion: v1, kind: Service, metadata: {name: gate, namespace: theirs}, spec: {clusterIP: 10.96.0.201, selector: {app: nothing}, ports: [{port: 80, targetPort: 8080}]}}
