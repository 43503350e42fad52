apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - bases/etcd.devloop.dev_etcds.yaml
  - bases/etcd.devloop.dev_copybackupstasks.yaml
