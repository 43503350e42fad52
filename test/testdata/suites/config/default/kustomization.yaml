resources: [crd.yaml, operator.yaml]
