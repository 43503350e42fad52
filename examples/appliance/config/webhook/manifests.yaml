---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: mutating-webhook-configuration
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: webhook-service
      namespace: system
      path: /mutate-demo-devloop-dev-v1alpha1-appliance
  failurePolicy: Fail
  name: default.appliance.demo.devloop.dev
  rules:
  - apiGroups:
    - demo.devloop.dev
    apiVersions:
    - v1alpha1
    operations:
    - CREATE
    - UPDATE
    resources:
    - appliances
  sideEffects: None
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: validating-webhook-configuration
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: webhook-service
      namespace: system
      path: /validate-demo-devloop-dev-v1alpha1-appliance
  failurePolicy: Fail
  name: validate.appliance.demo.devloop.dev
  rules:
  - apiGroups:
    - demo.devloop.dev
    apiVersions:
    - v1alpha1
    operations:
    - CREATE
    - UPDATE
    resources:
    - appliances
  sideEffects: None
