# Every member that has the namespace gets a ServiceImport named "web".
# On the hub, the label sends the export to member-1. Applied in a member, it needs none.
apiVersion: multicluster.x-k8s.io/v1beta1
kind: ServiceExport
metadata:
  name: web
  labels:
    kubeadmiral.io/propagation-policy-name: provider
