package access

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

func TestReplace(t *testing.T) {
	fresh, written := Identity{ClusterID: "new"}, Identity{ClusterID: "new", Claim: Claim{Run: "3-LATER"}}
	tests := map[string]struct {
		pause           string
		cluster         Identity
		paused, forgets bool
	}{
		"a user's pause stays":                         {corev1alpha1.PauseRequested, fresh, true, true},
		"another hub's run was in the old cluster":     {corev1alpha1.PauseOtherHub, fresh, false, true},
		"so were the changes that a backup lacks":      {corev1alpha1.PauseRestored, fresh, false, true},
		"unless a hub has written to the new one too":  {corev1alpha1.PauseRestored, written, true, true},
		"the same cluster only changes how it is used": {corev1alpha1.PauseRestored, Identity{ClusterID: "old"}, true, false},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			before := &corev1alpha1.FederatedCluster{
				ObjectMeta: metav1.ObjectMeta{UID: "uid", Annotations: map[string]string{ClusterIDAnnotation: "old", AgentKeyAnnotation: "key"}},
				Spec:       corev1alpha1.FederatedClusterSpec{Pause: &corev1alpha1.Pause{Reason: tt.pause}},
			}
			member := before.DeepCopy()
			Replace(member, tt.cluster)
			assert.Equal(t, tt.paused, member.IsPaused())
			assert.Equal(t, tt.forgets, health.JustReplaced(member))
			assert.NotEqual(t, health.Incarnation(before), health.Incarnation(member))
			assert.NotContains(t, member.Annotations, AgentKeyAnnotation)

			UndoReplace(member, before)
			assert.Equal(t, health.Incarnation(before), health.Incarnation(member))
			delete(member.Annotations, health.ReplacementAnnotation)
			delete(member.Annotations, health.IncarnationAnnotation)
			assert.Equal(t, before.Annotations, member.Annotations)
		})
	}
}
