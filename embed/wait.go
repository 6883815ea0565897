package embed

import (
	"context"
	"errors"
	"fmt"
	"time"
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
	ticker := time.NewTicker(20 * time.Millisecond)
	defer ticker.Stop()
	var lacking error
	for {
		err := check()
		if err == nil {
			return nil
		}
		if lacking == nil || ctx.Err() == nil {
			lacking = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s: %w (%w)", action, lacking, context.Cause(ctx))
		case <-ticker.C:
		}
	}
}

// awaitClosed returns when all the channels are closed, or ctx has ended.
func awaitClosed(ctx context.Context, channels ...<-chan struct{}) error {
	for _, channel := range channels {
		select {
		case <-channel:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
