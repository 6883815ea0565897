package status

import (
	"errors"
	"sync"

	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// part is one of the objects that a Ref's report is written to.
type part int

const (
	// ownPart is the object that the Ref names: a source or a policy.
	ownPart part = iota
	federatedPart
	versionPart
	collectedPart
	parts
)

var errCacheBehind = errors.New("the last report has yet to reach the cache")

// written holds the resource versions of writes that the catalog has not been seen
// to show. A status write queues nothing, so without it a report that returns to its
// old value would match a lagging cache and never be stored. The zero value holds none.
type written struct {
	mu       sync.Mutex
	versions map[resource.Ref][parts]string
}

// note records a write. An empty version means that the object is gone.
func (w *written) note(ref resource.Ref, p part, version string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.set(ref, p, version)
}

// confirm fails, which brings another look, if the cached version is older than the last write.
func (w *written) confirm(ref resource.Ref, p part, cached string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := w.versions[ref][p]
	if last == "" {
		return nil
	}
	// The one version that cannot be compared is that of an object which is not cached.
	if order, err := resourceversion.CompareResourceVersion(cached, last); err != nil || order < 0 {
		return errCacheBehind
	}
	w.set(ref, p, "")
	return nil
}

func (w *written) forget(ref resource.Ref) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.versions, ref)
}

func (w *written) set(ref resource.Ref, p part, version string) {
	if w.versions == nil {
		w.versions = map[resource.Ref][parts]string{}
	}
	versions := w.versions[ref]
	versions[p] = version
	if versions == [parts]string{} {
		delete(w.versions, ref)
	} else {
		w.versions[ref] = versions
	}
}
