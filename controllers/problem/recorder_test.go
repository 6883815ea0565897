package problem_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/test/memory"
)

var (
	web    = corev1.ObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Namespace: memory.Namespace, Name: "web", UID: "1"}
	webRef = resource.Ref{GroupKind: web.GroupVersionKind().GroupKind(), Namespace: web.Namespace, Name: web.Name}
)

// start runs a recorder until stop is called, and counts its log lines.
func start(t *testing.T, hub *memory.Cluster) (r *problem.Recorder, lines *atomic.Int32, stop func()) {
	lines = &atomic.Int32{}
	ctx, cancel := context.WithCancel(logr.NewContext(t.Context(), funcr.New(func(_, _ string) { lines.Add(1) }, funcr.Options{})))
	r = problem.NewRecorder(ctx)
	go func() { assert.NoError(t, r.Run(ctx, hub.Kube.CoreV1())) }()
	return r, lines, func() { cancel(); synctest.Wait() }
}

func TestAProblemIsOneEventAndOneLogLineForAsLongAsItLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := memory.NewCluster(t)
		r, lines, stop := start(t, hub)
		defer stop()
		for range 10 {
			r.Set(web, "federate", "Refused", "No.")
			memory.Pass(time.Minute)
		}
		assert.Equal(t, 1, hub.Writes())
		event := memory.Get[corev1.Event](hub, "web-federate.1")
		require.NotNil(t, event)
		assert.Equal(t, web, event.InvolvedObject)
		assert.Equal(t, "federate", event.Labels[resource.ProblemLabel])

		memory.Pass(45 * time.Minute)
		assert.EqualValues(t, 2, memory.Get[corev1.Event](hub, event.Name).Count, "it is renewed before it would expire")
		memory.Delete[corev1.Event](hub, event.Name)
		memory.Pass(time.Second)
		assert.Equal(t, []string{"Refused: No."}, hub.Warnings(), "it comes back if it is deleted")
		assert.EqualValues(t, 1, lines.Load())

		r.Clear(webRef, "federate")
		memory.Pass(time.Second)
		assert.Empty(t, hub.Warnings())
	})
}

func TestARestartRewritesNoEventAndDropsThoseOfProblemsThatHaveEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := memory.NewCluster(t)
		r, _, stop := start(t, hub)
		for _, reporter := range []string{problem.FromStatus, "cleared", "forgotten"} {
			r.Set(web, reporter, "Broken", reporter)
		}
		memory.Pass(time.Second)
		stop()

		r, _, stop = start(t, hub)
		defer stop()
		memory.Pass(time.Minute)
		r.Set(web, problem.FromStatus, "Broken", "")
		r.Clear(webRef, "cleared")
		memory.Pass(time.Second)
		assert.ElementsMatch(t, []string{"Broken: ", "Broken: forgotten"}, hub.Warnings())
		memory.Pass(2 * time.Minute)
		assert.Equal(t, []string{"Broken: "}, hub.Warnings())
		assert.Equal(t, 3+2, hub.Writes(), "three events were made and two deleted")
	})
}

func TestAnObjectThatIsMadeAgainDoesNotKeepTheEventOfItsPredecessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := memory.NewCluster(t)
		r, _, stop := start(t, hub)
		defer stop()
		r.Set(web, "federate", "Refused", "old")
		memory.Pass(time.Second)
		successor := web
		successor.UID = "2"
		r.Set(successor, "federate", "Refused", "new")
		memory.Pass(time.Second)
		assert.Equal(t, []string{"Refused: new"}, hub.Warnings())
	})
}

func TestALostRaceNeitherMakesNorEndsAProblem(t *testing.T) {
	r := problem.NewRecorder(t.Context())
	conflict, refusal := apierrors.NewConflict(schema.GroupResource{}, "web", errors.New("changed")), errors.New("denied")
	report := func(err error) string {
		assert.ErrorIs(t, r.Report(t.Context(), web, "status", "Failed", "It is stale", err), err)
		return r.Get(webRef, "status").Message
	}
	assert.Empty(t, report(conflict))
	assert.Equal(t, "It is stale: denied", report(refusal))
	assert.Equal(t, "It is stale: denied", report(conflict))
	assert.Empty(t, report(nil))
}
