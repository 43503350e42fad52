apiVersion: kuttl.dev/v1beta1
kind: TestAssert
timeout: 2
---
apiVersion: suites.test/v1
kind: Widget
metadata: {name: one}
status: {phase: Dry}
