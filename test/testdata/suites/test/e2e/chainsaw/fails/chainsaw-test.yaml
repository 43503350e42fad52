apiVersion: chainsaw.kyverno.io/v1alpha1
kind: Test
metadata: {name: chainsaw-fails}
spec:
  timeouts: {apply: 2m, assert: 2m, cleanup: 2m}
  steps:
    - try:
        - apply: {resource: {apiVersion: suites.test/v1, kind: Widget, metadata: {name: one}}}
        - assert: {resource: {apiVersion: suites.test/v1, kind: Widget, metadata: {name: one}, status: {phase: Ready}}}
        - assert: {timeout: 2s, resource: {apiVersion: suites.test/v1, kind: Widget, metadata: {name: one}, status: {phase: Dry}}}
