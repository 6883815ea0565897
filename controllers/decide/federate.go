package decide

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/schedule"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// The reasons of the problems that this package finds. Scheduling has more.
const (
	ReasonPolicyNotFound         = "PolicyNotFound"
	ReasonOverridePolicyNotFound = "OverridePolicyNotFound"
	ReasonProfileNotFound        = "ProfileNotFound"
	ReasonSchedulingFailed       = "SchedulingFailed"
	ReasonNoPlacementTarget      = "NoPlacementTarget"
	ReasonOverrideFailed         = "OverrideFailed"
	ReasonOverrideUnmatched      = "OverrideMatchedNothing"
	ReasonInvalidAnnotation      = "InvalidAnnotation"
	ReasonUnsupported            = "Unsupported"
	ReasonUnknownMember          = "UnknownMember"
	ReasonMisnamedMember         = "MisnamedMember"
	ReasonPodTooLarge            = "PodTooLarge"
)

// KeepsLastPlacement reports whether a problem means that the object does not run as its spec says.
func KeepsLastPlacement(problem corev1alpha1.Problem) bool {
	switch problem.Reason {
	case ReasonPolicyNotFound, ReasonOverridePolicyNotFound, ReasonProfileNotFound, ReasonSchedulingFailed, ReasonMisnamedMember, schedule.ProblemNoMemberFits:
		return true
	}
	return false
}

// WaitsForRoom reports whether a change in the members' free capacity may end a problem.
func WaitsForRoom(problem corev1alpha1.Problem) bool {
	switch problem.Reason {
	case ReasonPodTooLarge, schedule.ProblemNoMemberFits, schedule.ProblemUnplacedReplicas, schedule.ProblemNowhereToFailOver:
		return true
	}
	return false
}

// Result is the outcome of one pass over a source.
type Result struct {
	// Object is the federated object as it should be stored, or nil if there should be none.
	Object corev1alpha1.GenericFederatedObject
	// Leaving says that Object remains only until its copies are withdrawn.
	Leaving bool
	// Deferred lists the changes that the policy does not let cause a new decision.
	Deferred []string
	// RecheckAt is when time alone may change the result; zero if never.
	RecheckAt time.Time
	// Retry is why scheduling failed. Object then keeps its members, and the pass should be repeated.
	Retry error
	// SkippedWebhook names the webhook that scheduling would have called, but for Settings.SkipWebhooks.
	// Object then keeps its members, and must not be stored.
	SkippedWebhook string
}

// federation is the working state of one pass.
type federation struct {
	world    World
	settings Settings
	ref      resource.Ref
	config   *corev1alpha1.FederatedTypeConfig
	source   *unstructured.Unstructured
	template *unstructured.Unstructured

	// stored is nil, and previous empty, on first sight.
	stored   corev1alpha1.GenericFederatedObject
	previous *corev1alpha1.GenericFederatedObjectSpec
	spec     *corev1alpha1.GenericFederatedObjectSpec
	// notes are the annotations that this pass puts on the federated object.
	notes map[string]string

	// leads: other objects follow this one. travels: it is part of a namespace that is placed as a whole.
	leads, travels bool
	// stalled: the members cannot be decided, so edits wait too.
	stalled bool
	// orphaned: a leader leaves its copies running, so they still need this object.
	orphaned bool
	result   Result
}

// Federate runs every built-in stage for one source, whose kind must have a type config.
func Federate(ctx context.Context, world World, settings Settings, ref resource.Ref) (Result, error) {
	f := &federation{
		world: world, settings: settings, ref: ref,
		config: world.Type(ref.GroupKind), source: world.Source(ref), stored: world.Federated(ref),
		previous: &corev1alpha1.GenericFederatedObjectSpec{}, spec: &corev1alpha1.GenericFederatedObjectSpec{}, notes: map[string]string{},
	}
	if f.stored != nil {
		f.previous = f.stored.GetSpec()
	}

	switch {
	case f.ending():
		f.retire()
	case f.source == nil || resource.KeptOnHub(f.source) || f.stored != nil && !resource.Generated(f.stored):
		f.keep()
	default:
		if err := f.decide(ctx); err != nil {
			return Result{}, err
		}
	}
	return f.result, nil
}

