package services

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/mcs-api/config/crd"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"

	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
	"github.com/flotilla-sh/flotilla/controllers/watch"
)

const (
	// reconcileTimeout frees a worker from a member that takes a request and never answers it.
	reconcileTimeout = time.Minute
	// cacheTimeout is how long a worker waits for a cache to see its write.
	cacheTimeout = 2 * time.Second
)

// memberReconciler writes to one member, for the length of one session.
type memberReconciler struct {
	*memberCaches
	controller *Controller
	member     *member.Member
	queue      *queue.Queue[types.NamespacedName]

	sliceClient  *endpoints.Client
	exportClient *mcsClient[mcsv1beta1.ServiceExport, *mcsv1beta1.ServiceExport]
	importClient *mcsClient[mcsv1beta1.ServiceImport, *mcsv1beta1.ServiceImport]
	// watchServices starts the watches on Services and namespaces, once.
	watchServices func()

	// outcomes holds an outcome for each MultiClusterService.
	outcomes sync.Map
	// failures holds the failure that is being reported for each failureKey.
	failures sync.Map

	mu sync.Mutex
	// refused holds, by Service, why its export or import is out of date in the member.
	refused map[string]error
}

func (c *Controller) runSession(ctx context.Context, m *member.Member) {
	r := &memberReconciler{controller: c, member: m, queue: queue.New(ctx, queue.Options[types.NamespacedName]{Name: "services"}), sliceClient: endpoints.NewClient(m.Kube), refused: map[string]error{}}
	c.mu.Lock()
	if c.caches[m.Incarnation] == nil {
		c.caches[m.Incarnation] = c.newMemberCaches(m.Name)
	}
	r.memberCaches = c.caches[m.Incarnation]
	r.exportClient = newMCSClient(m.Dynamic, mcsv1beta1.ServiceExportPluralName, crd.ServiceExportCRD, r.exports)
	r.importClient = newMCSClient(m.Dynamic, mcsv1beta1.ServiceImportPluralName, crd.ServiceImportCRD, r.imports)
	r.reconciler.Store(r)
	c.mu.Unlock()

	var watches sync.WaitGroup
	watches.Go(func() { r.copies.Run(ctx, r.sliceClient.Source(metav1.NamespaceAll, copiesSelector)) })
	watches.Go(func() { r.exports.Run(ctx, r.exportClient.source()) })
	watches.Go(func() { r.imports.Run(ctx, r.importClient.source()) })
	r.watchServices = sync.OnceFunc(func() {
		watches.Go(func() { r.services.Run(ctx, watch.From(m.Kube.CoreV1().Services(metav1.NamespaceAll), trimService)) })
		watches.Go(func() { r.namespaces.Run(ctx, watch.From(m.Kube.CoreV1().Namespaces(), trimNamespace)) })
	})

	r.queue.Run(ctx, workers, r.reconcile)
	watches.Wait()
	r.reconciler.Store(nil)
	c.Problems.Clear(resource.Ref{GroupKind: clusterKind.GroupKind(), Name: m.Name}, reporter)
	c.enqueueAll()
}

func (r *memberReconciler) reconcile(ctx context.Context, service types.NamespacedName, _ queue.Priority) (time.Duration, error) {
	members := r.controller.Endpoints.Members()
	i := slices.IndexFunc(members, func(m endpoints.MemberState) bool { return m.Incarnation == r.member.Incarnation })
	// A member that leaves keeps what it has, unless its removal cascades.
	if i < 0 || (members[i].Leaving && !members[i].Cascading) || !r.copies.State().Synced {
		return 0, r.report(service, nil)
	}
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	return 0, errors.Join(
		member.IgnorePaused(r.reconcileCrossCluster(ctx, service, members[i])),
		r.report(service, member.IgnorePaused(r.reconcileExportImport(ctx, service, members[i]))))
}

// ReasonSyncFailed is that of a member's problem with an export or an import.
const ReasonSyncFailed = "ServiceSyncFailed"

// report makes a failure with an export or import the member's problem, since the hub has no object for either.
// Of several, it names the first. It returns the error for the queue.
func (r *memberReconciler) report(service types.NamespacedName, err error) error {
	if isRace(err) {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refused[service.String()] = err; err == nil {
		delete(r.refused, service.String())
	}
	if len(r.refused) == 0 {
		r.controller.Problems.Clear(resource.Ref{GroupKind: clusterKind.GroupKind(), Name: r.member.Name}, reporter)
		return nil
	}
	first := slices.Min(slices.Collect(maps.Keys(r.refused)))
	r.controller.Problems.Set(problem.About(clusterKind, &metav1.ObjectMeta{Name: r.member.Name, UID: r.member.UID}), reporter, ReasonSyncFailed,
		fmt.Sprintf("The export or import of Service %s is out of date there: %v", first, r.refused[first]))
	return queue.Reported(err)
}

// awaitCache gives a cache time to see a write, so that the next pass does not repeat it. wait is the cache's WaitFor or WaitForDeletion.
// Giving up is no failure: a repeated write loses its race, and a cache that fails shows in ServicesReady.
func awaitCache(ctx context.Context, wait func(context.Context, metav1.Object) error, object metav1.Object) {
	ctx, cancel := context.WithTimeout(ctx, cacheTimeout)
	defer cancel()
	_ = wait(ctx, object)
}

// isRace reports whether an error only means that somebody else wrote first. The next pass settles that, so no condition tells of it.
func isRace(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) || errors.Is(err, context.Canceled)
}

type failureKey struct {
	service  types.NamespacedName
	imported bool
}

type failure struct {
	err   error
	since time.Time
}

// stableError returns the first of a run of errors for ten seconds. A member may word each
// differently, and each new wording would cause a status write, and that another attempt.
func (r *memberReconciler) stableError(key failureKey, err error) error {
	if err == nil {
		r.failures.Delete(key)
	}
	if err == nil || isRace(err) {
		return err
	}
	if last, ok := r.failures.Load(key); ok && !errors.Is(err, member.ErrPaused) && time.Since(last.(failure).since) < 10*time.Second {
		return last.(failure).err
	}
	r.failures.Store(key, failure{err, time.Now()})
	return err
}
