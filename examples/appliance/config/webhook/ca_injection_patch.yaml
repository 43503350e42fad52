# The target in kustomization.yaml decides what is patched, not this kind or name.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: any
  annotations:
    cert-manager.io/inject-ca-from: appliance-system/appliance-serving-cert
