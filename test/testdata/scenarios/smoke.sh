set -e
test -n "$DEVLOOP_NAMESPACE"
grep -q "namespace: $DEVLOOP_NAMESPACE" "$KUBECONFIG"
