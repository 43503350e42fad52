apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: etcd-system
namePrefix: etcd-
resources:
  - ../crd
  - ../rbac
  - ../manager
