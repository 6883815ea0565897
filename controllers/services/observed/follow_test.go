package observed

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

func TestOnlyALastingFailureIsReported(t *testing.T) {
	for name, test := range map[string]struct {
		outage   time.Duration
		reported bool
	}{
		"a moment": {outage: 200 * time.Millisecond},
		"seconds":  {outage: 3 * time.Second, reported: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var down, reported atomic.Bool
				var open atomic.Pointer[watch.RaceFreeFakeWatcher]
				var c *Cache[*corev1.Service]
				c = New(NameOf[*corev1.Service], func(types.NamespacedName) {}, func() { reported.CompareAndSwap(false, c.State().Err != nil) })
				reach := func() error {
					if down.Load() {
						return errors.New("no tunnel")
					}
					return nil
				}
				go c.Follow(t.Context(), Source[*corev1.Service]{
					List: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
						return &corev1.ServiceList{}, reach()
					},
					Watch: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
						open.Store(watch.NewRaceFreeFake())
						return open.Load(), reach()
					},
				})

				// The clock is virtual. Neither a watch's age nor an earlier outage counts towards the next.
				for range 3 {
					time.Sleep(time.Minute)
					assert.Equal(t, State{Known: true, Fresh: true}, c.State())
					down.Store(true)
					open.Load().Stop()
					time.Sleep(test.outage)
					down.Store(false)
					assert.Equal(t, test.reported, reported.Swap(false))
				}
			})
		})
	}
}
