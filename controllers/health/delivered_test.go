package health_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
)

// deliveredObject is at generation 2, which gave oslo's copy generation 5. An empty reason makes Propagated true.
func deliveredObject(reason string, entry corev1alpha1.PropagationStatusType) *corev1alpha1.FederatedObject {
	federated := &corev1alpha1.FederatedObject{}
	federated.Generation, federated.Status.SyncedGeneration = 2, 2
	federated.Status.Clusters = []corev1alpha1.PropagationStatus{{Cluster: "oslo", Status: entry, LastObservedGeneration: 5, Message: "from oslo"}}
	federated.Status.Conditions = []corev1alpha1.GenericFederatedObjectCondition{{
		Type: corev1alpha1.PropagationConditionType, Status: corev1.ConditionFalse, Reason: corev1alpha1.FederatedObjectConditionReason(reason), Message: "from the hub",
	}}
	if reason == "" {
		federated.Status.Conditions[0].Status = corev1.ConditionTrue
	}
	return federated
}

func editedSinceDelivery() *corev1alpha1.FederatedObject {
	federated := deliveredObject("", "OK")
	federated.Generation++
	return federated
}

func TestAnUnknownReasonForNotPropagatingIsAFailure(t *testing.T) {
	for reason, want := range map[string]health.State{
		"": health.Complete, "CheckClusters": health.Complete, "NotPlaced": health.Complete, "DryRun": health.Complete,
		"PendingControllers": health.Progressing, "TypeNotEnabled": health.Progressing,
		"FederateFailed": health.Failing, "SourcesUnreadable": health.Failing, "NeverSeenBefore": health.Failing,
	} {
		assert.Equal(t, want, health.Propagation(deliveredObject(reason, "OK")).State, reason)
	}
}

func TestDelivered(t *testing.T) {
	for name, tt := range map[string]struct {
		federated *corev1alpha1.FederatedObject
		members   []string
		want      string
	}{
		"to all":                                 {deliveredObject("", "OK"), nil, ""},
		"not to all":                             {deliveredObject("CheckClusters", "OK"), nil, "from the hub"},
		"to the named member, though not to all": {deliveredObject("CheckClusters", "OK"), []string{"oslo"}, ""},
		"not while the hub fails with the object": {deliveredObject("SourcesUnreadable", "OK"), []string{"oslo"}, "from the hub"},
		"not while the member's watch fails":      {deliveredObject("CheckClusters", "CachedRetrievalFailed"), []string{"oslo"}, "oslo reports CachedRetrievalFailed: from oslo"},
		"not where it is not placed":              {deliveredObject("", "OK"), []string{"lima"}, "it is not placed in lima"},
		"not after an edit":                       {editedSinceDelivery(), nil, "its members have not answered yet"},
	} {
		if err := health.Delivered(tt.federated, tt.members...); tt.want == "" {
			assert.NoError(t, err, name)
		} else {
			assert.EqualError(t, err, tt.want, name)
		}
	}
}

func TestCopyState(t *testing.T) {
	for name, tt := range map[string]struct {
		federated  *corev1alpha1.FederatedObject
		reported   health.State
		generation int64
		want       health.State
	}{
		"complete":                               {deliveredObject("", "OK"), health.Complete, 5, health.Complete},
		"a report without a generation counts":   {deliveredObject("", "OK"), health.Complete, 0, health.Complete},
		"a report of the version before":         {deliveredObject("", "OK"), health.Complete, 4, health.Progressing},
		"an edit that is not delivered yet":      {editedSinceDelivery(), health.Complete, 5, health.Progressing},
		"a failure stands until the edit lands":  {editedSinceDelivery(), health.Failing, 5, health.Failing},
		"a failing watch leaves the report void": {deliveredObject("CheckClusters", "CachedRetrievalFailed"), health.Complete, 5, health.Failing},
		"an unknown status is a failure":         {deliveredObject("CheckClusters", "NeverSeenBefore"), health.Complete, 5, health.Failing},
		"not written yet":                        {deliveredObject("CheckClusters", "PendingCreate"), health.Complete, 0, health.Progressing},
		"no entry yet":                           {&corev1alpha1.FederatedObject{}, health.Complete, 0, health.Progressing},
	} {
		assert.Equal(t, tt.want, health.CopyState(tt.federated, "oslo", tt.reported, tt.generation), name)
	}
}
