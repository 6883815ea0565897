# Clients in member-2 reach the pods in member-1 as "web".
apiVersion: networking.karmada.io/v1alpha1
kind: MultiClusterService
metadata:
  name: web
spec:
  types: [CrossCluster]
  providerClusters:
    - name: member-1
  consumerClusters:
    - name: member-2
