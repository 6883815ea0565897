package tour

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"text/tabwriter"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

// running tabulates what each member runs, until that is want and the hub's Deployment agrees.
func (t *tour) running(want shares) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		var text strings.Builder
		table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
		fmt.Fprintln(table, "MEMBER\tREADY\tSERVICE\tCONFIGMAP")

		var lacking error
		var total int32
		for _, name := range members {
			row, err := t.memberRow(ctx, name, want)
			fmt.Fprintf(table, "%s\t%s\n", name, row)
			lacking, total = cmp.Or(lacking, err), total+want[name]
		}

		var source appsv1.Deployment
		err := t.client.Get(ctx, web, &source)
		if err == nil {
			fmt.Fprintf(table, "hub\t%s\n", readiness(&source))
			err = settled("the hub", &source, total)
		}
		err = cmp.Or(lacking, err, table.Flush())
		return text.String(), err
	}
}

func (t *tour) memberRow(ctx context.Context, name string, want shares) (string, error) {
	var (
		deployment appsv1.Deployment
		service    corev1.Service
		config     corev1.ConfigMap
	)
	member := t.members[name]
	err := cmp.Or(member.Get(ctx, web, &deployment), member.Get(ctx, web, &service), member.Get(ctx, web, &config))
	replicas, up := want[name]
	switch {
	case err != nil && !up:
		return "-\t-\t(does not answer)", nil
	case err != nil:
		return "-\t-\t-", fmt.Errorf("%s: %w", name, err)
	}
	row := fmt.Sprintf("%s\t%s\t%s", readiness(&deployment), service.Spec.ClusterIP, config.Data["GREETING"])
	return row, settled(name, &deployment, replicas)
}

func readiness(deployment *appsv1.Deployment) string {
	return fmt.Sprintf("%d/%d", deployment.Status.ReadyReplicas, *deployment.Spec.Replicas)
}

func settled(where string, deployment *appsv1.Deployment, want int32) error {
	status := deployment.Status
	if status.ObservedGeneration != deployment.Generation || *deployment.Spec.Replicas != want || status.Replicas != want || status.ReadyReplicas != want {
		return fmt.Errorf("%s has %s replicas ready, and should have %d", where, readiness(deployment), want)
	}
	return nil
}
