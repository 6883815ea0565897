# The patch with which "flotilla demo" gives the policy of shop.yaml stages. To do the same:
#   kubectl label federatedcluster member-3 ring=canary
#   kubectl -n shop patch propagationpolicy weighted --type merge --patch-file stages.yaml
spec:
  rollout:
    stages:
      - {name: canary, clusterSelector: {ring: canary}, soak: 5s}
      - {name: rest}
    onFailure: Rollback
