package webhook

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
)

type configuration = corev1alpha1.SchedulerPluginWebhookConfiguration

func configure(url string) *configuration {
	return &configuration{
		ObjectMeta: metav1.ObjectMeta{Name: "approver"},
		Spec: corev1alpha1.SchedulerPluginWebhookConfigurationSpec{
			PayloadVersions: []string{"v9", "v1alpha1"}, URLPrefix: url + "/base/", FilterPath: "/filter", ScorePath: "score", SelectPath: "select",
			HTTPTimeout: metav1.Duration{Duration: time.Minute},
		},
	}
}

func connect(t *testing.T, config *configuration) schedule.Webhook {
	clients := &Clients{}
	t.Cleanup(clients.Close)
	hook, err := clients.For(config)
	require.NoError(t, err)
	return hook
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func answer(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
}

func filter(t *testing.T, hook schedule.Webhook) (bool, error) {
	return hook.Filter(t.Context(), &schedule.Unit{}, &corev1alpha1.FederatedCluster{})
}

func TestPayloads(t *testing.T) {
	hook := connect(t, configure(serve(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, []string{"POST", "application/json", "application/json", "kubeadmiral-scheduler"},
			[]string{r.Method, r.Header.Get("Content-Type"), r.Header.Get("Accept"), r.UserAgent()})
		type cluster struct{ Metadata struct{ Name string } }
		var request struct {
			SchedulingUnit struct{ Name string }
			Cluster        cluster
			ClusterScores  []struct {
				Cluster cluster
				Score   int
			}
		}
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&request))
		assert.Equal(t, "web", request.SchedulingUnit.Name)
		switch {
		case r.URL.Path == "/base/filter" && request.Cluster.Metadata.Name == "oslo":
			answer(`{"selected": true}`)(w, r)
		case r.URL.Path == "/base/score" && request.Cluster.Metadata.Name == "oslo":
			answer(`{"score": 7, "error": ""}`)(w, r)
		case r.URL.Path == "/base/select" && request.ClusterScores[0].Score == 3:
			answer(`{"selectedClusterNames": ["`+request.ClusterScores[0].Cluster.Metadata.Name+`"]}`)(w, r)
		}
	})))
	unit, oslo := &schedule.Unit{Name: "web"}, &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: "oslo"}}

	selected, err := hook.Filter(t.Context(), unit, oslo)
	require.NoError(t, err)
	assert.True(t, selected)
	score, err := hook.Score(t.Context(), unit, oslo)
	require.NoError(t, err)
	assert.EqualValues(t, 7, score)
	names, err := hook.Select(t.Context(), unit, []schedule.MemberScore{{Cluster: oslo, Score: 3}})
	require.NoError(t, err)
	assert.Equal(t, []string{"oslo"}, names)
}

func TestABadAnswerIsAnErrorAndNoRejection(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"status 503":            func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		"status 307":            http.RedirectHandler("/elsewhere", http.StatusTemporaryRedirect).ServeHTTP,
		"not the expected JSON": answer("<html>"),
		"is null":               answer("null"),
		`answered "no data"`:    answer(`{"selected": true, "error": "no data"}`),
		"larger than 1 MiB":     answer(`{"selected": true}` + strings.Repeat(" ", maxReplyBytes)),
	} {
		_, err := filter(t, connect(t, configure(serve(t, handler))))
		assert.ErrorContains(t, err, want)
	}
}

func TestSilenceTimesOut(t *testing.T) {
	config := configure(serve(t, func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }))
	config.Spec.HTTPTimeout.Duration = 20 * time.Millisecond
	_, err := filter(t, connect(t, config))
	assert.ErrorContains(t, err, "no answer within 20ms")
}

func TestAnEditTakesEffect(t *testing.T) {
	clients, config := &Clients{}, configure(serve(t, answer(`{"selected": true}`)))
	defer clients.Close()
	first, err := clients.For(config)
	require.NoError(t, err)
	again, err := clients.For(config)
	require.NoError(t, err)
	assert.Same(t, first, again)

	config.Generation, config.Spec.FilterPath = 2, ""
	edited, err := clients.For(config)
	require.NoError(t, err)
	_, err = filter(t, edited)
	assert.EqualError(t, err, "its configuration has no filterPath")
}

