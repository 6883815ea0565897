package deliver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/decide/turn"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// dataKinds are never deleted to make way for a need. A run takes them as it finds them.
var dataKinds = []schema.GroupKind{resource.PVCKind, resource.PVKind, resource.CRDKind, resource.NamespaceKind}

// supplied is the outcome of sending one version of a need.
type supplied struct {
	hash   string
	result Result
}

// need is an object that a Job requires in order to start now.
type need struct {
	// kept is the task that sends it, or nil if ordinary delivery of the hub's present version serves.
	kept *task
}

// allNeeds names a Job's namespace, and then what the OwedJob keeps for it.
func (d debt) allNeeds() []resource.Ref {
	refs := resource.OwedRefs(d.OwedJob)
	return append([]resource.Ref{{GroupKind: resource.NamespaceKind, Name: d.Namespace}}, refs[:len(refs)-1]...)
}

func (d debt) needs(ref resource.Ref) bool { return slices.Contains(d.allNeeds(), ref) }

// kept returns what the OwedJob keeps of a need, or nil if it has no content of that.
func (d debt) kept(ref resource.Ref) *fleetv1alpha1.KeptObject {
	if i := slices.IndexFunc(d.Spec.Needs, func(kept fleetv1alpha1.KeptObject) bool { return resource.KeptRef(kept) == ref }); i >= 0 && d.Spec.Needs[i].Spec != nil {
		return &d.Spec.Needs[i]
	}
	return nil
}

// neededBy returns nil unless a Job whose turn it is needs an object in order to start.
func (s *session) neededBy(ref resource.Ref) *need {
	if ref.GroupKind != resource.NamespaceKind && len(s.Catalog.OwedWith(ref)) == 0 {
		return nil
	}
	for _, namespace := range s.namespacesUsing(ref) {
		owing := s.owing(namespace)
		next := owing.Next()
		if next == nil || !owing.known {
			continue
		}
		d := owing.debts[slices.IndexFunc(owing.debts, func(d debt) bool { return d.uid() == next.UID })]
		// The member's revision may have another version of a hook's own object, which must not return while the pods start.
		if next.State == turn.NotStarted && d.needs(ref) || next.State == turn.Running && d.aloneNeeds(ref) {
			// A retry runs with what the user has put right since, and an object outside the namespace serves others too.
			return &need{kept: s.keptNeed(d, ref, owing.Early(next.UID) && d.Retries == 0 && ref.Namespace == namespace)}
		}
	}
	return nil
}

// keptNeed returns the task that sends a need as the OwedJob keeps it, or nil if that is not called for. Unless
// asItWas is set, that is only for a need which the member does not get otherwise. A copy is never rolled back.
func (s *session) keptNeed(d debt, ref resource.Ref, asItWas bool) *task {
	config, present := s.Catalog.Type(ref.GroupKind), s.hub.Federated(ref)
	if config == nil {
		return nil
	}
	version := present
	if kept := d.kept(ref); kept != nil {
		version = keptVersion(*kept, config)
		asItWas = asItWas && (!resource.SharedWithUnit(*kept) || s.trustsKept(d))
	}
	// What only Jobs use starts no revision, so the member's revision need not have the version that this Job is for.
	own := d.aloneNeeds(ref) && ref.Namespace == d.Namespace
	if latest := s.Catalog.Federated(ref); own && d.Retries > 0 && s.delivers(latest) {
		version = latest
	}
	if version == nil {
		return nil
	}
	kept := s.owedTask(ref, version, config, queue.Normal)
	if s.delivers(present) && !resource.PlacedBy(present.GetSpec(), resource.RetainController).Has(s.member.Name) {
		ordinary := s.owedTask(ref, present, config, queue.Normal)
		if hash := ordinary.Hash(); hash == kept.Hash() || !own && (!asItWas || s.wasLastSent(ordinary, hash)) {
			return nil
		}
	}
	return &kept
}

// keptVersion makes a federated object of what an OwedJob keeps.
func keptVersion(kept fleetv1alpha1.KeptObject, config *corev1alpha1.FederatedTypeConfig) corev1alpha1.GenericFederatedObject {
	federated := resource.NewFederated(kept.Namespace, resource.ObjectName(kept.Name, config.Name))
	federated.SetAnnotations(labels.Merge(kept.Annotations, labels.Set{corev1alpha1.SourceUIDAnnotation: string(kept.UID)}))
	if kept.Spec != nil {
		*federated.GetSpec() = *kept.Spec
	}
	return federated
}

