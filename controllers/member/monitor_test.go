package member

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/util/wait"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

const unreadyAfter = 15 * time.Second

func startMonitor(t *testing.T) *monitor {
	f := NewFleet()
	f.options = Options{UnreadyAfter: unreadyAfter, Changed: func() {}}
	f.queue = queue.New(t.Context(), queue.Options[*monitor]{Name: "member"})
	f.clusters = watch.New(watch.Options[*corev1alpha1.FederatedCluster]{})
	cluster := &corev1alpha1.FederatedCluster{}
	f.clusterChanged(t.Context(), nil, cluster)
	return f.monitor(cluster.Name)
}

func TestAFailingMemberIsReconciledWhenItTurnsOverdue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, overdue := startMonitor(t), make(chan time.Time, 10)
		go wait.Until(m.fleet.detectSuspension, time.Second, t.Context().Done())
		go m.fleet.queue.Run(t.Context(), 1, func(context.Context, *monitor, queue.Priority) (time.Duration, error) {
			if m.snapshot().overdue {
				overdue <- time.Now()
			}
			return 0, nil
		})
		time.Sleep(time.Minute)
		m.recordCheck(nil)
		passed := time.Now()
		time.Sleep(3 * time.Second)
		m.recordCheck(unreachable)
		assert.Equal(t, unreadyAfter, (<-overdue).Sub(passed))
	})
}

func TestTimeForWhichTheHubWasSuspendedDoesNotCountAgainstAMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := startMonitor(t)
		m.fleet.detectSuspension()
		time.Sleep(time.Hour)
		m.recordCheck(unreachable)
		assert.False(t, m.snapshot().overdue)
		assert.True(t, m.mustReconnect.Load())
	})
}
