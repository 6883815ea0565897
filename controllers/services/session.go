package services

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/mcs-api/config/crd"
	mcsv1beta1 "sigs.k8s.io/mcs-api/pkg/apis/v1beta1"

	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/services/endpoints"
)

// passTimeout frees a worker from a member that takes a request and never answers it.
const passTimeout = time.Minute

// session is the work on one member, for as long as it can be reached.
type session struct {
	*site
	controller *Controller
	member     *member.Member
	queue      *queue.Queue[types.NamespacedName]

	sliceClient  *endpoints.Client
	exportClient *standardKind[mcsv1beta1.ServiceExport, *mcsv1beta1.ServiceExport]
	importClient *standardKind[mcsv1beta1.ServiceImport, *mcsv1beta1.ServiceImport]
	// watchServices starts the watches on Services and namespaces, once.
	watchServices func()

	// outcomes holds an outcome for each MultiClusterService.
	outcomes sync.Map
	// failures holds the failure that is being reported for each failureKey.
	failures sync.Map
}

func (c *Controller) serve(ctx context.Context, m *member.Member) {
	s := &session{controller: c, member: m, queue: queue.New(ctx, queue.Options[types.NamespacedName]{Name: "services"}), sliceClient: endpoints.NewClient(m.Kube)}
	c.mu.Lock()
	if c.sites[m.UID] == nil {
		c.sites[m.UID] = c.newSite(m.Name)
	}
	s.site = c.sites[m.UID]
	s.exportClient = newStandardKind(m.Dynamic, mcsv1beta1.ServiceExportPluralName, crd.ServiceExportCRD, s.exports)
	s.importClient = newStandardKind(m.Dynamic, mcsv1beta1.ServiceImportPluralName, crd.ServiceImportCRD, s.imports)
	s.session.Store(s)
	c.mu.Unlock()

	var watches sync.WaitGroup
	watches.Go(func() { s.copies.Follow(ctx, s.sliceClient.Source(metav1.NamespaceAll, copiesSelector)) })
	watches.Go(func() { s.exports.Follow(ctx, s.exportClient.source()) })
	watches.Go(func() { s.imports.Follow(ctx, s.importClient.source()) })
	s.watchServices = sync.OnceFunc(func() {
		services, namespaces := m.Kube.CoreV1().Services(metav1.NamespaceAll), m.Kube.CoreV1().Namespaces()
		watches.Go(func() { s.services.Follow(ctx, typedSource(services.List, services.Watch, trimService)) })
		watches.Go(func() { s.namespaces.Follow(ctx, typedSource(namespaces.List, namespaces.Watch, trimNamespace)) })
	})

	s.queue.Run(ctx, workers, s.reconcile)
	watches.Wait()
	s.session.Store(nil)
	c.touchAll()
}

func (s *session) reconcile(ctx context.Context, service types.NamespacedName, _ queue.Priority) (time.Duration, error) {
	members := s.controller.Endpoints.Members()
	i := slices.IndexFunc(members, func(m endpoints.Member) bool { return m.UID == s.member.UID })
	// A member that leaves keeps what it has, unless it asked otherwise.
	if i < 0 || members[i].Leaving && !members[i].Emptying || !s.copies.State().Fresh {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	return 0, errors.Join(s.dispatch(ctx, service, members[i]), s.standard(ctx, service, members[i]))
}

// raced reports whether an error only means that somebody else wrote first. The next pass settles that, so no condition tells of it.
func raced(err error) bool {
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

// steady reports the first of a run of failures for a while. A member may word each
// differently, and every new wording is a write that brings the next attempt.
func (s *session) steady(key failureKey, err error) error {
	if err == nil {
		s.failures.Delete(key)
	}
	if err == nil || raced(err) {
		return err
	}
	if last, ok := s.failures.Load(key); ok && time.Since(last.(failure).since) < 10*time.Second {
		return last.(failure).err
	}
	s.failures.Store(key, failure{err, time.Now()})
	return err
}
