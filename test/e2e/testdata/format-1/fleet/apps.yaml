# What the hub in this directory was given.
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata: {name: divided, namespace: shop}
spec: {schedulingMode: Divide, clusterSelector: {tier: prod}}
---
# The empty block kept the schema of the time from storing clusterJoined and clusterLabelsChanged as false, as it did in the other two.
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata: {name: everywhere, namespace: shop}
spec: {schedulingMode: Duplicate, clusterSelector: {tier: prod}, reschedulePolicy: {}}
---
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata: {name: defaulted, namespace: shop}
spec: {schedulingMode: Duplicate}
---
apiVersion: core.kubeadmiral.io/v1alpha1
kind: OverridePolicy
metadata: {name: sites, namespace: shop}
spec:
  overrideRules:
    - targetClusters: {clusters: [member-2]}
      overriders: {jsonpatch: [{operator: replace, path: /spec/template/spec/containers/0/image, value: "app:site"}]}
---
{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: shop}, stringData: {password: example}}
---
apiVersion: v1
kind: Secret
metadata: {name: licence, namespace: shop, labels: {kubeadmiral.io/propagation-policy-name: everywhere}}
stringData: {key: example}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: shop, labels: {kubeadmiral.io/propagation-policy-name: defaulted}}
data: {value: "1"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop, labels: {kubeadmiral.io/propagation-policy-name: divided}}
spec:
  replicas: 6
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: app, image: "app:1", envFrom: [{secretRef: {name: login}}]}]}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop, labels: {kubeadmiral.io/propagation-policy-name: everywhere}}
spec: {selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cache
  namespace: shop
  labels: {kubeadmiral.io/propagation-policy-name: everywhere, kubeadmiral.io/override-policy-name: sites}
spec:
  replicas: 1
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec: {containers: [{name: app, image: "app:1"}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop, labels: {kubeadmiral.io/propagation-policy-name: everywhere}}
spec:
  replicas: 1
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: app, image: "app:1", volumeMounts: [{name: data, mountPath: /data}]}]}
  volumeClaimTemplates:
    - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: finished, namespace: shop, labels: {kubeadmiral.io/propagation-policy-name: everywhere}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: "app:1"}]}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: running, namespace: shop, labels: {kubeadmiral.io/propagation-policy-name: everywhere}}
spec:
  template:
    metadata: {annotations: {flotilla.sh/run-for: forever}}
    spec: {restartPolicy: Never, containers: [{name: app, image: "app:1"}]}
---
{apiVersion: v1, kind: Namespace, metadata: {name: books}}
---
apiVersion: scheduling.kcp.io/v1alpha1
kind: Location
metadata: {name: north, labels: {region: north}}
spec: {instanceSelector: {matchLabels: {tier: prod, region: north}}}
---
apiVersion: scheduling.kcp.io/v1alpha1
kind: Placement
metadata: {name: books}
spec:
  locationSelectors: [{matchLabels: {region: north}}]
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: books}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: shelf, namespace: books}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: catalogue, namespace: books}
spec:
  replicas: 1
  selector: {matchLabels: {app: catalogue}}
  template:
    metadata: {labels: {app: catalogue}}
    spec:
      containers: [{name: app, image: "app:1", volumeMounts: [{name: shelf, mountPath: /data}]}]
      volumes: [{name: shelf, persistentVolumeClaim: {claimName: shelf}}]
