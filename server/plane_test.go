package server

import (
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/flotilla-sh/flotilla/server/pki"
)

// leavesNothing runs a plane's whole life, and waits until all that it started has ended.
func leavesNothing(t *testing.T, life func()) {
	t.Helper()
	// Goroutines inherit labels.
	pprof.Do(t.Context(), pprof.Labels("test", t.Name()), func(context.Context) { life() })
	eventually(t, func(c *assert.CollectT) {
		var dump strings.Builder
		require.NoError(c, pprof.Lookup("goroutine").WriteTo(&dump, 1))
		for stack := range strings.SplitSeq(dump.String(), "\n\n") {
			// The store outlives the plane, and connects to itself on first use.
			store := strings.Contains(stack, "grpc/internal/")
			// Kubernetes' Service repair waits for ever for a first pass that was cut short.
			repair := strings.Contains(stack, "(*legacyProvider).PostStartHook") && strings.Contains(stack, "WaitGroup).Wait")
			if strings.Contains(stack, `"test":"`+t.Name()+`"`) && !store && !repair {
				assert.Fail(c, "a goroutine is left", stack)
			}
		}
	})
}

func TestCloseEndsEverythingQuietly(t *testing.T) {
	for name, role := range map[string]Role{"hub": Hub, "sandbox": Sandbox} {
		t.Run(name, func(t *testing.T) {
			var log lines
			config := newConfig(t, role)
			config.Log = log.logger()
			config.Intercept = func(next http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if r.URL.Path != "/upgrade" {
						next.ServeHTTP(w, r)
					} else if conn, _, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
						_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: test\r\n\r\n")
						_, _ = io.Copy(io.Discard, conn)
					}
				})
			}
			libraryLog.take()

			leavesNothing(t, func() {
				p := startPlane(t, config)
				crd := p.define(t, "quiet.example.com", "null")
				p.create(t, `{apiVersion: quiet.example.com/v1, kind: Widget, metadata: {name: a, namespace: default}}`)
				crd.delete(t, metav1.DeletePropagationBackground)
				crd.awaitGone(t)

				var streams []io.ReadCloser
				for _, config := range []*rest.Config{p.RESTConfig(), p.withCertificate(t, pki.Forever, "admin", "system:masters")} {
					watch, err := kubernetes.NewForConfigOrDie(config).RESTClient().Get().AbsPath("/api/v1/namespaces").Param("watch", "true").Stream(t.Context())
					require.NoError(t, err)
					streams = append(streams, watch)
				}
				upgrading := p.RESTConfig()
				upgrading.NextProtos = []string{"http/1.1"}
				client, err := rest.HTTPClientFor(upgrading)
				require.NoError(t, err)
				request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, upgrading.Host+"/upgrade", nil)
				require.NoError(t, err)
				request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"test"}}
				upgraded, err := client.Do(request)
				require.NoError(t, err)
				require.Equal(t, http.StatusSwitchingProtocols, upgraded.StatusCode)

				require.NoError(t, p.Close())
				for _, stream := range append(streams, upgraded.Body) {
					_, _ = io.Copy(io.Discard, stream) // Returns only if the plane has ended it.
					_ = stream.Close()
				}
				_, err = p.kube.Discovery().ServerVersion()
				assert.ErrorContains(t, err, "connection refused")
			})
			assert.Empty(t, log.take())
			assert.Empty(t, libraryLog.take())
		})
	}
}

func TestRestartKeepsEverythingAndWritesNothing(t *testing.T) {
	config := newConfig(t, Hub)
	revision := func() int64 {
		response, err := config.Store.Client().KV.Get(t.Context(), "/registry/health")
		require.NoError(t, err)
		return response.Header.Revision
	}
	first := startPlane(t, config)
	first.define(t, "restart.example.com", "null")
	first.create(t, `{apiVersion: restart.example.com/v1, kind: Widget, metadata: {name: a, namespace: default}}`)
	first.create(t, `{apiVersion: v1, kind: Service, metadata: {name: a, namespace: default}, spec: {type: NodePort, ports: [{port: 80}]}}`)
	// Deleting a namespace takes longer than all else that a first start leaves to do.
	spare := first.create(t, `{apiVersion: v1, kind: Namespace, metadata: {name: spare}}`)
	spare.delete(t, metav1.DeletePropagationBackground)
	spare.awaitGone(t)
	eventually(t, func(c *assert.CollectT) {
		admin, err := first.kube.RbacV1().ClusterRoles().Get(t.Context(), "admin", metav1.GetOptions{})
		require.NoError(c, err)
		assert.Contains(c, admin.String(), "pods/log", "view has reached admin by way of edit")
	})
	require.NoError(t, first.Close())
	before := revision()

	second := startPlane(t, config)
	status, body := get(t.Context(), second.RESTConfig(), "/apis/restart.example.com/v1/namespaces/default/widgets/a")
	assert.Equal(t, http.StatusOK, status, body)
	leases, err := second.kube.CoordinationV1().Leases("").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	assert.Empty(t, leases.Items)
	require.NoError(t, second.Close())
	assert.Equal(t, before, revision())
}

