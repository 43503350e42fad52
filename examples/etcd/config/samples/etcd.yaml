apiVersion: etcd.devloop.dev/v1alpha1
kind: Etcd
metadata:
  name: sample
  annotations: {etcd.devloop.dev/reconcile: now}
spec:
  replicas: 3
