package member

import (
	"context"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/admission"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
)

const (
	// maxMembers is how many members a hub takes. Each costs it connections, caches and a probe every two seconds.
	maxMembers = 500
	// reservationGrace keeps a place reserved after its request has ended, since
	// storage may still commit a write whose client has gone.
	reservationGrace = 2 * time.Second
)

// Admission refuses a member past the limit, however it tries to join.
func (f *Fleet) Admission() admission.ValidationInterface {
	return &limit{Handler: admission.NewHandler(admission.Create), fleet: f, reserved: sets.New[*string]()}
}

type limit struct {
	*admission.Handler
	fleet *Fleet

	mu sync.Mutex
	// reserved has the name of each create that may yet be stored. Two creates can share a name.
	reserved sets.Set[*string]
}

// Validate waits while other creates have reserved the last places, because those may yet fail.
func (l *limit) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if a.GetResource().GroupResource() != corev1alpha1.Resource("federatedclusters") {
		return nil
	}
	select {
	case <-l.fleet.started:
	case <-ctx.Done():
		return apierrors.NewServiceUnavailable("the hub is still starting")
	}
	return wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) {
		// Reserve before listing, so that every earlier create is in one of the two sets.
		reserved, release := l.reserve(a.GetName())
		stored, err := l.storedNames(ctx)
		fits := err == nil && stored.Union(reserved).Len() <= maxMembers
		if fits && !a.IsDryRun() {
			context.AfterFunc(ctx, func() { time.AfterFunc(reservationGrace, release) })
		} else {
			release()
		}
		if err == nil && stored.Insert(a.GetName()).Len() > maxMembers {
			err = admission.NewForbidden(a, fmt.Errorf("this hub has reached its limit of %d members: unjoin one, or start another hub", maxMembers))
		}
		return fits, err
	})
}

// reserve returns all the reserved names, this one included.
func (l *limit) reserve(name string) (names sets.Set[string], release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reserved.Insert(&name)
	names = sets.New[string]()
	for reserved := range l.reserved {
		names.Insert(*reserved)
	}
	return names, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.reserved.Delete(&name)
	}
}

// storedNames asks the API server, since a cache may lack the latest members.
func (l *limit) storedNames(ctx context.Context) (sets.Set[string], error) {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(corev1alpha1.GroupVersion.WithKind("FederatedClusterList"))
	if err := l.fleet.reader.List(ctx, &list); err != nil {
		return nil, apierrors.NewInternalError(fmt.Errorf("count members: %w", err))
	}
	names := sets.New[string]()
	for i := range list.Items {
		names.Insert(list.Items[i].Name)
	}
	return names, nil
}
