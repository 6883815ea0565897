package proxy_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/flotilla-sh/flotilla/server/proxy"
)

// forward sends request through /prefix to a server whose API is under /base.
func forward(t *testing.T, request *http.Request, api http.HandlerFunc) *httptest.ResponseRecorder {
	server := httptest.NewServer(api)
	defer server.Close()
	upstream, err := proxy.NewUpstream("member oslo", &rest.Config{Host: server.URL + "/base", BearerToken: "ours"})
	require.NoError(t, err)
	response := httptest.NewRecorder()
	upstream.Forward(response, request, "/prefix")
	return response
}

func TestNothingOfTheCallerIsPassedOn(t *testing.T) {
	request := httptest.NewRequest(http.MethodGet, "/prefix/api/v1/pods/a%2Fb?watch=true", nil)
	for _, name := range []string{"Authorization", "Cookie", "Impersonate-User", "Impersonate-Extra-Scope", "X-Remote-User", "X-Forwarded-For"} {
		request.Header.Set(name, "theirs")
	}
	request.Header.Set("Sec-WebSocket-Protocol", "v5.channel.k8s.io, base64url.bearer.authorization.k8s.io.theirs, v4.channel.k8s.io")

	var got *http.Request
	forward(t, request, func(_ http.ResponseWriter, r *http.Request) { got = r })
	require.NotNil(t, got)
	assert.Equal(t, "/base/api/v1/pods/a%2Fb?watch=true", got.RequestURI)
	assert.Equal(t, "Bearer ours", got.Header.Get("Authorization"))
	assert.Equal(t, "v5.channel.k8s.io, v4.channel.k8s.io", got.Header.Get("Sec-WebSocket-Protocol"))
	for name, values := range got.Header {
		assert.NotContains(t, values[0], "theirs", name)
	}
}

func TestAPathCannotClimbOutOfTheAPI(t *testing.T) {
	for _, path := range []string{"/prefix/../other", "/prefix/api/%2e%2e/%2E%2E/other", "/prefix/api%2f..%2f..%2fother"} {
		response := forward(t, httptest.NewRequest(http.MethodGet, path, nil), func(http.ResponseWriter, *http.Request) { t.Errorf("%s was passed on", path) })
		assert.Equal(t, http.StatusBadRequest, response.Code, path)
	}
}

func TestRedirectsStayUnderThePrefix(t *testing.T) {
	for location, want := range map[string]string{
		"/base/api/v1/proxy/?a=b":         "/prefix/api/v1/proxy/?a=b",
		"/api/v1/namespaces/shop":         "",
		"/base/%2e%2e/api":                "",
		"/base//elsewhere.invalid":        "",
		"https://elsewhere.invalid/base/": "",
	} {
		response := forward(t, httptest.NewRequest(http.MethodDelete, "/prefix/api", nil), func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", location)
			w.WriteHeader(http.StatusTemporaryRedirect)
		})
		assert.Equal(t, want, response.Header().Get("Location"), location)
		assert.Equal(t, want == "", response.Code == http.StatusServiceUnavailable, location)
	}
}

func TestRejectedCredentialsAreNotBlamedOnTheCaller(t *testing.T) {
	response := forward(t, httptest.NewRequest(http.MethodGet, "/prefix/api", nil), func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
	})
	assert.Equal(t, http.StatusServiceUnavailable, response.Code)
	assert.Contains(t, response.Body.String(), "member oslo: it rejects the credentials held for it")
}
