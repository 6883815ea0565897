#!/bin/bash
# Made data.tar.gz and members.txt in the current directory, with the last flotilla of format 1 on the PATH.
# It is kept as their description, and as the start of another format's fixture.
set -euo pipefail
work=$(mktemp -d)
export FLOTILLA_DATA_DIR=$work/hub KUBECONFIG=$work/hub/admin.kubeconfig
flotilla up --listen 127.0.0.1:0 >"$work/log" &
trap 'kill $!; wait; rm -r "$work"' EXIT
await() { until "$@" >/dev/null 2>&1; do sleep 1; done; }
await grep -q 'flotilla is ready' "$work/log"

# The ports are below those that sandboxes and the kernel choose, so no other test takes them.
sandbox() {
  kubectl apply -f - <<END
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: KinkCluster
metadata: {name: member-$1, labels: {tier: prod, region: $2}}
spec: {controlPlaneEndpoint: {port: 1900$1}, machineGroups: [{name: node}]}
END
  await kubectl wait "federatedcluster/member-$1" --for 'jsonpath={.status.resources.schedulableNodes}=1'
}
contents() {
  for namespace in shop books; do
    kubectl --context "$1" -n $namespace get deployments,statefulsets,jobs,pods,pvc,services,secrets,configmaps -o \
      "jsonpath={range .items[*]}$1 {.kind} {.metadata.namespace}/{.metadata.name} {.metadata.uid} {.metadata.generation}{'\n'}{end}"
  done | sed 's/ $/ 0/'
}
sandbox 1 south
sandbox 2 north
sandbox 3 south
# member-1 has a namespace of its own under the application's name.
kubectl --context member-1 create namespace shop
kubectl apply -f "$(dirname "$0")/apps.yaml"
for workload in deployment/web deployment/cache statefulset/db; do kubectl -n shop rollout status $workload; done
kubectl -n books rollout status deployment/catalogue
kubectl -n shop wait job/finished --for condition=Complete

# member-4 joins after the policies, member-2 stops matching them, and member-3 is off.
sandbox 4 south
kubectl label kinkcluster member-2 tier=dev --overwrite
for n in 1 2 3 4; do contents member-$n; done | LC_ALL=C sort >members.txt
kubectl patch kinkcluster member-3 --type merge -p '{"spec": {"stopped": true}}'
kubectl wait federatedcluster/member-3 --for condition=Offline --timeout 2m
flotilla status

# The keys stay out of the repository. The hub makes others, and issues its sandboxes' credentials again.
flotilla backup "$work/whole.tar.gz"
mkdir "$work/unpacked"
tar -xf "$work/whole.tar.gz" -C "$work/unpacked"
(cd "$work/unpacked" && tar -cz --owner 0 --group 0 format hub.db sandboxes/*/*.db) >data.tar.gz
