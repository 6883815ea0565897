// Package fleet starts what a test runs against: a real hub with sandboxes,
// in the test's own process.
package fleet

import (
	"context"
	"fmt"
	"net/url"
	"regexp"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/embed"
)

// Patience is how long anything may take on an overloaded machine.
const Patience = 90 * time.Second

// NameLabel holds a member's own name, so that a selector can pick it.
const NameLabel = "member"

// Fleet is a hub and its members.
type Fleet struct {
	// Hub is replaced by Restart.
	Hub *embed.Hub
	// Client is the hub's administrator. It reads no cache, and outlives a Restart.
	Client client.WithWatch
	// Options are what Restart uses.
	Options embed.Options

	members sync.Map
}

var (
	shared     *Fleet
	shareFleet = sync.OnceValue(func() error {
		f := &Fleet{Options: embed.Options{Sandboxes: 3, Logger: logger().WithName("shared")}}
		if err := f.start(); err != nil {
			return err
		}
		shared = f
		return f.LabelSandboxes()
	})
)

// Shared returns the test process's one hub with sandboxes member-1 to
// member-3, which have NameLabel. Never stop, taint, relabel or add members in it.
func Shared(t testing.TB) *Fleet {
	t.Helper()
	require.NoError(t, shareFleet())
	return shared
}

// Start returns a fleet of the test's own, which is closed with the test.
func Start(t testing.TB, options embed.Options) *Fleet {
	t.Helper()
	if options.DataDir == "" {
		options.DataDir = t.TempDir()
	}
	if options.Logger.GetSink() == nil {
		options.Logger = logger().WithName(t.Name())
	}
	f := &Fleet{Options: options}
	require.NoError(t, f.start())
	t.Cleanup(func() { assert.NoError(t, f.Hub.Close()) })
	return f
}

func (f *Fleet) start() error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*Patience)
	defer cancel()
	hub, err := embed.Start(ctx, f.Options)
	if err != nil {
		return err
	}
	f.Hub = hub
	address, err := url.Parse(hub.RESTConfig().Host)
	if err != nil {
		return err
	}
	if f.Options.Listen == "" {
		f.Options.Listen = address.Host
	}
	f.Client, err = newClient(hub.RESTConfig())
	return err
}

// LabelSandboxes gives NameLabel to the sandboxes that the fleet started with.
func (f *Fleet) LabelSandboxes() error {
	for n := range f.Options.Sandboxes {
		name := fmt.Sprint("member-", n+1)
		patch := fmt.Appendf(nil, `{"metadata": {"labels": {%q: %q}}}`, NameLabel, name)
		member := &corev1alpha1.FederatedCluster{ObjectMeta: metav1.ObjectMeta{Name: name}}
		if err := f.Client.Patch(context.Background(), member, client.RawPatch(types.MergePatchType, patch)); err != nil {
			return fmt.Errorf("label %s: %w", name, err)
		}
	}
	return nil
}

// Restart closes the hub, unless the test already has, and starts it again on
// the same data and address.
func (f *Fleet) Restart(t testing.TB) {
	t.Helper()
	require.NotSame(t, shared, f, "other tests use the shared fleet")
	require.NoError(t, f.Hub.Close())
	require.NoError(t, f.start())
	f.members.Clear()
}

// Member returns a member's administrator.
func (f *Fleet) Member(t testing.TB, name string) client.WithWatch {
	t.Helper()
	config, err := f.Hub.MemberRESTConfig(name)
	require.NoError(t, err)
	// A name may be given to another cluster during a test.
	key := config.Host + string(config.CAData)
	if c, ok := f.members.Load(key); ok {
		return c.(client.WithWatch)
	}
	c, err := newClient(config)
	require.NoError(t, err)
	f.members.Store(key, c)
	return c
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// Namespace creates a namespace on the hub, named after the test. In the shared
// fleet it is deleted with the test, which gives back the members' capacity.
func (f *Fleet) Namespace(t testing.TB) string {
	t.Helper()
	name := notInNames.ReplaceAllString(strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), "-")
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "t-" + name[:min(len(name), 30)] + "-"}}
	require.NoError(t, f.Client.Create(t.Context(), namespace))
	if f == shared {
		t.Cleanup(func() {
			assert.NoError(t, client.IgnoreNotFound(f.Client.Delete(context.Background(), namespace)))
		})
	}
	return namespace.Name
}

// Eventually fails the test unless check passes within Patience. A check that panics, as one does
// that reads a status before it is written, has not passed yet.
func Eventually(t testing.TB, check func(c *assert.CollectT), messageAndArgs ...any) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		defer func() {
			if cause := recover(); cause != nil {
				c.Errorf("panic: %v\n%s", cause, debug.Stack())
			}
		}()
		check(c)
	}, Patience, 50*time.Millisecond, messageAndArgs...)
}

var scheme = embed.Scheme()

func newClient(config *rest.Config) (client.WithWatch, error) {
	config.WarningHandlerWithContext = warningCollector{}
	return client.NewWithWatch(config, client.Options{Scheme: scheme})
}