func TestTLS(t *testing.T) {
	server := httptest.NewUnstartedServer(answer(`{"selected": true}`))
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	der, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})

	for name, tt := range map[string]struct {
		config corev1alpha1.WebhookTLSConfig
		works  bool
	}{
		"trusted":               {corev1alpha1.WebhookTLSConfig{CAData: cert, CertData: cert, KeyData: key}, true},
		"insecure":              {corev1alpha1.WebhookTLSConfig{Insecure: true, CertData: cert, KeyData: key}, true},
		"an unknown authority":  {corev1alpha1.WebhookTLSConfig{CertData: cert, KeyData: key}, false},
		"another name":          {corev1alpha1.WebhookTLSConfig{CAData: cert, CertData: cert, KeyData: key, ServerName: "other.test"}, false},
		"no client certificate": {corev1alpha1.WebhookTLSConfig{CAData: cert}, false},
	} {
		config := configure(server.URL)
		config.Spec.TLSConfig = &tt.config
		selected, err := filter(t, connect(t, config))
		assert.Equal(t, tt.works, selected && err == nil, "%s: %v", name, err)
	}
}

func TestValidate(t *testing.T) {
	for want, edit := range map[string]func(*configuration){
		"":                        func(*configuration) {},
		"metadata.name":           func(c *configuration) { c.Name = "ClusterAffinity" },
		"spec.payloadVersions":    func(c *configuration) { c.Spec.PayloadVersions = []string{"v9"} },
		"spec.urlPrefix":          func(c *configuration) { c.Spec.URLPrefix = "localhost:8080" },
		"spec.httpTimeout":        func(c *configuration) { c.Spec.HTTPTimeout.Duration = -1 },
		"spec.tlsConfig.certData": func(c *configuration) { c.Spec.TLSConfig = &corev1alpha1.WebhookTLSConfig{KeyData: []byte("x")} },
		"spec.tlsConfig.insecure spec.tlsConfig.caData": func(c *configuration) {
			c.Spec.TLSConfig = &corev1alpha1.WebhookTLSConfig{Insecure: true, CAData: []byte("x")}
		},
	} {
		config := configure("https://127.0.0.1")
		edit(config)
		var fields []string
		for _, err := range Validate(config) {
			fields = append(fields, err.Field)
		}
		assert.Equal(t, want, strings.Join(fields, " "))
	}
}

// roundTripper answers without a network, so that synctest's clock can run.
type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestAHungWebhookGetsOneCallAtATimeAndTheRestFailAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var healthy atomic.Bool
		var calls atomic.Int32
		hook, errs := newClient(configure("http://webhook.invalid"))
		require.Empty(t, errs)
		hook.http.Transport = roundTripper(func(r *http.Request) (*http.Response, error) {
			calls.Add(1)
			if !healthy.Load() {
				<-r.Context().Done()
				return nil, r.Context().Err()
			}
			<-time.After(time.Second)
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("{}"))}, nil
		})
		// ask makes eight calls at once for some number of objects, and returns how many were sent and the distinct errors.
		ask := func(objects int) (int32, []string) {
			failures := make([]string, 8)
			var running sync.WaitGroup
			for i := range failures {
				running.Go(func() {
					_, err := hook.Filter(t.Context(), &schedule.Unit{Name: strconv.Itoa(i % objects)}, &corev1alpha1.FederatedCluster{})
					failures[i] = fmt.Sprint(err)
				})
			}
			running.Wait()
			return calls.Swap(0), slices.Compact(failures)
		}
		for round, tt := range []struct {
			objects int
			sent    int32
		}{{1, 8}, {1, 8}, {8, 8}, {8, 1}} {
			sent, failures := ask(tt.objects)
			assert.Equal(t, tt.sent, sent, "round %d", round)
			assert.Equal(t, []string{"POST http://webhook.invalid/base/filter: no answer within 1m0s"}, failures)
		}

		healthy.Store(true)
		ask(8)
		sent, failures := ask(8)
		assert.EqualValues(t, 8, sent)
		assert.Equal(t, []string{"<nil>"}, failures)
	})
}
