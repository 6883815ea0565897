package embed

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

var errClosed = errors.New("the hub is closed")

// whileRunning ends a caller's context when the hub stops, so that no wait outlives it.
func (h *Hub) whileRunning(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(h.life, func() { cancel(errClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// until polls check until it passes. If ctx ends first, the error says what was still lacking.
func until(ctx context.Context, action string, check func() error) error {
	var lacking error
	if wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) {
		err := check()
		if lacking == nil || ctx.Err() == nil {
			lacking = err
		}
		return err == nil, nil
	}) != nil {
		return fmt.Errorf("%s: %w (%w)", action, lacking, context.Cause(ctx))
	}
	return nil
}

// awaitClosed returns when the channel is closed, or ctx has ended.
func awaitClosed(ctx context.Context, channel <-chan struct{}) error {
	select {
	case <-channel:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
