package main

import (
	"os"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/embed"
)

func TestMain(m *testing.M) {
	embed.SetLibraryLogger(logr.Discard())
	os.Exit(m.Run())
}

func TestASiteOutlivesAMember(t *testing.T) {
	ctx := t.Context()
	crds, err := embed.ReadCRDs("crd.yaml")
	require.NoError(t, err)
	hub, err := embed.Start(ctx, embed.Options{Sandboxes: 2, CRDs: crds, UnreadyAfter: 2 * time.Second, FailoverAfter: -1})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, hub.Close()) })

	stopped := make(chan error)
	go func() { stopped <- run(ctx, hub.RESTConfig()) }()
	t.Cleanup(func() { assert.NoError(t, <-stopped) })

	scheme, err := newScheme()
	require.NoError(t, err)
	c, err := client.New(hub.RESTConfig(), client.Options{Scheme: scheme})
	require.NoError(t, err)
	site := &Site{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "blog"}, Spec: SiteSpec{Image: "nginx:1.29", Replicas: 4}}
	awaitServing := func(want map[string]int32) {
		t.Helper()
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			var now Site
			require.NoError(t, c.Get(ctx, client.ObjectKeyFromObject(site), &now))
			assert.Equal(t, want, now.Status.Serving)
		}, 90*time.Second, 50*time.Millisecond)
	}

	require.NoError(t, c.Create(ctx, site))
	awaitServing(map[string]int32{"member-1": 2, "member-2": 2})

	require.NoError(t, hub.StopSandbox(ctx, "member-1"))
	awaitServing(map[string]int32{"member-2": 4})

	require.NoError(t, hub.ResumeSandbox(ctx, "member-1"))
	awaitServing(map[string]int32{"member-1": 2, "member-2": 2})
}
