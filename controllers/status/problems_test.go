package status

import (
	"testing"

	"github.com/stretchr/testify/assert"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

func TestANoticeStandsUntilDeliveryReportsAndFailsNoCopy(t *testing.T) {
	notices := []corev1alpha1.CopyProblem{{Reason: health.ReasonMemberWarning, Message: "The member warns."}}
	federated := &corev1alpha1.FederatedObject{
		Spec:   corev1alpha1.GenericFederatedObjectSpec{Placements: []corev1alpha1.PlacementWithController{{Placement: []corev1alpha1.ClusterReference{{Cluster: "oslo"}}}}},
		Status: corev1alpha1.GenericFederatedObjectStatus{Clusters: []corev1alpha1.PropagationStatus{{Cluster: "oslo", Status: corev1alpha1.ClusterPropagationOK, Problems: notices}}},
	}
	assert.Equal(t, health.Complete, health.CopyState(federated, "oslo", health.Complete, 0))

	away := &corev1alpha1.FederatedCluster{}
	away.Name = "oslo"
	problems := func(state deliver.CopyState) []corev1alpha1.CopyProblem {
		a := aggregator{federated: federated, config: &corev1alpha1.FederatedTypeConfig{}, members: []memberState{{cluster: away, CopyState: state}}}
		return a.status().Clusters[0].Problems
	}
	assert.Equal(t, notices, problems(deliver.CopyState{}))
	assert.Empty(t, problems(deliver.CopyState{Tried: true}))
	away.Annotations = map[string]string{health.ReplacementAnnotation: health.ReplacementSettling}
	assert.Empty(t, problems(deliver.CopyState{}), "it was the old cluster's")
	away.Annotations = nil
	federated.Spec.Placements = nil
	assert.Empty(t, problems(deliver.CopyState{}), "the copy is withdrawn")
}
