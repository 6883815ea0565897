package federate

import (
	"context"
	"sync"
	"time"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// longestEcho ends the wait for a write that the catalog does not count as a change.
const longestEcho = time.Second

// echoes keeps the workers from outrunning the watch on federated objects. A burst
// then waits in the queue, where a single change can pass it, and not in the watch.
type echoes struct {
	awaited sync.Map
}

// write returns once the write has failed, or has come back through the catalog.
func (e *echoes) write(ctx context.Context, ref resource.Ref, write func() error) error {
	heard := make(chan struct{})
	e.awaited.Store(ref, heard)
	defer e.awaited.Delete(ref)
	if err := write(); err != nil {
		return err
	}
	select {
	case <-heard:
	case <-time.After(longestEcho):
	case <-ctx.Done():
	}
	return nil
}

func (e *echoes) hear(ref resource.Ref) {
	if heard, ok := e.awaited.LoadAndDelete(ref); ok {
		close(heard.(chan struct{}))
	}
}
