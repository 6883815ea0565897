apiVersion: apps/v1
kind: Deployment
metadata:
  name: awkward
spec:
  replicas: 2
  selector:
    matchLabels: {app: awkward}
  template:
    metadata:
      labels: {app: awkward}
    spec:
      containers:
        - {name: app, image: awkward}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: awkward}
---
apiVersion: v1
kind: Service
metadata:
  name: awkward
spec:
  selector: {app: awkward}
  ports:
    - port: 443
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: awkward
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: awkward
spec:
  podSelector:
    matchLabels: {app: awkward}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: awkward
spec:
  minAvailable: 1
  selector:
    matchLabels: {app: awkward}
