package server

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

func TestHistoryOfABusyResourceIsBounded(t *testing.T) {
	configMaps := startPlane(t, newConfig(t, Hub)).client.CoreV1().ConfigMaps("default")
	create := func(name string) (*corev1.ConfigMap, error) {
		return configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	}
	// burst returns the version before its changes.
	burst := func(name string, changes int) string {
		marker, err := create(name)
		require.NoError(t, err)
		var group errgroup.Group
		group.SetLimit(16)
		for i := range changes {
			group.Go(func() error { _, err := create(fmt.Sprint(name, i)); return err })
		}
		require.NoError(t, group.Wait())
		return marker.ResourceVersion
	}
	resume := func(t require.TestingT, version string) watch.Event {
		events, err := configMaps.Watch(context.Background(), metav1.ListOptions{ResourceVersion: version})
		require.NoError(t, err)
		defer events.Stop()
		return <-events.ResultChan()
	}

	far, near := burst("far", historyLimit), burst("near", 50)
	eventually(t, func(c *assert.CollectT) {
		event := resume(c, far)
		require.Equal(c, watch.Error, event.Type)
		assert.True(c, apierrors.IsResourceExpired(apierrors.FromObject(event.Object)))
	})
	assert.Equal(t, watch.Added, resume(t, near).Type)
}

// broadcasts counts the requests for progress, each of which wakes every cache.
type broadcasts struct {
	clientv3.Watcher
	count atomic.Int64
}

func (b *broadcasts) RequestProgress(ctx context.Context) error {
	b.count.Add(1)
	return b.Watcher.RequestProgress(ctx)
}

func TestACacheCatchesUpWithoutWakingTheOthers(t *testing.T) {
	config := newConfig(t, Hub)
	sent := &broadcasts{Watcher: config.Store.Client().Watcher}
	config.Store.Client().Watcher = sent
	core := startPlane(t, config).client.CoreV1()
	for i := range 5 {
		written, err := core.ConfigMaps("default").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("c", i)}}, metav1.CreateOptions{})
		require.NoError(t, err)
		_, err = core.Secrets("default").List(t.Context(), metav1.ListOptions{ResourceVersion: written.ResourceVersion, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan})
		require.NoError(t, err)
	}
	assert.Zero(t, sent.count.Load())
}
