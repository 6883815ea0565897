# An application whose changes go to a canary first. docs/rollouts.md walks through it:
#   flotilla up --sandbox 3
#   kubectl label federatedcluster member-1 ring=canary
#   kubectl apply -f store.yaml
#   flotilla rollout status deployment/web -n store --watch
apiVersion: v1
kind: Namespace
metadata:
  name: store
---
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: staged
  namespace: store
spec:
  schedulingMode: Duplicate
  rollout:
    stages:
      - {name: canary, clusterSelector: {ring: canary}, soak: 3s} # minutes, in a real fleet
      - {name: rest, maxConcurrent: 2, approval: true}
    deadline: 5m
    onFailure: Rollback
---
# It follows the Deployment, so it is in the same unit. A change to it restarts the pods, one stage after the other.
apiVersion: v1
kind: ConfigMap
metadata:
  name: web
  namespace: store
data:
  GREETING: Welcome aboard
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: store
  labels:
    kubeadmiral.io/propagation-policy-name: staged
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: nginx:1.29
          envFrom:
            - configMapRef: {name: web}