func (s *session) owedTask(ref resource.Ref, version corev1alpha1.GenericFederatedObject, config *corev1alpha1.FederatedTypeConfig, priority queue.Priority) task {
	return s.inOwnVersion(task{Delivery: decide.Delivery{Federated: version, Type: config, Member: s.member.Name, HubID: s.HubID}, ref: ref, priority: priority, owed: true})
}

// supply sends the kept version of a need, if a Job that is about to start calls for that. Ordinary delivery tidies up after the run.
func (s *session) supply(ctx context.Context, ref resource.Ref, priority queue.Priority) (after time.Duration, served bool, err error) {
	need := s.neededBy(ref)
	if need == nil || need.kept == nil {
		s.catchUp.supplied.Delete(ref)
		return 0, false, nil
	}
	t := *need.kept
	t.priority = priority
	s.watch(ctx, t.Type)
	operation, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()

	o, ready := outcome{}, true
	if ref.Namespace != "" {
		o, ready = s.awaitNeed(resource.Ref{GroupKind: resource.NamespaceKind, Name: ref.Namespace})
	}
	if ready {
		o = s.sendKept(operation, t)
	}
	if ready && o.conclusive(ctx) && !errors.Is(o.err, member.ErrPaused) {
		s.catchUp.supplied.Store(ref, supplied{t.Hash(), o.Result})
	}
	// The hub's present object waits even if it is what was sent, since the member is not to keep that.
	t.Federated = resource.NewFederated(ref.Namespace, ref.Name)
	after, err = s.concludeOwed(ctx, t, o)
	return after, true, err
}

// sendKept writes a need over whatever copy has its name, and replaces that of another source if the member refuses.
func (s *session) sendKept(ctx context.Context, t task) outcome {
	o := s.applyUncached(ctx, t, t.Hash())
	if o.Status != corev1alpha1.UpdateFailed || !apierrors.IsInvalid(o.err) {
		return o
	}
	live, err := t.client.Get(ctx, t.ref.Name, metav1.GetOptions{})
	switch {
	case err != nil || !t.Owns(live):
		return o
	case slices.Contains(dataKinds, t.ref.GroupKind):
		return resultOf(corev1alpha1.ClusterPropagationOK, "")
	case isCopyOf(live, t.Federated):
		return o
	}
	// A version that the member would not create either must not cost it the copy that it has.
	if fresh, err := t.Copy(nil); err != nil {
		return o
	} else if _, err := t.client.Create(ctx, fresh, metav1.CreateOptions{FieldManager: resource.FieldManager, DryRun: dryRun}); isRefusal(err) {
		return o
	}
	return s.clearName(ctx, t, live)
}

// awaitNeed says what is to be waited for, unless a need is in the member. An object of the member's own will do.
func (s *session) awaitNeed(ref resource.Ref) (_ outcome, ready bool) {
	var result Result
	if need := s.neededBy(ref); need != nil && need.kept != nil {
		if last, sent := s.catchUp.supplied.Load(ref); sent && last.(supplied).hash == need.kept.Hash() {
			result = last.(supplied).result
		}
	} else if present := s.hub.Federated(ref); s.delivers(present) {
		result = s.State(s.member.Name, ref, present).Result
	} else {
		return outcome{}, true
	}

	name := ref.KindName()
	switch status := result.Status; {
	case status == "" || isHeld(status):
		s.queue.AddAfter(listingPoll, queue.Normal, ref)
		return outcome{after: turnPoll / 2}, false
	case status == corev1alpha1.ClusterPropagationOK, status == corev1alpha1.Contested, status == corev1alpha1.CachedRetrievalFailed, status.Occupied():
		return outcome{}, true
	case status == corev1alpha1.UpdateFailed && slices.Contains(dataKinds, ref.GroupKind):
		return outcome{}, true
	case health.DeliveryFailed(corev1alpha1.PropagationStatus{Status: status}):
		return waiting(corev1alpha1.CreationFailed, fmt.Sprintf("it needs %s, which cannot be written: %s", name, result.Message), time.Second), false
	}
	return waiting(corev1alpha1.WaitingForTurn, fmt.Sprintf("It waits for %s, which it needs. %s", name, result.Message), time.Second), false
}
