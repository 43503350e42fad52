# The example operator, so that `devloop up` works at the root of this repository.
version: 1
dir: examples/appliance
manifests:
  - kustomize: config/default
  - files: config/samples
