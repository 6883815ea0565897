# A sandbox with three small nodes and one large, tainted one.
#   kubectl apply -f sandbox.yaml
#   kubectl wait --for=condition=Joined kinkcluster/oslo
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KinkMachineTemplate
metadata:
  name: small
spec:
  template:
    spec:
      zone: oslo-a
      capacity: {cpu: "2", memory: 4Gi}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KinkCluster
metadata:
  name: oslo
  labels:
    region: north # the member gets it too, for policies and Locations to select
spec:
  machineGroups:
    - {name: small, replicas: 3, templateName: small}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KinkMachine
metadata:
  name: oslo-gpu
  labels:
    cluster.x-k8s.io/cluster-name: oslo
spec:
  zone: oslo-b
  capacity: {cpu: "32", memory: 256Gi, example.com/gpu: "4"}
  nodeLabels: {accelerator: gpu}
  taints:
    - {key: example.com/gpu, effect: NoSchedule}
