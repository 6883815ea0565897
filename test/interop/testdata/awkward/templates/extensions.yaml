apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: awkward
webhooks:
  - name: guard.awkward.example
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      service: {namespace: {{ .Release.Namespace }}, name: awkward}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: ["*"]}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.metrics.awkward.example
spec:
  group: metrics.awkward.example
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  insecureSkipTLSVerify: true
  service: {namespace: {{ .Release.Namespace }}, name: awkward}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: awkward
  namespace: kube-system
---
apiVersion: awkward.example/v1
kind: Gadget
metadata:
  name: awkward
