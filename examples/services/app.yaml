# Two pods and their Service, in member-1 only.
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: provider
spec:
  schedulingMode: Duplicate
  placement:
    - cluster: member-1
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  labels:
    kubeadmiral.io/propagation-policy-name: provider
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
---
apiVersion: v1
kind: Service
metadata:
  name: web
  labels:
    kubeadmiral.io/propagation-policy-name: provider
spec:
  selector: {app: web}
  ports:
    - {name: http, port: 80}
