package server

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
)

type callerKey struct{}

// callLocally sends one in-process request to handler.
func callLocally(ctx context.Context, t *testing.T, handler http.HandlerFunc) (*http.Response, error) {
	f, err := newFrontend(t.Context(), listening(t, newConfig(t, Hub)))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, f.close()) })
	f.setHandler(handler)
	client, err := rest.HTTPClientFor(f.restConfig())
	require.NoError(t, err)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+f.address+"/a?b=c", bytes.NewReader([]byte("question")))
	require.NoError(t, err)
	return client.Do(request)
}

func TestLocalRepliesArriveWhole(t *testing.T) {
	for _, size := range []int{0, 1, localBuffer, localBuffer + 1, 5*localBuffer + 3} {
		want := bytes.Repeat([]byte("0123456"), size)[:size]
		response, err := callLocally(context.WithValue(t.Context(), callerKey{}, "secret"), t, func(w http.ResponseWriter, r *http.Request) {
			question, err := io.ReadAll(r.Body)
			assert.NoError(t, err)
			assert.Equal(t, "question", string(question))
			assert.Equal(t, "/a?b=c", r.RequestURI)
			assert.Nil(t, r.Context().Value(callerKey{}))
			w.Header().Set("Answer", "yes")
			w.WriteHeader(http.StatusTeapot)
			for rest := want; len(rest) > 0; rest = rest[min(len(rest), 1000):] {
				_, err := w.Write(rest[:min(len(rest), 1000)])
				assert.NoError(t, err)
			}
		})
		require.NoError(t, err)
		got, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(want, got), "%d bytes sent, %d read", size, len(got))
		assert.Equal(t, http.StatusTeapot, response.StatusCode)
		assert.Equal(t, "yes", response.Header.Get("Answer"))
	}
}

func TestLocalStreamsEndFromEitherSide(t *testing.T) {
	for _, by := range []string{"close", "cancel", "panic"} {
		t.Run(by, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			ended := make(chan struct{})
			response, err := callLocally(ctx, t, func(w http.ResponseWriter, r *http.Request) {
				defer close(ended)
				_, _ = io.WriteString(w, "first")
				w.(http.Flusher).Flush()
				if by == "panic" {
					panic(http.ErrAbortHandler)
				}
				<-r.Context().Done()
			})
			require.NoError(t, err)
			_, err = io.ReadFull(response.Body, make([]byte, len("first")))
			require.NoError(t, err)
			switch by {
			case "close":
				require.NoError(t, response.Body.Close())
			case "cancel":
				cancel()
			}
			<-ended
			_, err = io.ReadAll(response.Body)
			assert.Error(t, err, "a reply that was cut short must not look complete")
		})
	}
}

func TestLocalPanicEndsOnlyTheRequest(t *testing.T) {
	_, err := callLocally(t.Context(), t, func(http.ResponseWriter, *http.Request) { panic("broken") })
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
}
