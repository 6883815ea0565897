package catalog

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// answer is one thing that can be read, named as a Change names it.
type answer struct {
	topic Topic
	ref   resource.Ref
}

// Readers remembers what each key's last pass read, so that it can be queued again when any of that
// changes, and no rule needs a watch written by hand. The zero value has no readers.
type Readers[K comparable] struct {
	mu       sync.Mutex
	byAnswer map[answer]sets.Set[K]
	answers  map[K][]answer
}

// Add notes a read. It must come before the read, or a change in between would be missed.
func (r *Readers[K]) Add(reader K, topic Topic, ref resource.Ref) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byAnswer == nil {
		r.byAnswer, r.answers = map[answer]sets.Set[K]{}, map[K][]answer{}
	}
	read := answer{topic, ref}
	if r.byAnswer[read] == nil {
		r.byAnswer[read] = sets.New[K]()
	}
	if !r.byAnswer[read].Has(reader) {
		r.byAnswer[read].Insert(reader)
		r.answers[reader] = append(r.answers[reader], read)
	}
}

// Forget drops what a key has read, as at the start of a new pass.
func (r *Readers[K]) Forget(reader K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, read := range r.answers[reader] {
		if r.byAnswer[read].Delete(reader).Len() == 0 {
			delete(r.byAnswer, read)
		}
	}
	delete(r.answers, reader)
}

// Of returns the keys that read what a Change with this topic and Ref is about.
func (r *Readers[K]) Of(topic Topic, ref resource.Ref) []K {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byAnswer[answer{topic, ref}].UnsortedList()
}
