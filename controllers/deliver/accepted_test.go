package deliver

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

func TestACopyWithoutARecordIsNotWrittenForOneAndLosesWhatTheHubRemoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArena(t, settingsTemplate, changeValue)
		memory.Edit(a.oslo, "fought", func(m *corev1.ConfigMap) { delete(m.Annotations, corev1alpha1.SentFieldsAnnotation) })
		writes := a.oslo.Writes()
		memory.Pass(time.Minute)
		a.deliverer.session("oslo").addKind(resource.ConfigMapKind)
		memory.Pass(time.Minute)
		require.Equal(t, writes, a.oslo.Writes())

		memory.Edit(a.Cluster, "fought", func(o *corev1alpha1.FederatedObject) {
			o.Spec.Template.Raw = []byte(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"fought"},"data":{"value":"hub"}}`)
		})
		memory.Pass(time.Second)
		assert.Equal(t, map[string]string{"value": "hub"}, memory.Get[corev1.ConfigMap](a.oslo, "fought").Data)
	})
}

func TestAChangeOfStatusAloneCallsForAMergeOnlyOfAClaim(t *testing.T) {
	for kind, wantUntouched := range map[string]bool{"Service": true, "PersistentVolumeClaim": false} {
		t.Run(kind, func(t *testing.T) {
			at := func(version, phase string) *unstructured.Unstructured {
				return &unstructured.Unstructured{Object: map[string]any{
					"apiVersion": "v1", "kind": kind, "metadata": map[string]any{"name": "data", "resourceVersion": version}, "status": map[string]any{"phase": phase},
				}}
			}
			before, after := at("1", "Pending"), at("2", "Bound")
			attempt := task{ref: resource.RefOf(before)}
			s := &session{accepted: map[resource.Ref]acceptance{
				attempt.ref: {Written: delivered(attempt, "hash", before).Written, copy: catalog.Encode(before, &corev1alpha1.FederatedTypeConfig{})},
			}}
			last, _ := s.recall(attempt, "hash", after)
			assert.Equal(t, wantUntouched, last.untouched(after))
		})
	}
}
