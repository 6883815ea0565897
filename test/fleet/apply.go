package fleet

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Apply applies YAML documents to the hub, server-side and in order, and returns
// the hub's warnings. Namespaced objects that name no namespace get namespace.
func (f *Fleet) Apply(t testing.TB, namespace, manifests string) (warnings []string) {
	t.Helper()
	warnings, err := f.TryApply(t, namespace, manifests)
	require.NoError(t, err)
	return warnings
}

// TryApply is Apply for manifests that the hub may refuse.
func (f *Fleet) TryApply(t testing.TB, namespace, manifests string) (warnings []string, err error) {
	t.Helper()
	ctx := context.WithValue(t.Context(), warningCollector{}, &warnings)
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(manifests), 4096)
	for {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return warnings, nil
		}
		require.NoError(t, err)
		if len(object.Object) == 0 {
			continue
		}
		if f.namespaced(t, object) && object.GetNamespace() == "" {
			object.SetNamespace(namespace)
		}
		if err := f.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("test"), client.ForceOwnership); err != nil {
			return warnings, err
		}
	}
}

// namespaced waits for the object's kind, whose CRD may have come just before it.
func (f *Fleet) namespaced(t testing.TB, object client.Object) (namespaced bool) {
	t.Helper()
	var last error
	err := wait.PollUntilContextTimeout(t.Context(), Patience/2000, Patience, true, func(context.Context) (bool, error) {
		namespaced, last = f.Client.IsObjectNamespaced(object)
		return !meta.IsNoMatchError(last), nil
	})
	require.NoError(t, errors.Join(err, last))
	return namespaced
}

// warningCollector is both the clients' warning handler and the context key of the list that it fills.
type warningCollector struct{}

func (key warningCollector) HandleWarningHeaderWithContext(ctx context.Context, _ int, _, text string) {
	if warnings, ok := ctx.Value(key).(*[]string); ok {
		*warnings = append(*warnings, text)
	}
}
