# Defaulting, validation, and v1beta1 with its conversion.
#
# kustomize does not rename what annotations, certificates and CRDs refer to, so
# those references spell out the namespace and the prefix of config/default.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - manifests.yaml
  - service.yaml
  - certificate.yaml
patches:
  - path: manager_patch.yaml
    target: {kind: Deployment, name: controller-manager}
  - path: conversion_patch.yaml
    target: {kind: CustomResourceDefinition, name: appliances.demo.devloop.dev}
  - path: ca_injection_patch.yaml
    target: {kind: CustomResourceDefinition|MutatingWebhookConfiguration|ValidatingWebhookConfiguration}
