package debts

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

// hubWith has, for each state of a run in oslo, a Job named migrate that lima and oslo owe.
func hubWith(t *testing.T, states ...string) *memory.Cluster {
	hub := memory.NewCluster(t)
	for i, state := range states {
		hub.Create(fmt.Sprintf(`{apiVersion: fleet.flotilla.sh/v1alpha1, kind: OwedJob, metadata: {name: migrate-%d},
			spec: {job: {name: migrate}, members: [{cluster: lima}, {cluster: oslo}]}, status: {members: [{cluster: oslo, reason: %q}]}}`, i, state))
	}
	return hub
}

func entries(hub *memory.Cluster, name string) []fleetv1alpha1.OwingMember {
	return memory.Get[fleetv1alpha1.OwedJob](hub, name).Spec.Members
}

var inOslo = Run{Namespace: memory.Namespace, Job: "migrate", Member: "oslo"}

func TestARetryCountsOnceAndOnlyForRunsThatAreStuck(t *testing.T) {
	hub, lost := hubWith(t, "Failed", "Stalled", "Waiting"), 0
	hub.Intercept(func(r memory.Request) error {
		if r.Verb == "patch" {
			if lost++; lost == 2 {
				return apierrors.NewConflict(fleetv1alpha1.Resource("owedjobs"), r.Name, errors.New("it has changed"))
			}
		}
		return nil
	})
	require.NoError(t, Retry(t.Context(), hub.Client, inOslo))
	for name, retries := range map[string]int32{"migrate-0": 1, "migrate-1": 1, "migrate-2": 0} {
		assert.Equal(t, []fleetv1alpha1.OwingMember{{Cluster: "lima"}, {Cluster: "oslo", Retries: retries}}, entries(hub, name), name)
	}
}

func TestARunThatARollbackHasCancelledIsNotRetriedAlone(t *testing.T) {
	hub := hubWith(t, "Failed")
	memory.Edit(hub, "migrate-0", func(owed *fleetv1alpha1.OwedJob) { owed.Spec.Rollout = &fleetv1alpha1.OwedRollout{Cancelled: true} })
	assert.ErrorContains(t, Retry(t.Context(), hub.Client, inOslo), "flotilla rollout resume")
	assert.Zero(t, entries(hub, "migrate-0")[1].Retries)
}

func TestASkipCoversEveryJobOfTheName(t *testing.T) {
	hub := hubWith(t, "Failed", "")
	require.NoError(t, Skip(t.Context(), hub.Client, inOslo))
	for _, name := range []string{"migrate-0", "migrate-1"} {
		assert.Equal(t, []fleetv1alpha1.OwingMember{{Cluster: "lima"}, {Cluster: "oslo", Skipped: true}}, entries(hub, name), name)
	}
	assert.ErrorContains(t, Retry(t.Context(), hub.Client, inOslo), "job/migrate has been skipped in oslo")
}

func TestAMistakeChangesNothingAndSaysWhatWasMeant(t *testing.T) {
	for want, run := range map[string]Run{
		`no member owes job/migrat in namespace shop. Did you mean "migrate"?`: {"shop", "migrat", "oslo"},
		`"olso" does not owe job/migrate. Did you mean "oslo"?`:                {"shop", "migrate", "olso"},
		"--member is missing\njob/migrate is owed by lima, oslo.":              {"shop", "migrate", ""},
		"owed elsewhere: add -n shop.":                                         {"default", "migrate", "oslo"},
	} {
		hub := hubWith(t, "Failed")
		writes := hub.Writes()
		for _, act := range []func(context.Context, Hub, Run) error{Retry, Skip} {
			assert.ErrorContains(t, act(t.Context(), hub.Client, run), want)
		}
		assert.Equal(t, writes, hub.Writes())
	}
	assert.ErrorContains(t, Retry(t.Context(), hubWith(t, "Running").Client, inOslo), "job/migrate is running in oslo, so there is nothing to retry")
	_, err := RunOf(resource.Ref{GroupKind: resource.CronJobKind, Name: "report"}, "oslo")
	assert.ErrorContains(t, err, "is not a Job")
}
