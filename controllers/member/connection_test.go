package member

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

func TestGuard(t *testing.T) {
	const limit = 64 << 10
	events := strings.Repeat(strings.Repeat("x", limit/4)+"\n", 20)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/redirect" {
			http.Redirect(w, r, "/small", http.StatusFound)
			return
		}
		_, _ = io.WriteString(w, map[string]string{"/small": "ok", "/events": events, "/huge": strings.Repeat("x", 2*limit)}[r.URL.Path])
	}))
	defer server.Close()
	client := &http.Client{Transport: &guardedTransport{next: server.Client().Transport, limit: limit, requestFailed: func() {}}}

	for path, refusal := range map[string]string{
		"/small": "", "/events?watch=true": "",
		"/events": "reply is too large", "/huge?watch=true": "reply is too large", "/redirect": "redirects are not followed",
	} {
		response, err := client.Get(server.URL + path)
		if err == nil {
			_, err = io.ReadAll(response.Body)
			require.NoError(t, response.Body.Close())
		}
		if refusal == "" {
			assert.NoError(t, err, path)
		} else {
			assert.ErrorContains(t, err, refusal, path)
		}
	}
}

func TestEveryClientReportsAReplyThatIsTooLarge(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, strings.Repeat("x", 2<<10))
	}))
	defer server.Close()
	c, err := newClients("oslo", settings{endpoint: server.URL, bootstrapToken: "token"}, nil, func() {})
	require.NoError(t, err)
	c.guard.limit = 1 << 10

	ctx, pods, all := t.Context(), corev1.SchemeGroupVersion.WithResource("pods"), metav1.ListOptions{}
	_, err = c.kube.CoreV1().Pods("").List(ctx, all)
	assert.ErrorIs(t, err, watch.ErrReplyTooLarge, "typed")
	_, err = c.dynamic.Resource(pods).List(ctx, all)
	assert.ErrorIs(t, err, watch.ErrReplyTooLarge, "dynamic")
	_, err = c.metadata.Resource(pods).List(ctx, all)
	assert.ErrorIs(t, err, watch.ErrReplyTooLarge, "metadata")
}

func TestSettings(t *testing.T) {
	spec := corev1alpha1.FederatedClusterSpec{APIEndpoint: "oslo.invalid:6443", SecretRef: corev1alpha1.LocalSecretReference{Name: "oslo"}}
	with := func(key, value string) *corev1.Secret {
		return &corev1.Secret{Data: map[string][]byte{corev1alpha1.BootstrapTokenKey: []byte("token"), key: []byte(value)}}
	}
	config, err := settingsOf(spec, with(corev1alpha1.BootstrapTokenKey, "\ufefftoken\r\n")).config(nil)
	require.NoError(t, err)
	assert.Equal(t, "https://oslo.invalid:6443", config.Host)
	assert.Equal(t, "token", config.BearerToken)

	for refusal, secret := range map[string]*corev1.Secret{
		"kube-admiral-system/oslo does not exist": nil,
		"needs bootstrap-token-data":              {},
		"line breaks":                             with(corev1alpha1.BootstrapTokenKey, "hunter2\nhunter2"),
		"proxy-url in its Secret":                 with(ProxyURLKey, "http://user:hunter2@[bad"),
	} {
		_, err := settingsOf(spec, secret).config(nil)
		require.ErrorContains(t, err, refusal)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestParsePodAddress(t *testing.T) {
	for _, address := range []string{"10.1.2.3:80", "[fd00::1]:80", "[::ffff:10.1.2.3]:80"} {
		_, err := ParsePodAddress(address)
		assert.NoError(t, err, address)
	}
	for _, address := range []string{
		"127.0.0.1:80", "[::1]:80", "[::ffff:127.0.0.1]:80", "0.0.0.0:80", "[::]:80",
		"169.254.1.1:80", "[fe80::1]:80", "[fd00::1%lo]:80", "224.0.0.1:80", "localhost:80", "10.1.2.3",
	} {
		_, err := ParsePodAddress(address)
		assert.Error(t, err, address)
	}
}

func TestASessionWaitsForTheRunBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewFleet()
		started, release := make(chan string, 10), make(chan struct{})
		s.begin(t.Context(), &Member{Name: "oslo", UID: "first"})
		s.Each(func(ctx context.Context, m *Member) {
			started <- string(m.UID)
			<-ctx.Done()
			<-release
		})
		assert.Equal(t, "first", <-started)

		endSkipped := s.begin(t.Context(), &Member{Name: "oslo", UID: "skipped"})
		endLast := s.begin(t.Context(), &Member{Name: "oslo", UID: "last"})
		endSkipped()
		endOther := s.begin(t.Context(), &Member{Name: "lima", UID: "other"})
		assert.Equal(t, "other", <-started, "a slow run delays no other member")
		synctest.Wait()
		assert.Empty(t, started)

		close(release)
		assert.Equal(t, "last", <-started)
		current, _ := s.Get("oslo")
		assert.EqualValues(t, "last", current.UID)
		endLast()
		endOther()
		_, ok := s.Get("oslo")
		assert.False(t, ok)
	})
}
