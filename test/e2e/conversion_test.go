package e2e

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/embed"
	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

// conversionWebhook changes only the apiVersion, and fails while it is down.
type conversionWebhook struct {
	down     atomic.Bool
	failures atomic.Int32
}

func (c *conversionWebhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var review apiextensionsv1.ConversionReview
	if c.down.Load() || json.NewDecoder(r.Body).Decode(&review) != nil {
		c.failures.Add(1)
		http.Error(w, "down", http.StatusInternalServerError)
		return
	}
	review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
	for _, raw := range review.Request.Objects {
		object := &unstructured.Unstructured{}
		_ = object.UnmarshalJSON(raw.Raw) // The hub refuses a reply that lacks the object's metadata.
		object.SetAPIVersion(review.Request.DesiredAPIVersion)
		review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Object: object})
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review)
}

// convertedCRD is stored as v1, and served as v2 and v3 too.
func convertedCRD(webhook *httptest.Server) *apiextensionsv1.CustomResourceDefinition {
	crd := &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: "widgets.example.com"},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: "example.com", Scope: apiextensionsv1.NamespaceScoped, Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: "Widget", Plural: "widgets"},
			Conversion: &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
				ConversionReviewVersions: []string{"v1"},
				ClientConfig: &apiextensionsv1.WebhookClientConfig{
					URL: &webhook.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: webhook.Certificate().Raw}),
				},
			}},
		},
	}
	for _, name := range []string{"v1", "v2", "v3"} {
		crd.Spec.Versions = append(crd.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
			Name: name, Served: true, Storage: name == "v1",
			Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object"}},
		})
	}
	return crd
}

// The hub is the real program, because the libraries log to the process as a whole.
func TestAConversionWebhookThatIsDownHoldsUpOnlyItsOwnObjects(t *testing.T) {
	var webhook conversionWebhook
	server := httptest.NewTLSServer(&webhook)
	t.Cleanup(server.Close)
	ctx := t.Context()
	hub, err := stock.StartHub(ctx, t.TempDir(), stock.HubOptions{Binary: fleet.Binary(t)})
	require.NoError(t, err)
	t.Cleanup(func() { hub.Kill() })
	c, err := client.New(hub.Config, client.Options{Scheme: embed.Scheme()})
	require.NoError(t, err)

	crd := convertedCRD(server)
	used, unused := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "used"}}, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "unused"}}
	for _, object := range []client.Object{crd, used, unused} {
		require.NoError(t, c.Create(ctx, object))
	}
	widget := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "example.com/v1", "kind": "Widget", "metadata": map[string]any{"namespace": used.Name, "name": "only"},
	}}
	fleet.Eventually(t, func(ct *assert.CollectT) { assert.NoError(ct, c.Create(ctx, widget)) })
	problems := func(t require.TestingT) []corev1.Event {
		var events corev1.EventList
		require.NoError(t, c.List(ctx, &events, client.HasLabels{resource.ProblemLabel}))
		return events.Items
	}
	awaitGone := func(object client.Object) {
		fleet.Eventually(t, func(ct *assert.CollectT) {
			assert.True(ct, apierrors.IsNotFound(c.Get(ctx, client.ObjectKeyFromObject(object), object)), "%s is still there", object.GetName())
		})
	}

	require.NoError(t, hub.Stop())
	webhook.down.Store(true)
	require.NoError(t, hub.Start(ctx))
	require.NoError(t, c.Delete(ctx, used))
	require.NoError(t, c.Delete(ctx, unused))

	awaitGone(unused)
	fleet.Eventually(t, func(ct *assert.CollectT) {
		require.NoError(ct, c.Get(ctx, client.ObjectKeyFromObject(used), used))
		var messages string
		for _, condition := range used.Status.Conditions {
			messages += condition.Message
		}
		assert.Contains(ct, messages, "conversion webhook")

		events := problems(ct)
		require.Len(ct, events, 1)
		assert.Equal(ct, crd.UID, events[0].InvolvedObject.UID)
		assert.Equal(ct, "UnreadableObjects", events[0].Reason)
		assert.Contains(ct, events[0].Message, "conversion webhook")
		assert.Greater(ct, webhook.failures.Load(), int32(25), "too few retries to tell whether each is logged")
	})
	assert.Contains(t, hub.Flotilla("status").Must(t), crd.Name)
	assert.NoError(t, c.Get(ctx, client.ObjectKeyFromObject(widget), widget), "the stored version needs no conversion")

	webhook.down.Store(false)
	awaitGone(used)
	fleet.Eventually(t, func(ct *assert.CollectT) { assert.Empty(ct, problems(ct)) })

	require.NoError(t, hub.Stop())
	log := strings.Split(strings.TrimSpace(hub.Stderr()), "\n")
	require.Len(t, log, 1)
	assert.Contains(t, log[0], crd.Name)
}
