package revision

import (
	"strconv"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Cache spares For the decoding and patching of what has not changed. The rules run every time, and each
// result is kept with the identity of its inputs, so an answer is never stale. The zero value is empty.
type Cache struct {
	// results holds a *result by its slotName.
	results sync.Map
}

type slotName struct {
	unit, ref    resource.Ref
	member, what string
}

// slot is the place of one result in a cache.
type slot struct {
	cache *Cache
	name  slotName
}

type result struct {
	inputs string
	value  any
}

// For returns an object as a member is to hold it. It is safe for concurrent use.
func (c *Cache) For(hub Hub, member *corev1alpha1.FederatedCluster, ref resource.Ref) View {
	v := &viewer{hub: hub, member: member, cache: c}
	return v.configured(ref, v.view(ref))
}

// Forget frees what is kept for a unit.
func (c *Cache) Forget(unit resource.Ref) {
	for name := range c.results.Range {
		if name.(slotName).unit == unit {
			c.results.Delete(name)
		}
	}
}

func (v *viewer) slot(unit, ref resource.Ref, what string) slot {
	return slot{v.cache, slotName{unit, ref, v.member.Name, what}}
}

// remember returns what a slot holds if that was made from the same inputs, and otherwise fills it.
func remember[T any](s slot, inputs string, compute func() T) T {
	if last, found := s.cache.results.Load(s.name); found && last.(*result).inputs == inputs {
		return last.(*result).value.(T)
	}
	value := compute()
	s.cache.results.Store(s.name, &result{inputs, value})
	return value
}

// inputs identifies the specs of some objects, and the member's labels.
func (v *viewer) inputs(objects ...metav1.Object) string {
	var text strings.Builder
	text.WriteString(resource.Digest(v.member.Labels))
	for _, object := range objects {
		text.WriteString(" " + object.GetName() + " " + string(object.GetUID()) + " " + strconv.FormatInt(object.GetGeneration(), 10))
	}
	return text.String()
}
