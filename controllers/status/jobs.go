package status

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/owed"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/status/rollup"
)

// Debts stores which members owe a Job's run.
type Debts interface {
	Settle(ctx context.Context, job resource.Ref, end owed.End) (stored bool, err error)
}

// settleJob reports whether a source's next status may be written. A Job's end waits
// until the runs that are owed have been stored, since Helm deletes a hook as soon as it sees that.
func (c *Controller) settleJob(ctx context.Context, in rollup.Input) (bool, error) {
	completed, failed, ends := rollup.JobEnd(in)
	if !ends {
		return true, nil
	}
	ref, end := resource.RefOf(in.Source), owed.End{UID: in.Source.GetUID(), Completed: completed, Failed: failed}
	for _, report := range in.Skipped {
		end.Missed = append(end.Missed, report.Member)
	}
	stored, err := c.Debts.Settle(ctx, ref, end)
	if err == nil && !stored {
		c.queue.AddAfter(batch, queue.Normal, ref)
	}
	return stored, err
}

// goesWithout reports whether a Job or a hook Pod does not wait for a member, although that may be current.
func (c *Controller) goesWithout(m memberState, ref resource.Ref, federated corev1alpha1.GenericFederatedObject) bool {
	if ref.GroupKind != resource.JobKind {
		return m.View.Skipped
	}
	// An uninstall must not wait for an owed Job that has failed, which it is about to cancel.
	if m.Status == corev1alpha1.WaitingForTurn && resource.IsDeleteHook(resource.TemplateHead(federated)) {
		return true
	}
	return slices.ContainsFunc(c.Catalog.OwedWith(ref), func(job *fleetv1alpha1.OwedJob) bool {
		debt, _ := resource.DebtOf(job, m.cluster)
		return debt.Skipped && job.Spec.Job.UID == resource.SourceUID(federated)
	})
}

// skipLaterStages lets a staged Job end with the earliest stage that has a member to wait for. The others owe it.
func (c *Controller) skipLaterStages(a aggregator, ref resource.Ref) {
	if ref.GroupKind != resource.JobKind || a.federated.GetSpec().Rollout == nil || !resource.CanBeOwed(resource.TemplateHead(a.federated), a.federated) {
		return
	}
	if slices.ContainsFunc(c.Catalog.OwedWith(ref), func(job *fleetv1alpha1.OwedJob) bool {
		_, staged := resource.UnitOfOwed(job)
		return !staged && job.Spec.Job.UID == resource.SourceUID(a.federated)
	}) {
		return
	}
	awaited := sets.New[string]()
	for _, m := range a.members {
		if a.places(m) && !m.skipped {
			awaited.Insert(m.cluster.Name)
		}
	}
	first := revision.EarliestStage(c.Catalog, a.federated, awaited)
	for i, m := range a.members {
		a.members[i].skipped = !first.Has(m.cluster.Name)
	}
}

// failedLate reports whether a Job that completed without a member has failed there. That is
// a problem of the owed run, which ends with a retry or a skip, and not one of the Job.
func (a aggregator) failedLate(m memberState) bool {
	delivered := m.Tried && m.Status == corev1alpha1.ClusterPropagationOK && m.Copy != nil && m.cluster.IsReady()
	return a.completeOnHub && delivered && jobState(m.Copy.Decode()) == health.Failing
}

func isCompleteJob(source *unstructured.Unstructured) bool {
	return source != nil && source.GroupVersionKind().GroupKind() == resource.JobKind && jobState(source) == health.Complete
}

func jobState(job *unstructured.Unstructured) health.State {
	return health.Checker{Kind: resource.JobKind}.Check(job.Object).State
}
