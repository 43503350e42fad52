apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: appliance-system
namePrefix: appliance-
resources:
  - ../crd
  - ../rbac
  - ../manager
components:
  - ../webhook
