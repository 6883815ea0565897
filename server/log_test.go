package server

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestOnlyErrorsThatNeedSomeoneAreLogged(t *testing.T) {
	var log lines
	life, end := context.WithCancel(t.Context())
	library := libraryLogger(life, log.logger()).WithName("library").WithValues("key", "value")
	broken := errors.New("disk is full")

	library.Info("Starting controller")
	library.Error(apierrors.NewConflict(corev1.Resource("namespaces"), "a", broken), "Couldn't update status")
	library.Error(fmt.Errorf("list: %w", context.Canceled), "Failed to watch")
	library.Error(errors.New("fetch: "+errPlaneClosed.Error()), "Failed to watch")
	library.Error(errors.New("http2: stream closed"), "Failed to encode watch event")
	library.Error(nil, "Post-timeout activity")
	library.Error(nil, "failed to sync with latest state: context canceled")
	library.Error(errors.New("Timeout: failed waiting for *v1alpha1.Location Informer to sync"), "failed to get informer from cache")
	assert.Empty(t, log.take())

	library.Error(broken, "Failed to watch")
	assert.Contains(t, log.take(), `"error"="disk is full" "key"="value"`)
	end()
	library.Error(broken, "Failed to watch")
	assert.Empty(t, log.take())
}
