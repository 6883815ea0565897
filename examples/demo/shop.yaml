# What "flotilla demo" applies. To run it yourself:
#   flotilla up --sandbox 3 --gateway 127.0.0.1:8080
#   kubectl apply -f shop.yaml
# The six replicas land 3, 2 and 1 on member-1, member-2 and member-3.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: weighted
  namespace: shop
spec:
  schedulingMode: Divide
  placement:
    - {cluster: member-1, preferences: {weight: 3}}
    - {cluster: member-2, preferences: {weight: 2}}
    - {cluster: member-3, preferences: {weight: 1}}
  failover:
    failback: true
---
# It needs no label: it goes wherever the Deployment that uses it goes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: web
  namespace: shop
data:
  GREETING: Welcome aboard
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
  labels:
    kubeadmiral.io/propagation-policy-name: weighted
  annotations:
    kubeadmiral.io/followers: '[{"kind": "Service", "name": "web"}]'
spec:
  replicas: 6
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
          ports:
            - {name: http, containerPort: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: shop
spec:
  selector: {app: web}
  ports:
    - {name: http, port: 80, targetPort: http}
---
# One front door, on the hub's --gateway address, to the pods of every member.
apiVersion: networking.karmada.io/v1alpha1
kind: MultiClusterIngress
metadata:
  name: web
  namespace: shop
spec:
  defaultBackend:
    service:
      name: web
      port: {name: http}
