apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: selfsigned-issuer
  namespace: system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: serving-cert
  namespace: system
spec:
  secretName: webhook-server-cert
  issuerRef: {kind: Issuer, name: appliance-selfsigned-issuer}
  dnsNames:
    - appliance-webhook-service.appliance-system.svc
    - appliance-webhook-service.appliance-system.svc.cluster.local
