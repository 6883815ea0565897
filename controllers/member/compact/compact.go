// Package compact gets an object into an API server when its JSON is too long for a request.
//
// JSON takes six bytes for "<" or a control character, so a legal ConfigMap can come to twice
// the limit. Protobuf takes one, and every API server reads it for the built-in kinds.
package compact

import (
	"bytes"
	"cmp"
	"io"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

// maxRequestBytes is kube-apiserver's limit, which no flag changes.
const maxRequestBytes = 3 << 20

// Transport sends a create or update of a built-in kind as protobuf, if it would be refused as JSON.
// Every other request passes as it is, and the reply comes in the form that the caller asked for.
func Transport(next http.RoundTripper) http.RoundTripper { return transport{next} }

type transport struct{ next http.RoundTripper }

// WrappedRoundTripper lets client-go find the TLS settings for an upgrade.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	wholeObject := request.Method == http.MethodPost || request.Method == http.MethodPut
	if !wholeObject || request.ContentLength <= maxRequestBytes || request.Header.Get("Content-Type") != runtime.ContentTypeJSON {
		return t.next.RoundTrip(request)
	}
	body, err := io.ReadAll(request.Body)
	if err := cmp.Or(err, request.Body.Close()); err != nil {
		return nil, err
	}

	request = request.Clone(request.Context())
	// A custom resource has no other form, and gets the server's refusal.
	if encoded, err := asProtobuf(body); err == nil {
		body = encoded
		request.Header.Set("Content-Type", runtime.ContentTypeProtobuf)
	}
	request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return t.next.RoundTrip(request)
}

func asProtobuf(body []byte) ([]byte, error) {
	object, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), body)
	if err != nil {
		return nil, err
	}
	return runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), object)
}
