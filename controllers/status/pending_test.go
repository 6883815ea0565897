package status

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/member"
)

func TestAMemberShowsOnlyWhatItHasMissed(t *testing.T) {
	oslo := &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: "oslo", UID: "1"}}
	removal := &fleetv1alpha1.Removal{Spec: fleetv1alpha1.RemovalSpec{
		Object: fleetv1alpha1.DeletedObject{Kind: "ConfigMap", Namespace: "shop", Name: "old"}, Members: []fleetv1alpha1.RemovalMember{{Cluster: "oslo", UID: "1"}},
	}}
	owed := &fleetv1alpha1.OwedJob{Spec: fleetv1alpha1.OwedJobSpec{
		Job: fleetv1alpha1.KeptObject{Kind: "Job", Namespace: "shop", Name: "migrate"}, Members: []fleetv1alpha1.OwingMember{{Cluster: "oslo", UID: "1", Skipped: true}},
	}}
	shown := func() (lines []string) {
		for _, c := range pendingConditions(oslo, []*fleetv1alpha1.Removal{removal, removal}, []*fleetv1alpha1.OwedJob{owed}) {
			lines = append(lines, c.Type+"="+string(c.Status)+" "+c.Message)
		}
		return lines
	}
	assert.Empty(t, shown(), "a member that is current, and a run that was skipped")

	removal.Spec.Members[0].Behind, owed.Spec.Members[0].Skipped = true, false
	assert.Equal(t, []string{
		"PendingRemovals=True These were deleted while it was behind, and it has yet to remove them: shop/configmap/old.",
		"OwedJobs=True It has yet to run these Jobs to their end: shop/job/migrate.",
	}, shown())

	oslo.UID, oslo.Status.Conditions = "2", []corev1alpha1.ClusterCondition{{Type: member.ConditionOwedJobs}}
	assert.Equal(t, []string{"OwedJobs=False It owes no Job."}, shown(), "another member of the same name")
}
