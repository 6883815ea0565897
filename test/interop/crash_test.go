package interop

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/seed"
	"github.com/flotilla-sh/flotilla/test/stock"
)

var crashRounds = flag.Int("crash-rounds", 10, "how many times the crash test kills the hub")

func TestCrashesLoseNothing(t *testing.T) {
	crashSeed := seed.For(t)
	random := rand.New(rand.NewPCG(crashSeed, 100))
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t)})
	members := map[string]*stock.Cluster{"oslo": nil, "lima": nil}
	for name := range members {
		members[name] = stock.TestCluster(t, stock.ClusterOptions{})
		hub.Join(name, members[name]).Must(t)
	}
	ledger := newLedger(t, hub, crashSeed)
	revision := ledger.audit(t, hub.Kube)

	for range *crashRounds {
		changes, err := hub.Kube.CoreV1().ConfigMaps(ledgerNamespace).Watch(t.Context(), metav1.ListOptions{LabelSelector: ledgerSelector, ResourceVersion: revision})
		require.NoError(t, err)
		watched, live := make(chan map[int64]ledgerWrite), atomic.Bool{}
		go func() {
			seen := map[int64]ledgerWrite{}
			for event := range changes.ResultChan() {
				if object, ok := event.Object.(*corev1.ConfigMap); ok {
					at := ledgerNumber(object.ResourceVersion)
					seen[at] = ledgerWrite{name: object.Name, count: int(ledgerNumber(object.Data["count"])), revision: at}
					live.Store(true)
				}
			}
			watched <- seen
		}()

		wait := ledger.write(t.Context(), hub.Kube)
		require.Eventually(t, live.Load, stock.Patience, time.Millisecond)
		ledger.await(t, 10+random.IntN(150))
		hub.Kill()
		wait()

		// The watch died with the hub, but up to its last event it must have had them all.
		seen, last := <-watched, int64(0)
		for at := range seen {
			last = max(last, at)
		}
		for _, written := range ledger.acknowledged {
			if written.revision > ledgerNumber(revision) && written.revision <= last {
				require.Equal(t, written, seen[written.revision], "the watch missed a write")
			}
		}

		if random.IntN(3) == 0 {
			// Die again while recovering. This pause waits for nothing: it is the random moment.
			starting := hub.Flotilla("up", "--listen", "127.0.0.1:0").Background(t)
			time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
			starting.Kill()
		}
		require.NoError(t, hub.Start(t.Context()))
		revision = ledger.audit(t, hub.Kube)
		require.GreaterOrEqual(t, ledgerNumber(revision), last, "the watch saw a write that was then lost")
		resumeWatch(t, hub, ledger, last)
	}

	for _, member := range members {
		ledger.converged(t, member)
	}
	t.Logf("%d acknowledged writes survived %d kills", len(ledger.acknowledged), *crashRounds)
}

// resumeWatch checks that a watch from before the kill gets every later write, or is told to list again.
func resumeWatch(t *testing.T, hub *stock.Hub, ledger *ledger, after int64) {
	missing := sets.New[int64]()
	for _, written := range ledger.acknowledged {
		if written.revision > after {
			missing.Insert(written.revision)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), stock.Patience)
	defer cancel()
	resumed, err := hub.Kube.CoreV1().ConfigMaps(ledgerNamespace).Watch(ctx, metav1.ListOptions{ResourceVersion: fmt.Sprint(after)})
	require.NoError(t, err)
	for missing.Len() > 0 {
		event, open := <-resumed.ResultChan()
		require.True(t, open, "the watch never showed %v", missing)
		if event.Type == watch.Error {
			require.True(t, apierrors.IsResourceExpired(apierrors.FromObject(event.Object)), event.Object)
			return
		}
		missing.Delete(ledgerNumber(event.Object.(*corev1.ConfigMap).ResourceVersion))
	}
}
