# An import written on the hub: member-3 gets a Service "web" on a port of its own choosing.
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: consumer
spec:
  schedulingMode: Duplicate
  placement:
    - cluster: member-3
---
apiVersion: multicluster.x-k8s.io/v1beta1
kind: ServiceImport
metadata:
  name: web
  labels:
    kubeadmiral.io/propagation-policy-name: consumer
spec:
  type: ClusterSetIP
  ports:
    - {name: http, port: 8080}
