# Helm deletes the migration and its Secret once they have succeeded, and leaves the check.
apiVersion: v1
kind: Secret
metadata:
  name: migrate
  annotations: {helm.sh/hook: {{ quote .Values.before }}, helm.sh/hook-weight: "0", helm.sh/hook-delete-policy: hook-succeeded}
stringData: {password: only-for-the-migration}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {helm.sh/hook: {{ quote .Values.before }}, helm.sh/hook-weight: "1", helm.sh/hook-delete-policy: hook-succeeded}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: shop:{{ .Values.tag }}
          envFrom: [{secretRef: {name: migrate}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: check
  annotations: {helm.sh/hook: {{ quote .Values.before }}, helm.sh/hook-weight: "2"}
spec:
  backoffLimit: 0
  template:
    metadata:
      annotations: {flotilla.sh/exit-code: {{ quote .Values.checkExitCode }} }
    spec:
      restartPolicy: Never
      containers:
        - name: check
          image: shop:{{ .Values.tag }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: farewell
  annotations: {helm.sh/hook: pre-delete, helm.sh/hook-delete-policy: hook-succeeded}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: farewell
          image: shop:{{ .Values.tag }}
{{- with .Values.after }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: announce
  annotations: {helm.sh/hook: {{ quote . }}, helm.sh/hook-delete-policy: hook-succeeded}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: announce
          image: shop:{{ $.Values.tag }}
          envFrom: [{configMapRef: {name: settings}}]
{{- end }}
