package demo

import (
	"cmp"
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/view"
)

// replicasRun tabulates what each member runs, until that is want and the hub's Deployment agrees.
func (d *demo) replicasRun(want shares) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		rows := [][]string{{"MEMBER", "READY", "SERVICE", "CONFIGMAP"}}
		var unmet error
		var total int32
		for _, name := range members {
			row, err := d.memberRow(ctx, name, want)
			rows = append(rows, row)
			unmet, total = cmp.Or(unmet, err), total+want[name]
		}

		var source appsv1.Deployment
		err := d.client.Get(ctx, web, &source)
		if err == nil {
			rows = append(rows, []string{"hub", readiness(&source)})
			err = checkReplicas("the hub", &source, total)
		}
		return view.Table(rows), cmp.Or(unmet, err)
	}
}

func (d *demo) memberRow(ctx context.Context, name string, want shares) ([]string, error) {
	var (
		deployment appsv1.Deployment
		service    corev1.Service
		config     corev1.ConfigMap
	)
	member := d.members[name]
	err := cmp.Or(member.Get(ctx, web, &deployment), member.Get(ctx, web, &service), member.Get(ctx, web, &config))
	replicas, up := want[name]
	switch {
	case err != nil && !up:
		return []string{name, "", "", "(does not answer)"}, nil
	case err != nil:
		return []string{name, "", "", ""}, fmt.Errorf("%s: %w", name, err)
	}
	return []string{name, readiness(&deployment), service.Spec.ClusterIP, config.Data["GREETING"]}, checkReplicas(name, &deployment, replicas)
}

func readiness(deployment *appsv1.Deployment) string {
	return fmt.Sprintf("%d/%d", deployment.Status.ReadyReplicas, *deployment.Spec.Replicas)
}

func checkReplicas(where string, deployment *appsv1.Deployment, want int32) error {
	status := deployment.Status
	if status.ObservedGeneration != deployment.Generation || *deployment.Spec.Replicas != want || status.Replicas != want || status.ReadyReplicas != want {
		return fmt.Errorf("%s has %s replicas ready, and should have %d", where, readiness(deployment), want)
	}
	return nil
}
