package workloads

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// eager stands for a running informer, which hands a new handler what it holds at once.
type eager struct{ cache.SharedIndexInformer }

func (eager) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, _ cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	go handler.OnAdd(&appsv1.DaemonSet{}, true)
	return nil, nil
}

func TestAControllerHearsNothingUntilItIsBuilt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		factory := informers.NewSharedInformerFactory(nil, 0)
		factory.InformerFor(&appsv1.DaemonSet{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
			return eager{cache.NewSharedIndexInformer(nil, &appsv1.DaemonSet{}, 0, nil)}
		})
		var heard atomic.Bool
		entry := controller{build: func(_ context.Context, c Cluster) (runFunc, error) {
			_, err := c.Informers.Apps().V1().DaemonSets().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { heard.Store(true) }})
			synctest.Wait()
			assert.False(t, heard.Load())
			return nil, err
		}}
		_, err := entry.construct(t.Context(), Cluster{Informers: factory})
		require.NoError(t, err)
		synctest.Wait()
		assert.True(t, heard.Load())
	})
}
