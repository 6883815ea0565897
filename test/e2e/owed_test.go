package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/overview"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// briefJob is bound to policy "main", and ends as soon as it has started. labels, annotations and pod are more of each.
func briefJob(name, labels, annotations, pod string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s, labels: {BOUND, %s}, annotations: {%s}}, spec: {backoffLimit: 0, template: {
		metadata: {annotations: {flotilla.sh/run-for: 10ms}}, spec: {restartPolicy: Never, containers: [{name: app, image: "app:1"}], %s}}}}`, name, labels, annotations, pod)
}

func completesWith(message string) func(*assert.CollectT, *batchv1.Job) {
	return func(c *assert.CollectT, job *batchv1.Job) {
		require.NotNil(c, job.Status.CompletionTime)
		assert.Equal(c, message, job.Status.Conditions[len(job.Status.Conditions)-1].Message)
	}
}

func (a app) owedJobsByName(t require.TestingT) map[string]*fleetv1alpha1.OwedJob {
	var list fleetv1alpha1.OwedJobList
	require.NoError(t, a.client.List(a.t.Context(), &list, client.InNamespace(a.namespace)))
	byName := map[string]*fleetv1alpha1.OwedJob{}
	for _, owed := range list.Items {
		byName[owed.Spec.Job.Name] = &owed
	}
	return byName
}

func TestAJobEndsWithoutAMemberThatThenOwesItUntilAUserSkipsIt(t *testing.T) {
	t.Parallel()
	a := newApp(t, fleet.Start(t, embed.Options{Sandboxes: 2}))
	editor := a.commandWithRights("owed-editor", "").With("-n", a.namespace)
	a.apply(appPolicy("Duplicate", 1, 1),
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: editor},
			roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}, subjects: [{kind: User, name: owed-editor}]}`,
		`{apiVersion: core.kubeadmiral.io/v1alpha1, kind: OverridePolicy, metadata: {name: broken}, spec: {overrideRules: [{targetClusters: {clusters: [member-2]},
			overriders: {jsonpatch: [{operator: add, path: /spec/template/metadata/annotations/flotilla.sh~1exit-code, value: "3"}]}}]}}`)
	a.flotilla("pause", "member-2").Must(t)

	// By the time that the hub shows the end, the run is stored with what it needs.
	a.apply(`{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {token: one}}`,
		briefJob("migrate", "kubeadmiral.io/override-policy-name: broken", "", "volumes: [{name: key, secret: {secretName: key}}]"), briefJob("check", "", "helm.sh/hook: test", ""))
	const withoutSecond = "Completed in member-1. It did not wait for member-2."
	awaitObject(a.spot, "migrate", completesWith(withoutSecond))
	owed := a.owedJobsByName(t)["migrate"]
	require.NotNil(t, owed)
	assert.True(t, owed.Spec.Finished)
	require.Len(t, owed.Spec.Needs, 1)
	awaitObject(a.spot, "check", completesWith(withoutSecond))
	assert.Len(t, a.owedJobsByName(t), 1, "a test is never owed")
	deleteObject[corev1.Secret](a.spot, "key")
	a.awaitView("explain job/migrate", `It is complete in 1 of 2 members \(.*\)\. Its run is owed by member-2\.`)

	// Not even an administrator may change what is kept.
	owed.Spec.Needs = nil
	assert.True(t, apierrors.IsForbidden(a.client.Patch(t.Context(), owed, client.RawPatch("application/merge-patch+json", []byte(`{"spec": {"needs": null}}`)))))
	owed.ObjectMeta = metav1.ObjectMeta{Namespace: a.namespace, Name: "by-hand"}
	assert.True(t, apierrors.IsForbidden(a.client.Create(t.Context(), owed)))

	// A failed run is one problem, and the Job after it waits.
	a.flotilla("resume", "member-2").Must(t)
	hasProblems := func(want ...string) {
		a.awaitOverview(func(c *assert.CollectT, shown overview.Fleet) { assert.Equal(c, want, listedProblems(shown)) })
	}
	hasProblems("Job/migrate OwedJobFailed")
	first := awaitObject[batchv1.Job](a.in(2), "migrate")
	editor.With("retry", "job/migrate", "--member", "member-2").Must(t)
	awaitObject(a.in(2), "migrate", func(c *assert.CollectT, job *batchv1.Job) {
		assert.NotEqual(c, first.UID, job.UID)
		assert.Positive(c, job.Status.Failed)
	})
	a.apply(briefJob("seed", "", "", ""))
	fleet.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, a.owedJobsByName(c), "seed") })

	// A skipped run keeps nothing waiting, and is not said to have taken place.
	editor.With("skip", "seed", "--member", "member-2").Must(t)
	awaitObject(a.spot, "seed", completesWith(withoutSecond))
	assert.Contains(t, editor.With("skip", "job/migrate", "--member", "member-2").Must(t), "member-2 no longer owes job/migrate")
	fleet.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, a.owedJobsByName(c)) })
	for _, name := range []string{"migrate", "seed", "check"} {
		a.awaitView("explain job/"+name, `It is complete in 1 of 2 members \(.*\)\. It has ended without member-2, where it is not owed\.`, "To see one of its copies")
	}
	hasProblems()
	awaitAbsent[batchv1.Job](a.in(2), "seed")
	awaitAbsent[batchv1.Job](a.in(2), "check")
}
