package decide_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/placement/record"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// markAs marks "shop" for the members of a Placement's record.
func (h *hub) markAs(entries record.Record) *hub {
	var members []string
	for member := range entries {
		members = append(members, member)
	}
	h.mark(members...)
	h.Namespaces["shop"].Annotations[schedulingv1alpha1.RecordAnnotation] = entries.String()
	return h
}

func TestNoJobRunsInBothMembersOfAMovingNamespace(t *testing.T) {
	h := newHub(t).markAs(record.Record{"lima": {}})
	web, nightly := h.add(deployment("", "")), h.add(`{apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly}}`)
	started := h.add(`{apiVersion: batch/v1, kind: Job, metadata: {name: started}, status: {startTime: "2001-09-09T01:46:40Z"}}`)
	suspended := h.add(`{apiVersion: batch/v1, kind: Job, metadata: {name: suspended}, spec: {suspend: true}}`)
	h.settle()

	h.markAs(record.Record{"lima": {Leaving: true}, "oslo": {}})
	added := h.add(`{apiVersion: batch/v1, kind: Job, metadata: {name: added}}`)
	h.settle()
	for ref, want := range map[resource.Ref]string{web: "lima oslo", started: "lima", nightly: "oslo", suspended: "oslo", added: "oslo"} {
		assert.Equal(t, want, h.placed(ref), ref.Name)
	}
}

func TestASecretThatIsDecidedBeforeItsWorkloadDoesNotFollowItOutOfALocation(t *testing.T) {
	h := newHub(t).markAs(record.Record{"lima": {Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"trusted": "yes"}}}})
	h.Clusters[0].Labels = map[string]string{"trusted": "yes"}
	h.add(deployment("", "volumes: [{name: key, secret: {secretName: key}}]"))
	key := h.add(`{apiVersion: v1, kind: Secret, metadata: {name: key}, data: {value: b2xk}}`)
	h.settle()

	h.Clusters[0].Labels = nil
	h.set(key, "bmV3", "data", "value")
	result, err := decide.Federate(t.Context(), h, h.settings, key)
	require.NoError(t, err)
	h.Objects[key] = result.Object
	assert.Equal(t, "b2xk", resource.StringAt(h.copyIn(key, "lima", nil).Object, "data", "value"))
}
