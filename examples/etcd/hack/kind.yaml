kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
# The scenarios start hundreds of pods. On a small machine that can cost these two their leases, on
# which they exit; and their default limit on requests delays every pod.
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    controllerManager:
      extraArgs: {leader-elect: "false", kube-api-qps: "200", kube-api-burst: "400"}
    scheduler:
      extraArgs: {leader-elect: "false"}
