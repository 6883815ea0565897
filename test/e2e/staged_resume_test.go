package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
)

func TestThePreviewOfAResumptionGoesByTheMembersRevision(t *testing.T) {
	t.Parallel()
	a := newApp(t, stagedFleet(t, embed.Options{Sandboxes: 2}))
	a.apply(stagedPolicy(canaryThenRest("soak: 0s", "approval: true")), appConfigMap("edited", "1"), appConfigMap("deleted", "1"))
	a.awaitPhase(1, fleetv1alpha1.RolloutWaitingForApproval)
	a.approveStage(1, "rest")
	a.awaitPhase(1, fleetv1alpha1.RolloutComplete)

	a.viewCommand("pause", "member-2").Must(t)
	a.apply(appConfigMap("edited", "2"), appConfigMap("created", "2"))
	deleteObject[corev1.ConfigMap](a.spot, "deleted")
	awaitAbsent[corev1.ConfigMap](a.in(1), "deleted")
	awaitObject(a.in(1), "edited", holdsValue("2"))
	waiting := a.awaitRollout(func(c *assert.CollectT, r *fleetv1alpha1.FleetRollout) {
		assert.Equal(c, fleetv1alpha1.RolloutWaitingForApproval, r.Status.Phase)
	})
	assert.Empty(t, a.pendingCopies("member-2", "--dry-run"))

	a.approveStage(waiting.Status.Revision, "rest")
	a.awaitPhase(waiting.Status.Revision, fleetv1alpha1.RolloutComplete)
	assert.Equal(t, map[string]string{"ConfigMap/created": "create", "ConfigMap/edited": "change", "ConfigMap/deleted": "delete"}, a.pendingCopies("member-2"))
	awaitObject(a.in(2), "edited", holdsValue("2"))
	awaitAbsent[corev1.ConfigMap](a.in(2), "deleted")
}
