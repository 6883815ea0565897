package admission

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

func TestADeletionDoesNotOvertakeItsOrphanPolicy(t *testing.T) {
	annotated := func(annotations string) string {
		return `{apiVersion: v1, kind: ConfigMap, metadata: {name: web, namespace: shop, uid: uid, labels: {BOUND}, annotations: {` + annotations + `}}}`
	}
	const all, adopted = "kubeadmiral.io/orphan: all", "kubeadmiral.io/orphan: adopted"
	for name, tt := range map[string]struct {
		given            func(*testHub)
		decided, deleted string
		waits, refused   bool
	}{
		"no policy":                       {},
		"a recorded one":                  {decided: all, deleted: all},
		"a new one":                       {deleted: all, waits: true, refused: true},
		"a new one for adopted copies":    {deleted: adopted, waits: true, refused: true},
		"a new value that cannot be read": {deleted: "kubeadmiral.io/orphan: al", waits: true, refused: true},
		"a recorded mistake":              {decided: "kubeadmiral.io/orphan: al", deleted: "kubeadmiral.io/orphan: al"},
		"one that has been taken off":     {decided: all, waits: true},
		"one that has been narrowed":      {decided: all, deleted: adopted, waits: true},
		"a source without copies":         {deleted: all, given: func(h *testHub) { clear(h.Objects) }},
		"none while the hub starts":       {given: starting},
		"one while the hub starts":        {given: starting, decided: all, deleted: all, waits: true, refused: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHub()
				h.store(t, annotated(""))
				h.store(t, annotated(tt.decided))
				if tt.given != nil {
					tt.given(h)
				}
				source, began := parse(t, annotated(tt.deleted)), time.Now()
				err := h.plugin().Validate(t.Context(), admission.NewAttributesRecord(
					nil, source, source.GroupVersionKind(), "shop", "web", schema.GroupVersionResource{}, "", admission.Delete, &metav1.DeleteOptions{}, false, nil), nil)
				assert.Equal(t, tt.waits, time.Since(began) > 0)
				if tt.refused {
					assert.ErrorContains(t, err, "has yet to record that its copies are to be left running")
				} else {
					assert.NoError(t, err)
				}
			})
		})
	}
}

func TestWhichServiceAccountsArePropagated(t *testing.T) {
	const manifest = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: app, namespace: shop, labels: {BOUND}}}`
	bound := map[string]string{corev1alpha1.PropagationPolicyNameLabel: "main"}
	for name, tt := range map[string]struct {
		given   func(*testHub)
		account metav1.ObjectMeta
		want    bool
	}{
		"one that nothing sends anywhere":        {},
		"one that is bound, before any decision": {account: metav1.ObjectMeta{Labels: bound}, want: true},
		"one with a federated object":            {given: func(h *testHub) { h.store(t, manifest) }, account: metav1.ObjectMeta{UID: "uid"}, want: true},
		"a later one of that name":               {given: func(h *testHub) { h.store(t, manifest) }, account: metav1.ObjectMeta{UID: "later"}},
		"one whose kind is not enabled":          {given: func(h *testHub) { delete(h.Types, resource.ServiceAccountKind) }, account: metav1.ObjectMeta{Labels: bound}},
		"any, if the hub does not get to start":  {given: starting, want: true},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHub()
			if tt.given != nil {
				tt.given(h)
			}
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			tt.account.Namespace, tt.account.Name = "shop", "app"
			assert.Equal(t, tt.want, h.plugin().Propagated(ctx, &corev1.ServiceAccount{ObjectMeta: tt.account}))
		})
	}
}
