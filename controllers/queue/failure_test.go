package queue

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	errRefused = errors.New("refused")
	// errPanic makes a scripted handler panic.
	errPanic = errors.New("injected")
)

// scripted is a running queue with one worker, whose handler gives each key's results in turn and then succeeds.
type scripted struct {
	*Queue[string]
	registry *prometheus.Registry

	mu      sync.Mutex
	results map[string][]error
	calls   map[string]int
	logged  []string
}

func runScripted(t *testing.T, results map[string][]error) *scripted {
	s, metrics := &scripted{registry: prometheus.NewRegistry(), results: results, calls: map[string]int{}}, NewMetrics()
	require.NoError(t, s.registry.Register(metrics))
	ctx := logr.NewContext(WithMetrics(t.Context(), metrics), funcr.New(func(_, line string) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.logged = append(s.logged, line)
	}, funcr.Options{}))
	s.Queue = New(ctx, Options[string]{Name: "test"})
	go s.Run(ctx, 1, s.handle)
	return s
}

func (s *scripted) handle(_ context.Context, key string, _ Priority) (_ time.Duration, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if call := s.calls[key]; call < len(s.results[key]) {
		err = s.results[key][call]
	}
	s.calls[key]++
	if errors.Is(err, errPanic) {
		panic(err)
	}
	return 0, err
}

// addAndSettle adds keys, and advances the test's fake clock past every retry.
func (s *scripted) addAndSettle(keys ...string) {
	s.Add(Normal, keys...)
	<-time.After(time.Hour)
	synctest.Wait()
}

func (s *scripted) counted(t *testing.T) int {
	families, err := s.registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		if family.GetName() == "flotilla_queue_errors_total" {
			return int(family.GetMetric()[0].GetCounter().GetValue())
		}
	}
	require.Fail(t, "the errors are not among the metrics")
	return 0
}

func times(count int, err error, then ...error) (results []error) {
	for range count {
		results = append(results, err)
	}
	return append(results, then...)
}

func TestAPanicCostsItsKeyARetryAndNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := runScripted(t, map[string][]error{"broken": {errPanic}})
		q.Add(Normal, "before", "broken", "after")
		synctest.Wait()
		q.mu.Lock() // The retry is still to come.
		assert.Equal(t, map[string]int{"before": 1, "broken": 1, "after": 1}, q.calls, "the only worker goes on at once")
		q.mu.Unlock()

		q.addAndSettle()
		assert.Equal(t, map[string]int{"before": 1, "broken": 2, "after": 1}, q.calls)
		assert.Equal(t, 1, q.counted(t))
		require.Len(t, q.logged, 1)
		assert.Regexp(t, `panic: injected.*\(\*scripted\)\.handle.*"queue"="test" "key"="broken"`, q.logged[0])
	})
}

func TestFailuresAreRetriedCountedAndLogged(t *testing.T) {
	conflict := apierrors.NewConflict(schema.GroupResource{Resource: "things"}, "web", errRefused)
	terminal := Terminal(errRefused)
	for name, tt := range map[string]struct {
		results []error
		// adds is how many more times the key is added once the queue has settled.
		adds           int
		calls, counted int
		logged         []string
	}{
		"a passing failure is not logged":       {results: times(logAtRetry, errRefused), calls: logAtRetry + 1, counted: logAtRetry},
		"a lasting failure is logged once":      {results: times(20, errRefused), calls: 21, counted: 20, logged: []string{"refused"}},
		"and again if it returns after success": {results: times(10, errRefused, append([]error{nil}, times(10, errRefused)...)...), adds: 1, calls: 22, counted: 20, logged: []string{"refused", "refused"}},
		"a conflict is not counted":             {results: times(2, conflict), calls: 3},
		"a lasting conflict is logged":          {results: times(20, conflict), calls: 21, logged: []string{"cannot be fulfilled"}},
		"a lasting panic is logged once":        {results: times(20, errPanic), calls: 21, counted: 20, logged: []string{"panic"}},
		"a panic after a failure is logged":     {results: []error{errRefused, errPanic}, calls: 3, counted: 2, logged: []string{"panic"}},
		"Reported is retried and not logged":    {results: times(20, Reported(errRefused)), calls: 21, counted: 20},
		"a failure after Reported is logged":    {results: times(10, Reported(errRefused), times(10, errRefused)...), calls: 21, counted: 20, logged: []string{"refused"}},
		"Terminal is not retried":               {results: []error{terminal}, calls: 1, counted: 1, logged: []string{"will not be retried"}},
		"Terminal may be wrapped":               {results: []error{fmt.Errorf("write: %w", terminal)}, calls: 1, counted: 1, logged: []string{"write: refused"}},
		"a lasting Terminal is logged once":     {results: times(3, terminal), adds: 2, calls: 3, counted: 3, logged: []string{"refused"}},
		"Terminal and Reported together":        {results: []error{Terminal(Reported(errRefused))}, calls: 1, counted: 1},
		"neither makes an error of nil":         {results: []error{Terminal(nil), Reported(nil)}, adds: 1, calls: 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := runScripted(t, map[string][]error{"web": tt.results})
				for range 1 + tt.adds {
					q.addAndSettle("web")
				}
				assert.Equal(t, tt.calls, q.calls["web"], "calls")
				assert.Equal(t, tt.counted, q.counted(t), "errors counted")
				require.Len(t, q.logged, len(tt.logged))
				for i, words := range tt.logged {
					assert.Contains(t, q.logged[i], words)
				}
			})
		})
	}
}
