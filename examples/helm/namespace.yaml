# Everything installed in namespace "charts" runs in every member.
apiVersion: v1
kind: Namespace
metadata:
  name: charts
  labels:
    flotilla.sh/propagation-policy: everywhere
---
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: everywhere
  namespace: charts
spec:
  schedulingMode: Duplicate
  reschedulePolicy:
    rescheduleWhen:
      clusterJoined: true
