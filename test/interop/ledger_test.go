package interop

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/flotilla-sh/flotilla/test/stock"
)

const (
	ledgerNamespace = "ledger"
	ledgerSelector  = "kubeadmiral.io/propagation-policy-name=everywhere"
	ledgerManifest  = `
apiVersion: v1
kind: Namespace
metadata: {name: ledger}
---
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata: {name: everywhere, namespace: ledger}
spec: {schedulingMode: Duplicate}
`
)

// A ledger makes, changes and deletes propagated ConfigMaps from several
// writers, and remembers what the hub acknowledged.
type ledger struct {
	writers []*ledgerWriter

	mu           sync.Mutex
	acknowledged []ledgerWrite
}

type ledgerWrite struct {
	name     string
	count    int
	revision int64
}

type ledgerWriter struct {
	random *rand.Rand
	made   int
	live   []string
	counts map[string]int // 0 once deleted
	// The one write whose answer never came, which may or may not have happened.
	unsureName  string
	unsureCount int
}

func newLedger(t *testing.T, hub *stock.Hub, seed uint64) *ledger {
	hub.Kubectl("apply", "-f", "-").Input(ledgerManifest).Must(t)
	l := &ledger{}
	for i := range uint64(4) {
		l.writers = append(l.writers, &ledgerWriter{random: rand.New(rand.NewPCG(seed, i)), counts: map[string]int{}})
	}
	return l
}

// write goes on until each writer has met an error, which wait waits for.
func (l *ledger) write(ctx context.Context, kube kubernetes.Interface) (wait func()) {
	var group sync.WaitGroup
	for i, w := range l.writers {
		group.Go(func() {
			for {
				written, err := w.step(ctx, kube, i)
				if err != nil {
					return
				}
				l.mu.Lock()
				l.acknowledged = append(l.acknowledged, written)
				l.mu.Unlock()
			}
		})
	}
	return group.Wait
}

func (w *ledgerWriter) step(ctx context.Context, kube kubernetes.Interface, id int) (ledgerWrite, error) {
	maps := kube.CoreV1().ConfigMaps(ledgerNamespace)
	var answer *corev1.ConfigMap
	var err error
	switch choice := w.random.IntN(10); {
	case len(w.live) == 0 || choice < 2 && len(w.live) < 8:
		w.made++
		w.unsureName, w.unsureCount = fmt.Sprintf("writer-%d-%d", id, w.made), 1
		answer, err = maps.Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: w.unsureName, Labels: map[string]string{"kubeadmiral.io/propagation-policy-name": "everywhere"}},
			Data:       map[string]string{"count": "1"},
		}, metav1.CreateOptions{})
	case choice == 2:
		w.unsureName, w.unsureCount = w.live[w.random.IntN(len(w.live))], 0
		err = maps.Delete(ctx, w.unsureName, metav1.DeleteOptions{})
	default:
		w.unsureName = w.live[w.random.IntN(len(w.live))]
		w.unsureCount = w.counts[w.unsureName] + 1
		answer, err = maps.Patch(ctx, w.unsureName, types.MergePatchType, fmt.Appendf(nil, `{"data":{"count":"%d"}}`, w.unsureCount), metav1.PatchOptions{})
	}
	if err != nil {
		return ledgerWrite{}, err
	}
	written := ledgerWrite{name: w.unsureName, count: w.unsureCount}
	if answer != nil {
		written.revision = ledgerNumber(answer.ResourceVersion)
	}
	w.settle(true)
	return written, nil
}

func (w *ledgerWriter) settle(happened bool) {
	if name := w.unsureName; happened {
		w.counts[name] = w.unsureCount
		if w.live = slices.DeleteFunc(w.live, func(live string) bool { return live == name }); w.unsureCount > 0 {
			w.live = append(w.live, name)
		}
	}
	w.unsureName = ""
}

// await returns once the hub has acknowledged that many more writes.
func (l *ledger) await(t *testing.T, writes int) {
	total := func() int {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.acknowledged)
	}
	want := total() + writes
	require.Eventually(t, func() bool { return total() >= want }, stock.Patience, time.Millisecond)
}

// audit checks, while nobody writes, that the hub holds exactly what it
// acknowledged. It returns the revision at which it looked.
func (l *ledger) audit(t *testing.T, kube kubernetes.Interface) string {
	list, err := kube.CoreV1().ConfigMaps(ledgerNamespace).List(t.Context(), metav1.ListOptions{LabelSelector: ledgerSelector})
	require.NoError(t, err)
	held := map[string]int{}
	for _, item := range list.Items {
		if item.DeletionTimestamp == nil {
			held[item.Name] = int(ledgerNumber(item.Data["count"]))
		}
	}
	for _, w := range l.writers {
		w.settle(w.unsureName != "" && held[w.unsureName] == w.unsureCount)
	}
	require.Equal(t, l.want(), held)
	for _, written := range l.acknowledged {
		require.LessOrEqual(t, written.revision, ledgerNumber(list.ResourceVersion), "revisions went back")
	}
	return list.ResourceVersion
}

func (l *ledger) want() map[string]int {
	want := map[string]int{}
	for _, w := range l.writers {
		for _, name := range w.live {
			want[name] = w.counts[name]
		}
	}
	return want
}

// converged waits until a member has a current copy of every object, and no other.
func (l *ledger) converged(t *testing.T, member *stock.Cluster) {
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		list, err := member.Kube.CoreV1().ConfigMaps(ledgerNamespace).List(t.Context(), metav1.ListOptions{})
		require.NoError(c, err)
		copies := map[string]int{}
		for _, item := range list.Items {
			copies[item.Name] = int(ledgerNumber(item.Data["count"]))
		}
		assert.Equal(c, l.want(), copies)
	}, stock.Patience, 50*time.Millisecond)
}

func ledgerNumber(text string) int64 {
	number, _ := strconv.ParseInt(text, 10, 64)
	return number
}