func (f *federation) decide(ctx context.Context) error {
	binding := Bind(f.world, f.source)
	f.travels = binding.Namespace != ""
	followed := f.findLeaders()
	if resource.IsAutoscaler(f.config) && binding.Via != corev1alpha1.BoundByLabel && len(followed) > 0 {
		// It belongs where its target runs, not everywhere that its namespace goes.
		binding.Via, binding.Policy = "", nil
	}
	claim := f.claim()
	wanted := binding.Via != "" || len(followed) > 0 || claim != nil || f.ref.GroupKind == resource.NamespaceKind
	if !wanted && f.stored == nil {
		return nil
	}

	f.template = Template(f.source)
	f.spec.Binding = &binding
	f.keepOthersEntries()
	switch {
	case Centralized(f.source, f.config):
		f.problem(ReasonUnsupported, CentralizedUnsupported)
	case resource.Finished(f.source) && wanted:
		f.spec.Placements, f.spec.Decision, f.spec.Follows = f.previous.Placements, f.previous.Decision, f.previous.Follows
	default:
		f.leads = len(followed) > 0 || claim != nil
		f.placeOwn(ctx, binding)
		f.follow(followed)
		f.placeClaim(claim)
		f.retainData()
	}
	policies, complete := f.overridePolicies(binding.OverridePolicies, wanted)
	if err := f.recordTemplate(); err != nil {
		return err
	}
	if complete {
		f.override(policies)
	}
	f.checkOrphan()
	f.checkRoom()
	f.leads = f.leads && !f.dryRun()
	f.recordNeeds()
	f.withdraw()

	f.result.Leaving = !wanted && len(f.spec.Placements) == 0
	if !f.result.Leaving || len(f.spec.Withdrawn) > 0 {
		f.result.Object = f.assemble()
	}
	return nil
}

func (f *federation) recordTemplate() (err error) {
	if f.stalled && len(f.previous.Placements) > 0 {
		return f.keepTemplate()
	}
	if f.spec.Template.Raw, err = json.Marshal(f.template.Object); err != nil {
		return fmt.Errorf("encode the template of %s: %w", f.ref, err)
	}
	return nil
}

func (f *federation) keepTemplate() error {
	f.spec.Template, f.template = f.previous.Template, &unstructured.Unstructured{}
	if err := f.template.UnmarshalJSON(f.previous.Template.Raw); err != nil {
		return fmt.Errorf("read the stored template of %s: %w", f.ref, err)
	}
	return nil
}

// ending reports whether the user has deleted the object. Deleting only the
// federated object of a living source is no order to remove anything.
func (f *federation) ending() bool {
	switch {
	case f.stored == nil:
		return f.source != nil && f.source.GetDeletionTimestamp() != nil
	case !resource.Generated(f.stored) || f.source == nil:
		return f.stored.GetDeletionTimestamp() != nil
	case f.source.GetDeletionTimestamp() != nil:
		return true
	case f.stored.GetDeletionTimestamp() == nil || f.ref.Namespace == "":
		return false
	}
	namespace := f.world.Namespace(f.ref.Namespace)
	return namespace != nil && namespace.DeletionTimestamp != nil
}

// keep changes nothing but the record of finished withdrawals.
func (f *federation) keep() {
	if f.stored == nil {
		return
	}
	f.result.Object = clone(f.stored)
	f.spec = f.result.Object.GetSpec()
	f.spec.Withdrawn = f.unfinishedWithdrawals()
}

func (f *federation) problem(reason, format string, args ...any) {
	f.spec.Problems = append(f.spec.Problems, corev1alpha1.Problem{Reason: reason, Message: fmt.Sprintf(format, args...)})
}

func (f *federation) recheckAt(when time.Time) {
	if !when.IsZero() && (f.result.RecheckAt.IsZero() || when.Before(f.result.RecheckAt)) {
		f.result.RecheckAt = when
	}
}

func (f *federation) now() metav1.Time {
	// Stored times have whole seconds.
	return metav1.NewTime(f.settings.Now).Rfc3339Copy()
}
