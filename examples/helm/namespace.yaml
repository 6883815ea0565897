# Everything installed in namespace "charts" runs in every member.
apiVersion: core.kubeadmiral.io/v1alpha1
kind: ClusterPropagationPolicy
metadata:
  name: all-members
spec:
  schedulingMode: Duplicate
---
apiVersion: v1
kind: Namespace
metadata:
  name: charts
  labels:
    flotilla.sh/propagation-policy: all-members
