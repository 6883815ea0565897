{{- define "hook" }}
  annotations:
    helm.sh/hook: pre-install
    helm.sh/hook-weight: {{ quote . }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: setup
  {{- template "hook" 1 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: awkward-setup
  {{- template "hook" 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: awkward-setup
  {{- template "hook" 3 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: awkward-setup}
subjects:
  - {kind: ServiceAccount, namespace: {{ .Release.Namespace }}, name: setup}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: setup
  {{- template "hook" 4 }}
spec:
  template:
    spec:
      serviceAccountName: setup
      restartPolicy: Never
      containers:
        - {name: setup, image: setup}
