package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
)

// rolloutCheck is a check of a FleetRollout.
type rolloutCheck = func(*assert.CollectT, *fleetv1alpha1.FleetRollout)

// stagedFleet is a fleet of the test's own, whose members stageOf can select.
func stagedFleet(t *testing.T, options embed.Options) *fleet.Fleet {
	t.Helper()
	f := fleet.Start(t, options)
	require.NoError(t, f.LabelSandboxes())
	return f
}

// stageOf is a stage of member-n alone. more is the rest of it, such as "soak: 1s".
func stageOf(name string, n int, more string) string {
	return fmt.Sprintf("{name: %s, clusterSelector: {%s: member-%d}, %s}", name, fleet.NameLabel, n, more)
}

// stagedPolicy is policy "main", which duplicates to every member. rollout is what goes between its braces.
func stagedPolicy(rollout string) string {
	return explainPolicy("schedulingMode: Duplicate, rollout: {" + rollout + "}")
}

// canaryThenRest is the stages "canary", which is member-1, and "rest", which takes all others at once. Each argument is more of its stage.
func canaryThenRest(canary, rest string) string {
	return fmt.Sprintf("stages: [%s, {name: rest, maxConcurrent: 100%%, %s}]", stageOf("canary", 1, canary), rest)
}

// crashingWebAt is webAt with pods that crash at once. The image "missing" fails too, but takes 5 s longer to.
func crashingWebAt(version string) string {
	return strings.Replace(webAt(version), "template: {metadata: {", `template: {metadata: {annotations: {flotilla.sh/exit-code: "1"}, `, 1)
}

// awaitRollout waits until the FleetRollout of policy "main" passes the checks.
func (s spot) awaitRollout(checks ...rolloutCheck) *fleetv1alpha1.FleetRollout {
	s.t.Helper()
	return awaitObject(s, "main", checks...)
}

// awaitPhase waits until a revision is the latest, and has come to a phase.
func (s spot) awaitPhase(revision int64, phase fleetv1alpha1.RolloutPhase, checks ...rolloutCheck) *fleetv1alpha1.FleetRollout {
	s.t.Helper()
	return s.awaitRollout(append(checks, func(c *assert.CollectT, r *fleetv1alpha1.FleetRollout) {
		assert.Equal(c, r.Generation, r.Status.ObservedGeneration)
		assert.Equal(c, fmt.Sprint(revision, " ", phase), fmt.Sprint(r.Status.Revision, " ", r.Status.Phase), "%+v", r.Status)
	})...)
}

// hasMembers checks each member's revision and state, as "member-1=2/Soaking member-2=1/Waiting".
func hasMembers(want string) rolloutCheck {
	return func(c *assert.CollectT, r *fleetv1alpha1.FleetRollout) {
		var entries []string
		for _, m := range r.Status.Members {
			entries = append(entries, fmt.Sprintf("%s=%d/%s", m.Cluster, m.Revision, m.State))
		}
		assert.Equal(c, want, strings.Join(entries, " "), "%+v", r.Status)
	}
}

// steer edits the spec of the FleetRollout of policy "main".
func (s spot) steer(edit func(*fleetv1alpha1.FleetRollout)) {
	s.t.Helper()
	fleet.Eventually(s.t, func(c *assert.CollectT) {
		var rollout fleetv1alpha1.FleetRollout
		require.NoError(c, s.client.Get(s.t.Context(), client.ObjectKey{Namespace: s.namespace, Name: "main"}, &rollout))
		edit(&rollout)
		require.NoError(c, s.client.Update(s.t.Context(), &rollout))
	})
}

// approveStage lets a stage start a revision. It may be given before either exists.
func (s spot) approveStage(revision int64, stage string) {
	s.t.Helper()
	s.steer(func(r *fleetv1alpha1.FleetRollout) {
		r.Spec.Approvals = append(r.Spec.Approvals, fleetv1alpha1.Approval{Revision: revision, Stage: stage})
	})
}

// requestRollout asks for an undo or a retry of the latest revision.
func (s spot) requestRollout(action fleetv1alpha1.RolloutAction) {
	s.t.Helper()
	s.steer(func(r *fleetv1alpha1.FleetRollout) {
		r.Spec.Request = &fleetv1alpha1.RolloutRequest{ID: r.Status.HandledRequest + 1, Action: action, Revision: r.Status.Revision}
	})
}

// podUIDs returns those of a workload's pods in a member, sorted, but for pods that are being deleted.
func (s spot) podUIDs(workload string) (uids []types.UID) {
	s.t.Helper()
	var pods corev1.PodList
	require.NoError(s.t, s.client.List(s.t.Context(), &pods, client.InNamespace(s.namespace), client.MatchingLabels{"app": workload}))
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp == nil {
			uids = append(uids, pod.UID)
		}
	}
	slices.Sort(uids)
	return uids
}

// awaitVersions waits until Deployment "web" has these versions in member-1 and on.
func (a app) awaitVersions(versions ...string) {
	a.t.Helper()
	for i, version := range versions {
		awaitObject[appsv1.Deployment](a.in(i+1), "web", runsVersion(version))
	}
}
