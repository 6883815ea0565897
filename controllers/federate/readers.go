package federate

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// What members report has topics of its own, beside the catalog's.
const (
	topicCopies catalog.Topic = -1 - iota
	topicPods
)

// fact is one thing that a decision can look at.
type fact struct {
	topic catalog.Topic
	ref   resource.Ref
}

// readers remembers what each source's last decision looked at, so that no
// rule needs a matching watch written by hand.
type readers struct {
	mu     sync.Mutex
	byFact map[fact]sets.Set[resource.Ref]
	facts  map[resource.Ref][]fact
}

// add must come before the read, or a change in between would be missed.
func (r *readers) add(reader resource.Ref, read fact) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byFact == nil {
		r.byFact, r.facts = map[fact]sets.Set[resource.Ref]{}, map[resource.Ref][]fact{}
	}
	if r.byFact[read] == nil {
		r.byFact[read] = sets.New[resource.Ref]()
	}
	if !r.byFact[read].Has(reader) {
		r.byFact[read].Insert(reader)
		r.facts[reader] = append(r.facts[reader], read)
	}
}

func (r *readers) forget(reader resource.Ref) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, read := range r.facts[reader] {
		if r.byFact[read].Delete(reader).Len() == 0 {
			delete(r.byFact, read)
		}
	}
	delete(r.facts, reader)
}

func (r *readers) of(read fact) []resource.Ref {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byFact[read].UnsortedList()
}
