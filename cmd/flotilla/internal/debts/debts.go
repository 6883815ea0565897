// Package debts retries and skips the runs of Jobs that members owe. It needs
// no more than the right to edit the Job's namespace, and the Job may have left the hub.
package debts

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	mostNamed = 10
	seeStatus = `"flotilla status" lists the runs that are owed.`
)

// Hub reads and patches OwedJobs.
type Hub interface {
	client.Reader
	client.Writer
}

// Run is one member's run of a Job.
type Run struct {
	Namespace string `json:"namespace"`
	Job       string `json:"job"`
	Member    string `json:"member"`
}

// RunOf fails for an object that is no Job.
func RunOf(ref resource.Ref, member string) (Run, error) {
	if ref.GroupKind != resource.JobKind {
		return Run{}, fmt.Errorf("%s is not a Job, and members owe only Jobs\n%s", ref.KindName(), seeStatus)
	}
	return Run{ref.Namespace, ref.Name, member}, nil
}

// Retry has a run that has failed or stalled started again.
func Retry(ctx context.Context, hub Hub, run Run) error {
	return edit(ctx, hub, run, func(debts []debt) error {
		stuck := slices.DeleteFunc(slices.Clone(debts), func(d debt) bool { return d.Skipped || healthyStates[d.state] != "" })
		if len(stuck) == 0 {
			state := healthyStates[debts[0].state]
			if debts[0].Skipped {
				state = "has been skipped"
			}
			return fmt.Errorf("job/%s %s in %s, so there is nothing to retry\nSee \"flotilla explain job/%[1]s -n %[4]s\".", run.Job, state, run.Member, run.Namespace)
		}
		if stuck = slices.DeleteFunc(stuck, func(d debt) bool { return d.givenUp }); len(stuck) == 0 {
			return fmt.Errorf("job/%s was cancelled when its revision was rolled back\nTo try that revision again, Jobs included, run \"flotilla rollout resume\".", run.Job)
		}
		for _, d := range stuck {
			d.Retries++
		}
		return nil
	})
}

// healthyStates has a phrase for each state of a run that needs no retry.
var healthyStates = map[string]string{
	"": "has yet to start", fleetv1alpha1.RunWaiting: "has yet to start", fleetv1alpha1.RunRunning: "is running",
	fleetv1alpha1.RunSuspended: "is suspended", fleetv1alpha1.RunComplete: "is complete",
}

// Skip lets a member go on without any of the Jobs of one name that it owes.
func Skip(ctx context.Context, hub Hub, run Run) error {
	return edit(ctx, hub, run, func(debts []debt) error {
		for _, d := range debts {
			d.Skipped = true
		}
		return nil
	})
}

// debt is a member's entry in an OwedJob, with the state of its run.
type debt struct {
	*fleetv1alpha1.OwingMember
	state string
	// givenUp says that a rollback has cancelled the run. A hook that has failed on the hub is cancelled too, but only until it is retried.
	givenUp bool
}

// edit stores what change makes of a run's entries, of which there is at least one.
func edit(ctx context.Context, hub Hub, run Run, change func([]debt) error) error {
	// An OwedJob that has been written is left out when another one's conflict starts this over.
	written := sets.New[string]()
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var list fleetv1alpha1.OwedJobList
		if err := hub.List(ctx, &list, client.InNamespace(run.Namespace)); err != nil {
			return err
		}
		before := list.DeepCopy()
		debts := find(list.Items, run, written)
		switch {
		case len(debts) == 0 && len(written) > 0:
			return nil
		case len(debts) == 0:
			return notOwed(ctx, hub, list.Items, run)
		}
		if err := change(debts); err != nil && len(written) == 0 {
			return err
		}
		for i := range list.Items {
			next, old := &list.Items[i], &before.Items[i]
			if slices.Equal(next.Spec.Members, old.Spec.Members) {
				continue
			}
			if err := hub.Patch(ctx, next, client.MergeFromWithOptions(old, client.MergeFromWithOptimisticLock{})); err != nil && !apierrors.IsNotFound(err) {
				return err
			}
			written.Insert(next.Name)
		}
		return nil
	})
}

func find(all []fleetv1alpha1.OwedJob, run Run, except sets.Set[string]) (debts []debt) {
	for _, owed := range all {
		i := slices.IndexFunc(owed.Spec.Members, func(m fleetv1alpha1.OwingMember) bool { return m.Cluster == run.Member })
		if owed.Spec.Job.Name != run.Job || i < 0 || except.Has(owed.Name) {
			continue
		}
		stored, _ := resource.StatusOf(owed.Status.Members, run.Member)
		staged := owed.Spec.Rollout
		givenUp := staged != nil && staged.Cancelled && (!staged.Hook || !staged.Failed)
		debts = append(debts, debt{OwingMember: &owed.Spec.Members[i], state: stored.Reason, givenUp: givenUp})
	}
	return debts
}

// notOwed says what is owed instead, given the OwedJobs of the run's namespace.
func notOwed(ctx context.Context, hub Hub, near []fleetv1alpha1.OwedJob, run Run) error {
	jobs, members := sets.New[string](), sets.New[string]()
	for _, owed := range near {
		jobs.Insert(owed.Spec.Job.Name)
		for _, m := range owed.Spec.Members {
			if owed.Spec.Job.Name == run.Job && !m.Skipped {
				members.Insert(m.Cluster)
			}
		}
	}
	owing := message.List(sets.List(members), ", ", mostNamed)
	switch {
	case len(members) > 0 && run.Member == "":
		return fmt.Errorf("--member is missing\njob/%s is owed by %s.", run.Job, owing)
	case len(members) > 0:
		return fmt.Errorf("%q does not owe job/%s.%s\nIt is owed by %s.", run.Member, run.Job, message.Hint(run.Member, sets.List(members)), owing)
	}
	missing := fmt.Sprintf("no member owes job/%s in namespace %s.", run.Job, run.Namespace)
	var all fleetv1alpha1.OwedJobList
	_ = hub.List(ctx, &all) // A user who may not read other namespaces goes without this hint.
	elsewhere := sets.New[string]()
	for _, owed := range all.Items {
		if owed.Spec.Job.Name == run.Job && owed.Namespace != run.Namespace {
			elsewhere.Insert("-n " + owed.Namespace)
		}
	}
	if len(elsewhere) > 0 {
		return fmt.Errorf("%s\nOne of that name is owed elsewhere: add %s.", missing, strings.Join(sets.List(elsewhere), " or "))
	}
	return fmt.Errorf("%s%s\n%s", missing, message.Hint(run.Job, sets.List(jobs.Delete(run.Job))), seeStatus)
}
