apiVersion: chainsaw.kyverno.io/v1alpha1
kind: Test
metadata: {name: chainsaw-passes}
spec:
  timeouts: {apply: 2m, exec: 2m, cleanup: 2m}
  steps:
    - try:
        - apply: {file: ../../slow.yaml}
        - script: {content: devloop settle && kubectl get configmap slow-key -n $NAMESPACE}
