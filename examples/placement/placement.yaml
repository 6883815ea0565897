# Runs everything in namespace "bookshop" on one member, and moves it to another
# if that member is drained or fails. No object needs a label.
apiVersion: scheduling.kcp.io/v1alpha1
kind: Location
metadata:
  name: outside-production
  labels:
    purpose: trial
spec:
  instanceSelector:
    matchExpressions:
      - {key: tier, operator: NotIn, values: [prod]}
---
apiVersion: scheduling.kcp.io/v1alpha1
kind: Placement
metadata:
  name: bookshop
spec:
  locationSelectors:
    - matchLabels:
        purpose: trial
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: bookshop
---
apiVersion: v1
kind: Namespace
metadata:
  name: bookshop
---
apiVersion: v1
kind: Secret
metadata:
  name: settings
  namespace: bookshop
stringData:
  GREETING: hello
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: bookshop
spec:
  replicas: 2
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
        - name: web
          image: nginx:1.27
          envFrom:
            - secretRef:
                name: settings
