package compact

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

func TestOnlyWhatIsTooLongAsJSONIsSentAsProtobuf(t *testing.T) {
	object := func(apiVersion string, size int) string {
		return `{"apiVersion":"` + apiVersion + `","kind":"ConfigMap","metadata":{"name":"a","resourceVersion":"7"},"data":{"a":"` + strings.Repeat(`\u003c`, size) + `"}}`
	}
	for name, tt := range map[string]struct{ method, body, arrivesAs string }{
		"a long create":     {http.MethodPost, object("v1", 1<<20), runtime.ContentTypeProtobuf},
		"a long update":     {http.MethodPut, object("v1", 1<<20), runtime.ContentTypeProtobuf},
		"one that fits":     {http.MethodPut, object("v1", 500<<10), runtime.ContentTypeJSON},
		"a patch":           {http.MethodPatch, object("v1", 1<<20), runtime.ContentTypeJSON},
		"a custom resource": {http.MethodPut, object("example.com/v1", 1<<20), runtime.ContentTypeJSON},
	} {
		t.Run(name, func(t *testing.T) {
			echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
				_, _ = w.Write(body)
			}))
			defer echo.Close()
			request, err := http.NewRequestWithContext(t.Context(), tt.method, echo.URL, strings.NewReader(tt.body))
			require.NoError(t, err)
			request.Header.Set("Content-Type", runtime.ContentTypeJSON)
			response, err := Transport(echo.Client().Transport).RoundTrip(request)
			require.NoError(t, err)
			defer response.Body.Close()
			arrived, err := io.ReadAll(response.Body)
			require.NoError(t, err)

			require.Equal(t, tt.arrivesAs, response.Header.Get("Content-Type"))
			if tt.arrivesAs == runtime.ContentTypeJSON {
				assert.True(t, string(arrived) == tt.body, "the body has changed")
				return
			}
			assert.Less(t, len(arrived), maxRequestBytes)
			want, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), []byte(tt.body))
			require.NoError(t, err)
			got, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), arrived)
			require.NoError(t, err)
			assert.True(t, assert.ObjectsAreEqual(want, got), "the object has changed")
		})
	}
}
