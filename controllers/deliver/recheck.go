package deliver

import (
	"cmp"
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/deliver/dropped"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/member"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// A member tells what it drops and what it warns of only when a copy is written. For as long as
// either stands, dry runs ask it again: when something there has changed, and at long intervals.
const (
	recheckInterval = 10 * time.Minute
	// admissionLag is how long a member's API server may take to act on a changed CRD or namespace.
	admissionLag = time.Second
)

var dryRun = []string{metav1.DryRunAll}

// recheck is when a member is next asked about one copy.
type recheck struct {
	due time.Time
	// surroundings is from the function of that name.
	surroundings string
}

// withRecheck follows an attempt. It asks the member again if that is due, and brings the copy back when it next is.
func (s *session) withRecheck(ctx context.Context, t task, o outcome) outcome {
	if o.Status != corev1alpha1.ClusterPropagationOK || o.Hash == "" {
		return o
	}
	last := s.lastNotices(t)
	before, after := fromReplies(last), fromReplies(noticesAfter(last, o))
	if len(before)+len(after) == 0 {
		s.rechecks.Delete(t.ref)
		return o
	}

	drops := hasNotice(after, health.ReasonFieldDropped)
	next := s.nextRecheck(t, drops, len(before) == 0)
	// An update does not repeat every warning, so that one has gone from its reply proves nothing.
	inDoubt := len(before) > 0 && !slices.Equal(before, after)
	if cluster := s.Catalog.Member(t.Member); cluster == nil || cluster.IsPaused() {
		o.after = unwatchedPoll
		s.rechecks.Store(t.ref, next)
		return o
	}
	if inDoubt || !time.Now().Before(next.due) {
		var err error
		next.due = time.Now().Add(wait.Jitter(recheckInterval, 0.1))
		// A copy that its member refuses to change keeps its notices.
		if o, err = s.askAgain(ctx, t, o, hasNotice(before, health.ReasonMemberWarning)); err != nil && !isRefusal(err) {
			next.due = time.Now().Add(unwatchedPoll)
		}
	}
	s.rechecks.Store(t.ref, next)

	delay := max(time.Until(next.due), admissionLag)
	// No watch of this session reports a change of the member's API.
	if drops || next.surroundings == "" {
		delay = min(delay, unwatchedPoll)
	}
	o.after = min(cmp.Or(o.after, delay), delay)
	return o
}

func isRefusal(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err)
}

// fromReplies returns the notices that only a write brings.
func fromReplies(notices []corev1alpha1.CopyProblem) []corev1alpha1.CopyProblem {
	return slices.DeleteFunc(slices.Clone(notices), func(p corev1alpha1.CopyProblem) bool {
		return p.Reason != health.ReasonFieldDropped && p.Reason != health.ReasonMemberWarning
	})
}

func hasNotice(notices []corev1alpha1.CopyProblem, reason string) bool {
	return slices.ContainsFunc(notices, func(p corev1alpha1.CopyProblem) bool { return p.Reason == reason })
}

// nextRecheck brings a recheck forward if the member may have changed. fresh says that this attempt has found the copy's first notice.
func (s *session) nextRecheck(t task, drops, fresh bool) recheck {
	next, soon := recheck{due: time.Now().Add(wait.Jitter(recheckInterval, 0.1))}, false
	if stored, found := s.rechecks.Load(t.ref); found {
		next = stored.(recheck)
	} else if fresh {
		// A custom resource that is applied together with its new CRD may get there first.
		soon = drops && resource.MayHaveCRD(t.ref.GroupKind)
	} else {
		// An API server that has been away may have been upgraded.
		soon = drops && s.returned
	}
	if now := s.surroundings(t); now != "" {
		soon = soon || (next.surroundings != "" && next.surroundings != now)
		next.surroundings = now
	}
	if soon {
		next.due = time.Now().Add(admissionLag)
	}
	return next
}

// surroundings changes with the member's version, its CRD for a copy's kind, and the labels of the copy's namespace. It is empty while those are not known.
func (s *session) surroundings(t task) string {
	api := s.member.APIRevision(t.Type.GVR().GroupResource().String())
	if api == "" || t.ref.Namespace == "" {
		return api
	}
	if namespace := s.cached(resource.Ref{GroupKind: resource.NamespaceKind, Name: t.ref.Namespace}); namespace != nil {
		return api + "/" + namespace.MetadataDigest
	}
	return ""
}

// askAgain finds with dry runs what a member now makes of a copy, and writes the fields that it no longer drops. On an error it returns o.
func (s *session) askAgain(ctx context.Context, t task, o outcome, warned bool) (outcome, error) {
	t = s.inOwnVersion(t)
	live, err := t.client.Get(ctx, t.ref.Name, metav1.GetOptions{})
	if err != nil || !t.Owns(live) || live.GetDeletionTimestamp() != nil || resource.Finished(live) {
		return o, err
	}
	// With no accepted copy to go by, the merge puts in what the member has dropped.
	t.past = decide.Past{Unchanged: true}
	wanted, _, err := s.merge(t, live)
	if err != nil {
		return o, err
	}
	asking, warnings := member.WithWarnings(ctx)
	trial, err := t.client.Update(asking, wanted, metav1.UpdateOptions{FieldManager: resource.FieldManager, DryRun: dryRun})
	if err != nil {
		return o, err
	}
	if warned {
		if err := askAsNew(asking, t); err != nil {
			return o, err
		}
	}

	answer := reply{wanted, trial, *warnings}
	if hasNotice(s.lastNotices(t), health.ReasonFieldDropped) && dropped.Regained(wanted, live, trial) {
		if answer.stored, err = s.write(ctx, t, live, wanted); err != nil {
			return o, err
		}
		o.Written = s.accept(t, o.Hash, answer.stored).Written
	}
	return s.afterUpdate(t, o, answer), nil
}

// askAsNew brings the warnings that only a create gets. A member gives them before it notices that the name is taken.
func askAsNew(ctx context.Context, t task) error {
	fresh, err := t.Copy(nil)
	if err == nil {
		_, err = t.client.Create(ctx, fresh, metav1.CreateOptions{FieldManager: resource.FieldManager, DryRun: dryRun})
	}
	if apierrors.IsAlreadyExists(err) || isRefusal(err) {
		return nil
	}
	return err
}
