package deliver

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// acceptance is a copy as it was when it was last known to be in order. It outlasts a failed attempt, which a Result does not.
type acceptance struct {
	Written
	// copy is nil if only the PropagatedVersion tells of it. Otherwise it is mostly the cache's own object, and takes no room.
	copy *catalog.Object
	// record is set only for a copy that has no record of what was sent.
	record string
}

// accept notes that a copy is in order, and returns the outcome that says so.
func (s *session) accept(t task, hash string, live *unstructured.Unstructured) outcome {
	o := delivered(t, hash, live)
	object := s.cached(t.ref)
	if object == nil || object.ResourceVersion != live.GetResourceVersion() || t.Version() != t.Type.Spec.SourceType.Version {
		object = catalog.Encode(live.DeepCopy(), t.Type)
	}
	s.noteAccepted(t, acceptance{Written: o.Written, copy: object})
	return withAdditions(o, t, live).withNotice(health.ReasonClaimNotShrunk, t.SizeKept(live)).withNotice(health.ReasonDataKept, keptDataNotice(live))
}

// acceptUnwritten is accept for a copy that needs no write. One that has no record of what was sent is not written to
// just for that, so the record is remembered until the next edit needs it.
func (s *session) acceptUnwritten(t task, hash string, live, wanted *unstructured.Unstructured) outcome {
	o := s.accept(t, hash, live)
	if live.GetAnnotations()[corev1alpha1.SentFieldsAnnotation] == "" {
		accepted := s.lastAccepted(t, live)
		accepted.record = wanted.GetAnnotations()[corev1alpha1.SentFieldsAnnotation]
		s.noteAccepted(t, accepted)
	}
	return o
}

func (s *session) noteAccepted(t task, accepted acceptance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.accepted[t.ref] = accepted
}

// lastAccepted falls back on the PropagatedVersion, which is what spares the copies a write after a restart.
func (s *session) lastAccepted(t task, live metav1.Object) acceptance {
	s.mu.RLock()
	accepted, found := s.accepted[t.ref]
	s.mu.RUnlock()
	switch {
	case found && accepted.copy.UID == live.GetUID():
		return accepted
	case found:
		// Someone has replaced the copy, and generations start anew.
		return acceptance{}
	}
	if record := s.Catalog.Version(t.Federated); record != nil && !health.JustReplaced(s.Catalog.Member(t.Member)) {
		for _, v := range record.GetStatus().ClusterVersions {
			if v.ClusterName == t.Member {
				return acceptance{Written: Written{Hash: v.Hash, Version: v.Version}}
			}
		}
	}
	return acceptance{}
}

// recall returns how the hub last left a copy, and what a merge may take from that.
// A change of its status alone, which moves the version of some kinds, leaves a copy as it was.
// A claim is the exception, since its status decides whether it can take an expansion.
func (s *session) recall(t task, hash string, live *unstructured.Unstructured) (Written, decide.Past) {
	last := s.lastAccepted(t, live)
	past := last.Past(hash, live)
	past.Record = last.record
	if past.Accepted == nil && last.copy != nil {
		if past.Accepted = last.copy.Decode(); t.ref.GroupKind != resource.PVCKind && decide.SameContent(past.Accepted, live) {
			last.Version = version(t.ref.GroupKind, live)
		}
	}
	return last.Written, past
}