// onCreate calls a function at each create, and refuses with its error.
type onCreate func(admission.Attributes) error

func (onCreate) Handles(operation admission.Operation) bool { return operation == admission.Create }

func (f onCreate) Admit(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	return f(a)
}

func TestCancelledStartLeavesNothing(t *testing.T) {
	cancelled := func(t *testing.T, arrange func(*Config, context.CancelFunc)) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		config := listening(t, newConfig(t, Hub))
		arrange(&config, cancel)
		leavesNothing(t, func() {
			_, err := Start(ctx, config)
			require.ErrorIs(t, err, context.Canceled)
		})
		_, err := config.Listener.Accept()
		assert.ErrorIs(t, err, net.ErrClosed)

		config.Admission, config.Intercept = nil, nil
		startPlane(t, config)
	}
	t.Run("before it begins", func(t *testing.T) {
		cancelled(t, func(_ *Config, cancel context.CancelFunc) { cancel() })
	})
	t.Run("once assembled", func(t *testing.T) {
		cancelled(t, func(config *Config, cancel context.CancelFunc) {
			config.Intercept = func(next http.Handler) http.Handler { cancel(); return next }
		})
	})
	for _, resource := range []string{"namespaces", "servicecidrs", "clusterroles", "services"} {
		t.Run("while making "+resource, func(t *testing.T) {
			cancelled(t, func(config *Config, cancel context.CancelFunc) {
				config.Admission = []admission.Interface{onCreate(func(a admission.Attributes) error {
					if a.GetResource().Resource == resource {
						cancel()
					}
					return nil
				})}
			})
		})
	}
}

func TestFailedStartSaysWhy(t *testing.T) {
	tests := map[string]struct {
		change func(*Config)
		want   string
	}{
		"no store":           {func(c *Config) { c.Store = nil }, "needs a store"},
		"a URL for a host":   {func(c *Config) { c.Hosts = []string{"https://hub:7443"} }, "no scheme or port"},
		"no range":           {func(c *Config) { c.ServiceCIDR = "10.0.0.0" }, "not a Service range"},
		"a tiny range":       {func(c *Config) { c.ServiceCIDR = "10.0.0.0/30" }, "too small"},
		"two IPv4 ranges":    {func(c *Config) { c.ServiceCIDR = "10.0.0.0/16,10.1.0.0/16" }, "of one family"},
		"writes are refused": {func(c *Config) { c.Admission = []admission.Interface{onCreate(refuseRoles)} }, "default roles"},
	}
	for name, tt := range tests {
		t.Run(strings.ReplaceAll(name, " ", "-"), func(t *testing.T) {
			config := listening(t, newConfig(t, Sandbox))
			tt.change(&config)
			leavesNothing(t, func() {
				_, err := Start(t.Context(), config)
				assert.ErrorContains(t, err, tt.want)
			})
		})
	}
}

func refuseRoles(a admission.Attributes) error {
	if a.GetResource().Resource == "clusterroles" {
		return io.ErrShortWrite
	}
	return nil
}

// A hook that returns an error ends the process. After an upgrade of Kubernetes,
// check that any new one cannot before adding it here.
func TestOnlyHooksThatCannotFailRun(t *testing.T) {
	p := startPlane(t, newConfig(t, Hub))
	assert.Equal(t, []string{"generic-apiserver-start-informers", "start-apiextensions-controllers", "start-apiextensions-informers"},
		slices.Sorted(maps.Keys(p.api.builtIn.PostStartHooks())))
}

func TestPlanesInOneProcessAreApart(t *testing.T) {
	planes := make([]*Plane, 3)
	failures := make(chan error)
	for i := range planes {
		config := listening(t, newConfig(t, Role(i%2)))
		go func() {
			var err error
			planes[i], err = Start(t.Context(), config)
			failures <- err
		}()
	}
	for range planes {
		require.NoError(t, <-failures)
	}
	for _, p := range planes {
		// The same name each time: it would clash in a shared store.
		_, err := p.client.CoreV1().ConfigMaps("default").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "mine"}}, metav1.CreateOptions{})
		assert.NoError(t, err)
		assert.NoError(t, p.Close())
	}
}

func TestVersionIsThatOfTheModule(t *testing.T) {
	assert.Contains(t, readFile(t, "../go.mod"), "\tk8s.io/kubernetes "+kubernetesVersion+"\n")
}

func TestAlignedTimersEndOnTimeOrEarly(t *testing.T) {
	assert.Equal(t, 100*time.Millisecond, aligned(100*time.Millisecond))
	for _, d := range []time.Duration{time.Second, 1250 * time.Millisecond, 15 * time.Second} {
		assert.Greater(t, aligned(d), d-time.Second)
		assert.LessOrEqual(t, aligned(d), d)
	}
}
