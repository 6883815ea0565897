package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

// reportSuffix turns a Deployment's name into that of its CollectedStatus.
const reportSuffix = "-deployments.apps"

type reconciler struct{ client client.Client }

func setup(manager ctrl.Manager) error {
	siteOf := func(_ context.Context, report client.Object) []ctrl.Request {
		name, ok := strings.CutSuffix(report.GetName(), reportSuffix)
		if !ok {
			return nil
		}
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: report.GetNamespace(), Name: name}}}
	}
	return ctrl.NewControllerManagedBy(manager).
		For(&Site{}).
		Owns(&appsv1.Deployment{}).
		Owns(&corev1alpha1.PropagationPolicy{}).
		Watches(&corev1alpha1.CollectedStatus{}, handler.EnqueueRequestsFromMapFunc(siteOf)).
		Complete(reconcile.AsReconciler(manager.GetClient(), &reconciler{manager.GetClient()}))
}

// Reconcile writes only to the hub, which does the rest.
func (r *reconciler) Reconcile(ctx context.Context, site *Site) (ctrl.Result, error) {
	name := metav1.ObjectMeta{Namespace: site.Namespace, Name: site.Name}

	policy := &corev1alpha1.PropagationPolicy{ObjectMeta: name}
	if err := r.keep(ctx, site, policy, func() {
		policy.Spec.SchedulingMode = corev1alpha1.SchedulingModeDivide
		policy.Spec.Failover = &corev1alpha1.Failover{Failback: true}
	}); err != nil {
		return ctrl.Result{}, fmt.Errorf("write the policy: %w", err)
	}

	deployment := &appsv1.Deployment{ObjectMeta: name}
	if err := r.keep(ctx, site, deployment, func() { shape(deployment, site) }); err != nil {
		return ctrl.Result{}, fmt.Errorf("write the Deployment: %w", err)
	}

	var reports corev1alpha1.CollectedStatus
	if err := r.client.Get(ctx, client.ObjectKey{Namespace: site.Namespace, Name: site.Name + reportSuffix}, &reports); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, fmt.Errorf("read the members' reports: %w", err)
	}
	now, err := serving(reports.Clusters)
	if err != nil || maps.Equal(now, site.Status.Serving) {
		return ctrl.Result{}, err
	}
	site.Status.Serving = now
	return ctrl.Result{}, r.client.Status().Update(ctx, site)
}

func (r *reconciler) keep(ctx context.Context, site *Site, object client.Object, change func()) error {
	_, err := controllerutil.CreateOrPatch(ctx, r.client, object, func() error {
		change()
		return ctrl.SetControllerReference(site, object, r.client.Scheme())
	})
	return err
}

func shape(deployment *appsv1.Deployment, site *Site) {
	// This label is all that makes it a Deployment for a fleet.
	metav1.SetMetaDataLabel(&deployment.ObjectMeta, corev1alpha1.PropagationPolicyNameLabel, site.Name)
	spec := &deployment.Spec
	if spec.Selector == nil {
		spec.Template.Labels = map[string]string{"site": site.Name}
		spec.Selector = &metav1.LabelSelector{MatchLabels: spec.Template.Labels}
		spec.Template.Spec.Containers = []corev1.Container{{Name: "web"}}
	}
	spec.Replicas = new(site.Spec.Replicas)
	spec.Template.Spec.Containers[0].Image = site.Spec.Image
}

// serving leaves out members that are out of reach, whose last word proves nothing.
func serving(reports []corev1alpha1.CollectedFieldsWithCluster) (map[string]int32, error) {
	ready := map[string]int32{}
	for _, report := range reports {
		var copied appsv1.Deployment
		if err := json.Unmarshal(report.CollectedFields.Raw, &copied); err != nil {
			return nil, fmt.Errorf("read the report of %s: %w", report.Cluster, err)
		}
		if !report.Stale && copied.Status.ReadyReplicas > 0 {
			ready[report.Cluster] = copied.Status.ReadyReplicas
		}
	}
	return ready, nil
}
