package admission

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/warning"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// testHub has the default kinds, the members lima and oslo, and in namespace shop the Duplicate policy "main".
type testHub struct {
	*decide.Snapshot
	// uncached holds manifests, by name, that the API server has and the cache lacks.
	uncached map[string]string
	// starting leaves the plugin unconnected.
	starting     bool
	fieldManager string
	subresource  string
	user         string
	placements   []*schedulingv1alpha1.Placement
	rollouts     map[resource.Ref]*fleetv1alpha1.FleetRollout
	// delay is how long each read of a source takes.
	delay time.Duration
	// listFailure is returned with a namespace's contents.
	listFailure error
}

// cached is a testHub as a Cache, whose members report no copies.
type cached struct{ *testHub }

func (c cached) Source(ref resource.Ref) *unstructured.Unstructured {
	time.Sleep(c.delay)
	return c.testHub.Source(ref)
}

func (c cached) Types() []*corev1alpha1.FederatedTypeConfig {
	return slices.Collect(maps.Values(c.testHub.Types))
}

func (c cached) Namespaces() []*corev1.Namespace {
	return slices.Collect(maps.Values(c.testHub.Namespaces))
}

func (c cached) Placements() []*schedulingv1alpha1.Placement { return c.placements }

func (c cached) BoundTo(policy resource.Ref) []corev1alpha1.GenericFederatedObject {
	return slices.DeleteFunc(slices.Collect(maps.Values(c.Objects)), func(f corev1alpha1.GenericFederatedObject) bool {
		return !slices.Contains(catalog.BoundPolicies(f), policy)
	})
}

func (c cached) FederatedIn(namespace string) []corev1alpha1.GenericFederatedObject {
	return slices.DeleteFunc(slices.Collect(maps.Values(c.Objects)), func(f corev1alpha1.GenericFederatedObject) bool { return f.GetNamespace() != namespace })
}

func (c cached) Rollout(unit resource.Ref) *fleetv1alpha1.FleetRollout { return c.rollouts[unit] }

func (cached) State(string, resource.Ref, corev1alpha1.GenericFederatedObject) deliver.CopyState {
	return deliver.CopyState{}
}

func (cached) HasLeftClaims(_, _ string) bool { return false }

func (h *testHub) plugin() *Plugin {
	plugin := &Plugin{}
	if !h.starting {
		plugin.Connect(cached{h}, cached{h}, h, decide.Settings{HandoverTimeout: decide.NoHandoverTimeout})
	}
	return plugin
}

func newHub() *testHub {
	h := &testHub{Snapshot: &decide.Snapshot{
		Namespaces:          map[string]*corev1.Namespace{"shop": {ObjectMeta: metav1.ObjectMeta{Name: "shop"}}},
		Types:               map[schema.GroupKind]*corev1alpha1.FederatedTypeConfig{},
		PropagationPolicies: map[types.NamespacedName]*corev1alpha1.PropagationPolicySpec{mainPolicy: {SchedulingMode: corev1alpha1.SchedulingModeDuplicate}},
		Sources:             map[resource.Ref]*unstructured.Unstructured{},
		Objects:             map[resource.Ref]corev1alpha1.GenericFederatedObject{},
	}}
	var served []corev1alpha1.APIResource
	for _, config := range kinds.Defaults() {
		h.Types[config.GVK().GroupKind()] = config
		served = append(served, config.Spec.SourceType)
	}
	for _, name := range []string{"lima", "oslo"} {
		h.Clusters = append(h.Clusters, &corev1alpha1.FederatedCluster{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Status: corev1alpha1.FederatedClusterStatus{APIResourceTypes: served, Conditions: []corev1alpha1.ClusterCondition{
				{Type: corev1alpha1.ClusterJoined, Status: corev1.ConditionTrue}, {Type: corev1alpha1.ClusterReady, Status: corev1.ConditionTrue},
			}},
		})
	}
	return h
}

var mainPolicy = types.NamespacedName{Namespace: "shop", Name: "main"}

func starting(h *testHub) { h.starting = true }
func asHub(h *testHub)    { h.fieldManager = resource.FieldManager }

func (h *testHub) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	if manifest, found := h.uncached[key.Name]; found {
		return yaml.Unmarshal([]byte(manifest), object)
	}
	return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
}

func (h *testHub) Contents(_ context.Context, namespace string, skip func(schema.GroupKind) bool) (contents []*unstructured.Unstructured, err error) {
	for ref, source := range h.Sources {
		if ref.Namespace == namespace && !skip(ref.GroupKind) {
			contents = append(contents, source)
		}
	}
	return contents, h.listFailure
}

func (c cached) SourcesIn(namespace string) []*unstructured.Unstructured {
	sources, _ := c.Contents(context.Background(), namespace, func(kind schema.GroupKind) bool { return c.Type(kind) == nil })
	return sources
}

// parse reads a manifest in which BOUND stands for the label of policy "main".
func parse(t *testing.T, manifest string) *unstructured.Unstructured {
	t.Helper()
	raw, err := yaml.YAMLToJSON([]byte(strings.NewReplacer("BOUND", corev1alpha1.PropagationPolicyNameLabel+": main", "\t", " ").Replace(manifest)))
	require.NoError(t, err)
	object := &unstructured.Unstructured{}
	require.NoError(t, json.Unmarshal(raw, object))
	return object
}

// store puts a source and its decision in the cache.
func (h *testHub) store(t *testing.T, manifest string) {
	t.Helper()
	source := parse(t, manifest)
	source.SetUID("uid")
	h.Sources[resource.RefOf(source)] = source
	_, err := h.Settle(t.Context(), decide.Settings{})
	require.NoError(t, err)
}

type warnings []string

func (w *warnings) AddWarning(_, text string) { *w = append(*w, text) }

// write runs both phases of admission for a create, or with an old manifest for an update.
func (h *testHub) write(t *testing.T, manifest, old string) (admitted *unstructured.Unstructured, said warnings, err error) {
	t.Helper()
	plugin := h.plugin()
	object, manager := parse(t, manifest), cmp.Or(h.fieldManager, "kubectl")
	var stored, options runtime.Object = nil, &metav1.CreateOptions{FieldManager: manager}
	operation := admission.Create
	if old != "" {
		stored, options, operation = parse(t, old), &metav1.UpdateOptions{FieldManager: manager}, admission.Update
	}
	plural, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	a := admission.NewAttributesRecord(object, stored, object.GroupVersionKind(), object.GetNamespace(), object.GetName(), plural, h.subresource, operation, options, false, &user.DefaultInfo{Name: cmp.Or(h.user, "admin")})
	ctx := warning.WithWarningRecorder(t.Context(), &said)
	require.NoError(t, plugin.Admit(ctx, a, nil))
	err = plugin.Validate(ctx, a, nil)
	return object, said, err
}

// validation is a write, and words of the one warning or the refusal that it should get.
type validation struct {
	given            func(*testHub)
	object, old      string
	warning, refusal string
}

func (v validation) run(t *testing.T) {
	h := newHub()
	if v.given != nil {
		v.given(h)
	}
	_, said, err := h.write(t, v.object, v.old)
	if v.refusal != "" {
		assert.ErrorContains(t, err, v.refusal)
	} else {
		assert.NoError(t, err)
	}
	if v.warning == "" {
		assert.Empty(t, said)
	} else if assert.Len(t, said, 1) {
		assert.Contains(t, said[0], v.warning)
	}
}
