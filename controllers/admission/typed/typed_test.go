package typed_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"

	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
)

type widget struct {
	Size int `json:"size"`
}

var (
	group   = schema.GroupVersion{Group: "example.com", Version: "v1"}
	widgets = group.WithResource("widgets").GroupResource()
)

func sized(size any) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"kind": "Widget", "metadata": map[string]any{"name": "one"}, "size": size}}
}

func request(resource, subresource string, object, old runtime.Object) admission.Attributes {
	operation := admission.Update
	if old == nil {
		operation = admission.Create
	}
	return admission.NewAttributesRecord(object, old, group.WithKind("Widget"), "", "one", group.WithResource(resource), subresource, operation, nil, false, nil)
}

type warnings []string

func (w *warnings) AddWarning(_, text string) { *w = append(*w, text) }

func TestAPluginSeesOnlyCreatesAndUpdatesOfItsResources(t *testing.T) {
	var validated, mutated []string
	resources := []schema.GroupResource{widgets, {Group: group.Group, Resource: "gadgets/status"}, {Group: "other.example.com", Resource: "things"}}
	plugin := admission.NewChainHandler(
		typed.Validating(func(_ context.Context, r *typed.Request[widget]) error {
			validated = append(validated, r.GetResource().Resource+"/"+r.GetSubresource())
			return nil
		}, resources...),
		typed.Mutating(func(a admission.Attributes, _, _ metav1.Object) error {
			mutated = append(mutated, a.GetResource().Resource+"/"+a.GetSubresource())
			return nil
		}, resources...),
	)
	for _, resource := range []string{"widgets", "gadgets", "things"} {
		for _, subresource := range []string{"", "status"} {
			a := request(resource, subresource, sized(int64(1)), nil)
			require.NoError(t, errors.Join(plugin.Admit(t.Context(), a, nil), plugin.Validate(t.Context(), a, nil)))
		}
	}
	assert.Equal(t, []string{"widgets/", "gadgets/status"}, validated)
	assert.Equal(t, validated, mutated)
	for operation, want := range map[admission.Operation]bool{admission.Create: true, admission.Update: true, admission.Delete: false, admission.Connect: false} {
		assert.Equal(t, want, plugin.Handles(operation), operation)
	}
}

func TestValidating(t *testing.T) {
	plugin := typed.Validating(func(_ context.Context, r *typed.Request[widget]) error {
		r.Warnf("size is %d", r.Object.Size)
		if r.Old != nil && r.Object.Size < r.Old.Size {
			r.Errors = field.ErrorList{field.Forbidden(field.NewPath("size"), "cannot shrink")}
		}
		if r.Object.Size > 9 {
			return admission.NewForbidden(r, errors.New("no room"))
		}
		return nil
	}, widgets)

	for name, tt := range map[string]struct {
		object, old runtime.Object
		reason      metav1.StatusReason
		message     string
		warnings    warnings
	}{
		"a create has no old object":      {object: sized(int64(1)), warnings: warnings{"size is 1"}},
		"errors refuse without a warning": {object: sized(int64(1)), old: sized(int64(2)), reason: metav1.StatusReasonInvalid, message: `Widget.example.com "one" is invalid: size`},
		"a returned error refuses":        {object: sized(int64(10)), reason: metav1.StatusReasonForbidden, message: "no room", warnings: warnings{"size is 10"}},
		"an unreadable object":            {object: sized("large"), reason: metav1.StatusReasonBadRequest, message: "Widget one cannot be read"},
		"an unreadable old object":        {object: sized(int64(1)), old: sized("large"), reason: metav1.StatusReasonBadRequest, message: "Widget one cannot be read"},
	} {
		t.Run(name, func(t *testing.T) {
			var got warnings
			err := plugin.Validate(warning.WithWarningRecorder(t.Context(), &got), request("widgets", "", tt.object, tt.old), nil)
			assert.Equal(t, tt.warnings, got)
			if tt.reason == "" {
				assert.NoError(t, err)
				return
			}
			assert.Equal(t, tt.reason, apierrors.ReasonForError(err))
			assert.ErrorContains(t, err, tt.message)
		})
	}
}

func TestMutatingEditsTheRequestsOwnObject(t *testing.T) {
	plugin := typed.Mutating(func(_ admission.Attributes, object, old *unstructured.Unstructured) error {
		if old != nil {
			object.Object["size"] = old.Object["size"]
		}
		return nil
	}, widgets)
	object := sized("new")
	require.NoError(t, plugin.Admit(t.Context(), request("widgets", "", object, nil), nil))
	assert.Equal(t, sized("new"), object)
	require.NoError(t, plugin.Admit(t.Context(), request("widgets", "", object, sized("old")), nil))
	assert.Equal(t, sized("old"), object)
}
