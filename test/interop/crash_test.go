package interop

import (
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/flotilla-sh/flotilla/test/fleet"
	"github.com/flotilla-sh/flotilla/test/stock"
)

var (
	crashRounds = flag.Int("crash-rounds", 10, "how many times the crash test kills the hub")
	crashSeed   = flag.Uint64("crash-seed", 1, "the seed of the crash test's writes and moments")
)

func TestCrashesLoseNothing(t *testing.T) {
	t.Logf("-crash-seed %d", *crashSeed)
	random := rand.New(rand.NewPCG(*crashSeed, 100))
	hub := stock.TestHub(t, stock.HubOptions{Binary: fleet.Binary(t)})
	members := map[string]*stock.Cluster{"oslo": nil, "lima": nil}
	for name := range members {
		members[name] = stock.TestCluster(t, stock.ClusterOptions{})
		hub.Join(name, members[name]).Must(t)
	}
	ledger := newLedger(t, hub, *crashSeed)
	revision := ledger.audit(t, hub.Kube)

	for range *crashRounds {
		watch, err := hub.Kube.CoreV1().ConfigMaps(ledgerNamespace).Watch(t.Context(), metav1.ListOptions{LabelSelector: ledgerSelector, ResourceVersion: revision})
		require.NoError(t, err)
		watched := make(chan map[int64]ledgerWrite)
		go func() {
			seen := map[int64]ledgerWrite{}
			for event := range watch.ResultChan() {
				if object, ok := event.Object.(*corev1.ConfigMap); ok {
					at := ledgerNumber(object.ResourceVersion)
					seen[at] = ledgerWrite{name: object.Name, count: int(ledgerNumber(object.Data["count"])), revision: at}
				}
			}
			watched <- seen
		}()

		wait := ledger.write(t.Context(), hub.Kube)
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
	}

	for _, member := range members {
		ledger.converged(t, member)
	}
	t.Logf("%d acknowledged writes survived %d kills", len(ledger.acknowledged), *crashRounds)
}
