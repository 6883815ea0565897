apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  version: {{ .Values.tag }}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec:
  selector: {app: shop}
  ports: [{port: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
        - name: shop
          image: shop:{{ .Values.tag }}
          envFrom: [{configMapRef: {name: settings}}]
