set -e
kubectl create -f test/e2e/slow.yaml
devloop settle
echo "the Widget is $(sh bin/phase slow)" >>"$JOURNAL"
