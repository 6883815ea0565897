# A web server in every member, and one front door to all of them.
# The hub must run with --gateway.
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: site
spec:
  schedulingMode: Duplicate
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: site
  labels:
    kubeadmiral.io/propagation-policy-name: site
spec:
  replicas: 1
  selector:
    matchLabels: {app: site}
  template:
    metadata:
      labels: {app: site}
    spec:
      containers:
        - name: web
          image: nginx:1.29
          ports:
            - {name: http, containerPort: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: site
  labels:
    kubeadmiral.io/propagation-policy-name: site
spec:
  selector: {app: site}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: networking.karmada.io/v1alpha1
kind: MultiClusterIngress
metadata:
  name: site
spec:
  rules:
    - host: site.example
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: site
                port: {name: http}
