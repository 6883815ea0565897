# A sandbox made by Cluster API: one control-plane Machine and two workers.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: lima
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: KinkCluster, name: lima-infra}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KinkCluster
metadata:
  name: lima-infra
  labels:
    cluster.x-k8s.io/cluster-name: lima
spec: {}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata:
  name: lima-head
  labels:
    cluster.x-k8s.io/control-plane: ""
spec:
  clusterName: lima
  bootstrap: {dataSecretName: unused}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: KinkMachine, name: lima-head}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KinkMachine
metadata:
  name: lima-head
  labels:
    cluster.x-k8s.io/cluster-name: lima
spec: {}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KinkMachineTemplate
metadata:
  name: lima-worker
spec:
  template:
    spec:
      capacity: {cpu: "8"}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: lima-workers
spec:
  clusterName: lima
  replicas: 2
  selector: {}
  template:
    spec:
      clusterName: lima
      failureDomain: lima-a
      bootstrap: {dataSecretName: unused}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: KinkMachineTemplate, name: lima-worker}
