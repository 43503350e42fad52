set -e
PATH=$KUBEBUILDER_ASSETS:$PATH
kubectl create -f - <<END
{"apiVersion": "demo.devloop.dev/v1alpha1", "kind": "Appliance", "metadata": {"name": "cluster"}}
END
kubectl wait --for=condition=Ready --timeout=2m appliances.v1alpha1.demo.devloop.dev/cluster
kubectl get secret key
