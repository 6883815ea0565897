package member

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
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
	return typed.Validating((&limit{fleet: f}).validate, corev1alpha1.Resource("federatedclusters"))
}

type memberRequest = typed.Request[metav1.PartialObjectMetadata]

type limit struct {
	fleet *Fleet

	mu sync.Mutex
	// reserved has the creates that may yet be stored, in the order of their arrival.
	reserved []*memberRequest
}

// validate waits while earlier creates have reserved the last places, because those may yet fail.
func (l *limit) validate(ctx context.Context, r *memberRequest) error {
	if r.GetOperation() != admission.Create {
		return nil
	}
	select {
	case <-l.fleet.started:
	case <-ctx.Done():
		return apierrors.NewServiceUnavailable("the hub is still starting")
	}
	l.mu.Lock()
	l.reserved = append(l.reserved, r)
	l.mu.Unlock()
	err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		// In this order, every earlier create is counted at least once.
		earlier := l.position(r)
		stored, err := l.countStored(ctx)
		if stored >= maxMembers {
			err = admission.NewForbidden(r, fmt.Errorf("this hub has reached its limit of %d members: unjoin one, or start another hub", maxMembers))
		}
		return stored+earlier < maxMembers, err
	})
	if err != nil || r.IsDryRun() {
		l.release(r)
	} else {
		context.AfterFunc(ctx, func() { time.AfterFunc(reservationGrace, func() { l.release(r) }) })
	}
	return err
}

func (l *limit) position(create *memberRequest) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Index(l.reserved, create)
}

func (l *limit) release(create *memberRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reserved = slices.DeleteFunc(l.reserved, func(other *memberRequest) bool { return other == create })
}

// countStored asks the API server, since a cache may lack the latest members.
func (l *limit) countStored(ctx context.Context) (int, error) {
	var page corev1alpha1.FederatedClusterList
	if err := l.fleet.options.Client.List(ctx, &page, client.Limit(1)); err != nil {
		return 0, apierrors.NewInternalError(fmt.Errorf("count members: %w", err))
	}
	return len(page.Items) + int(ptr.Deref(page.RemainingItemCount, 0)), nil
}
