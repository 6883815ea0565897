// Package mirror unwraps informers' deletions.
package mirror

import (
	"k8s.io/client-go/tools/cache"
)

// Deleted unwraps what an informer passes to a delete handler.
func Deleted[T any](deleted any) T {
	if missed, ok := deleted.(cache.DeletedFinalStateUnknown); ok {
		deleted = missed.Obj
	}
	return deleted.(T)
}
