package status

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/federate"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

// silentIfAsked is a fleet that takes every write at once, but for the members that are not ready or have the label "silent".
type silentIfAsked struct {
	delivered
	catalog *catalog.Catalog
}

func (f silentIfAsked) State(member string, ref resource.Ref, federated corev1alpha1.GenericFederatedObject) deliver.CopyState {
	if cluster := f.catalog.Member(member); !cluster.IsReady() || cluster.Labels["silent"] != "" {
		return deliver.CopyState{}
	}
	state := f.delivered.State(member, ref, federated)
	delivery := decide.Delivery{Federated: federated, Type: f.catalog.Type(ref.GroupKind), Member: member}
	state.Hash, state.Version = delivery.Hash(), "gen:1"
	return state
}

func TestASourceSaysWhichVersionAMemberWasLeftWith(t *testing.T) {
	off := func(hub *memory.Hub) { hub.SetReady("lima", corev1.ConditionFalse) }
	on := func(hub *memory.Hub) { hub.SetReady("lima", corev1.ConditionTrue) }
	silent := func(hub *memory.Hub) {
		memory.Edit(hub.Cluster, "lima", func(c *corev1alpha1.FederatedCluster) { c.Labels = map[string]string{"silent": "true"} })
	}
	replace := func(hub *memory.Hub) {
		memory.Edit(hub.Cluster, "lima", func(c *corev1alpha1.FederatedCluster) {
			c.Annotations = map[string]string{health.ReplacementAnnotation: health.ReplacementSettling}
		})
	}
	create := func(hub *memory.Hub) { hub.Create(memory.Deployment("web")) }
	edit := func(hub *memory.Hub) {
		memory.Edit(hub.Cluster, "web", func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image += "x" })
	}
	type steps = []func(*memory.Hub)
	for name, tt := range map[string]struct {
		steps steps
		want  string
	}{
		"nothing has changed":           {steps{create, off}, "has the current version (generation 1, app)"},
		"it has missed edits":           {steps{create, off, edit, edit}, "has an earlier version (generation 1, app)"},
		"it caught up, and left again":  {steps{create, off, edit, on, off}, "has the current version (generation 2, appx)"},
		"it was edited while unnoticed": {steps{create, silent, edit, off}, "has an earlier version"},
		"it was away from the start":    {steps{off, create, edit}, "has not received it"},
		"only its old cluster had it":   {steps{create, off, replace}, "has not received it"},
		"it is back":                    {steps{create, off, edit, on}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				hub := memory.NewHub(t, memory.Member("lima"), memory.Member("oslo"), memory.Policy("schedulingMode: Duplicate"))
				members := silentIfAsked{catalog: hub.Catalog}
				memory.Run(t, (&federate.Controller{Catalog: hub.Catalog, Copies: members, Fleet: members, Hub: hub.Client, Events: &events.FakeRecorder{}, Problems: hub.Problems}).Start)
				memory.Run(t, (&Controller{Catalog: hub.Catalog, Copies: members, Fleet: members, Hub: hub.Client, Problems: hub.Problems}).Start)
				for _, step := range tt.steps {
					step(hub)
					memory.Pass(time.Minute)
				}
				want := ""
				if tt.want != "" {
					since := hub.Catalog.Member("lima").Condition(corev1alpha1.ClusterReady).LastTransitionTime
					want = fmt.Sprintf("lima has been behind since %s (not ready) and %s.", since.UTC().Format(time.RFC3339), tt.want)
				}
				web := memory.Get[corev1alpha1.FederatedObject](hub.Cluster, webFederated)
				assert.Equal(t, want, aggregator{federated: web}.behindNote(web.Status))
			})
		})
	}
}
