package decide_test

import (
	"encoding/json"
	"sync"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/managedfields/managedfieldstest"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/merge"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

var builtinSchemas = sync.OnceValue(func() managedfields.TypeConverter { return applyconfigurations.NewTypeConverter(scheme.Scheme) })

// site is one source, and its copy in a member that keeps managed fields with the API server's own code.
type site struct {
	t            *testing.T
	source, live *unstructured.Unstructured
	config       *corev1alpha1.FederatedTypeConfig
	fields       *managedfields.FieldManager
	// retain is annotation retain-fields.
	retain string
	// accepted and hash are what a deliverer remembers.
	accepted *unstructured.Unstructured
	hash     string
}

func newSite(t *testing.T, manifest string) *site {
	s := &site{t: t, source: object(t, manifest)}
	s.source.SetName("x")
	s.source.SetNamespace("shop")
	kind, schemas := s.source.GroupVersionKind(), builtinSchemas()
	if !scheme.Scheme.Recognizes(kind) {
		schemas = managedfields.NewDeducedTypeConverter()
	}
	s.fields = managedfieldstest.NewFakeFieldManager(schemas, kind)
	s.config = &corev1alpha1.FederatedTypeConfig{Spec: corev1alpha1.FederatedTypeConfigSpec{
		SourceType: corev1alpha1.APIResource{Group: kind.Group, Version: kind.Version, Kind: kind.Kind, Scope: "Namespaced"},
	}}
	return s
}

func (s *site) delivery() decide.Delivery {
	template, err := s.source.MarshalJSON()
	require.NoError(s.t, err)
	federated := &corev1alpha1.FederatedObject{}
	federated.Namespace, federated.UID, federated.Spec.Template.Raw = "shop", "source", template
	if s.retain != "" {
		federated.Annotations = map[string]string{corev1alpha1.RetainFieldsAnnotation: s.retain}
	}
	return decide.Delivery{Federated: federated, Type: s.config, Member: "oslo", HubID: "this-hub"}
}

// write stores the copy as an update by this manager would.
func (s *site) write(manager string, next *unstructured.Unstructured) {
	s.t.Helper()
	before := s.live
	if before == nil {
		before = &unstructured.Unstructured{}
		before.SetGroupVersionKind(next.GroupVersionKind())
	}
	stored, err := s.fields.Update(before.DeepCopy(), next.DeepCopy(), manager)
	require.NoError(s.t, err)
	s.live = &unstructured.Unstructured{Object: runtime.DeepCopyJSON(stored.(*unstructured.Unstructured).Object)}
}

// deliver does what a deliverer does. It returns what it undid, and whether it wrote.
func (s *site) deliver() (reverts []merge.Revert, wrote bool) {
	s.t.Helper()
	d := s.delivery()
	wanted, reverts, err := d.Merge(s.live, decide.Past{Accepted: s.accepted, Unchanged: d.Hash() == s.hash})
	require.NoError(s.t, err)
	if wrote = s.live == nil || !decide.SameCopy(wanted, s.live); wrote {
		s.write(resource.FieldManager, wanted)
	}
	s.accepted, s.hash = s.live.DeepCopy(), d.Hash()
	return reverts, wrote
}

// patched applies the operations of a JSON patch, written in YAML.
func patched(t *testing.T, to *unstructured.Unstructured, operations string) *unstructured.Unstructured {
	t.Helper()
	raw, err := yaml.YAMLToJSON([]byte("[" + operations + "]"))
	require.NoError(t, err)
	patch, err := jsonpatch.DecodePatch(raw)
	require.NoError(t, err)
	before, err := json.Marshal(to)
	require.NoError(t, err)
	after, err := patch.Apply(before)
	require.NoError(t, err)
	return object(t, string(after))
}
