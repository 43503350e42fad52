version: 1
cluster: {provider: kind, kindConfig: hack/kind.yaml}
images:
  - {main: ./cmd/member, env: MEMBER_IMAGE}
  # Only the scenarios use it, through s.Image.
  - {main: ./cmd/s3, env: S3_IMAGE}
profiles:
  auto-reconcile: {args: [--auto-reconcile]}
