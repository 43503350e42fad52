---
apiVersion: v1
data:
  ca.crt: |
    -----BEGIN CERTIFICATE-----
    MIIBfjCCASSgAwIBAgIUDsiiJJAbz/YwGEXfR7pmvAK1cYwwCgYIKoZIzj0EAwIw
    HTEbMBkGA1UEAxMSZGV2bG9vcCBjbHVzdGVyIENBMB4XDTI2MTIyOTAxMjk1NloX
    DTM2MTIzMDAxMjk1NlowHTEbMBkGA1UEAxMSZGV2bG9vcCBjbHVzdGVyIENBMFkw
    EwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE1QlXeUAOWWE8SqOvsNFeXsfXxak2Af45
    M+/92V69HbWYdszJ4ZoVZEK5rGKXn9JJ8TLu+08H66jxWTWLjR0xSaNCMEAwDgYD
    VR0PAQH/BAQDAgKEMA8GA1UdEwEB/wQFMAMBAf8wHQYDVR0OBBYEFOB8yaAx9fbc
    mhr7mSpfQ6AYdbzlMAoGCCqGSM49BAMCA0gAMEUCIQDf1lnqsDK9mmUzAAozbx3u
    XPGPQ5ENqwSR9jxSBME2hAIgFrHH0g9g1qoAqDk9JKkpuXGcUQd8vvpqZL12XPN0
    bIA=
    -----END CERTIFICATE-----
kind: ConfigMap
metadata:
  annotations:
    kubernetes.io/description: Contains a CA bundle that can be used to verify the
      kube-apiserver when using internal endpoints such as the internal service IP
      or kubernetes.default.svc. No other usage is guaranteed across distributions
      of Kubernetes clusters.
  creationTimestamp: "2026-12-30T01:30:16Z"
  name: kube-root-ca.crt
  namespace: fails-tb9d
  resourceVersion: "239"
  uid: 76ca6bfe-778d-4045-bd3a-addc00e3843b
---
apiVersion: v1
kind: Namespace
metadata:
  annotations:
    devloop.dev/record: '{"id":"fails-tb9d","run":"nvn74s487q","test":"TestFails","dir":"/src/widget/check","scenario":"fails","namespace":"fails-tb9d","build":"fcd0c9","began":"2026-12-30T01:30:16.000022125Z"}'
  creationTimestamp: "2026-12-30T01:30:16Z"
  labels:
    devloop.dev/build: fcd0c9
    devloop.dev/scenario: fails
    devloop.dev/scenario-of: fa6c41b4
    devloop.dev/state: running
    devloop.dev/time: 20261230T013016Z
    kubernetes.io/metadata.name: fails-tb9d
  name: fails-tb9d
  resourceVersion: "233"
  uid: 2a8ec0a4-5902-4872-b1c7-e8db7877c699
spec:
  finalizers:
  - kubernetes
status:
  phase: Active
---
apiVersion: v1
kind: ServiceAccount
metadata:
  creationTimestamp: "2026-12-30T01:30:16Z"
  name: default
  namespace: fails-tb9d
  resourceVersion: "238"
  uid: 468ca202-bad9-45ca-8aca-5c0eb8ba7618
