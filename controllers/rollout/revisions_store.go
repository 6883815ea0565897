package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/revision"
	"github.com/flotilla-sh/flotilla/controllers/redact"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// errUnseen stops a write that depends on one which the catalog has yet to show.
var errUnseen = errors.New("the catalog has yet to see a write")

// isLag reports whether a write failed only because the catalog is behind.
func isLag(err error) bool {
	deleted := err != nil && resource.IgnoreDeleted(err) == nil
	return deleted || errors.Is(err, errUnseen) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
}

// seen passes on the outcome of a write, once the catalog shows it or has taken too long. The write's own event queues the unit again.
func (r *reviser) seen(ctx context.Context, reply client.Object, err error) error {
	return r.catalog.AfterWrite(ctx, reply, err, func() {})
}

// createRollout returns nil while the catalog has yet to show the rollout.
func (r *reviser) createRollout(ctx context.Context, ref resource.Ref, policy corev1alpha1.PolicyReference) (*fleetv1alpha1.FleetRollout, error) {
	rollout := &fleetv1alpha1.FleetRollout{
		ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name},
		Spec:       fleetv1alpha1.FleetRolloutSpec{Policy: policy},
	}
	if err := r.seen(ctx, rollout, r.hub.Create(ctx, rollout)); err != nil && !isLag(err) {
		return nil, fmt.Errorf("create its FleetRollout: %w", err)
	}
	return r.catalog.Rollout(ref), nil
}

// createTemplates returns nil once the catalog has them all.
func (r *reviser) createTemplates(ctx context.Context, templates []*fleetv1alpha1.RevisionTemplate) error {
	var last *fleetv1alpha1.RevisionTemplate
	for _, template := range templates {
		stored := template.Spec.Template
		if err := r.hub.Create(ctx, template); err == nil {
			last = template
		} else if !apierrors.IsAlreadyExists(err) {
			object, unreadable := corev1alpha1.DecodeTemplate(stored)
			if unreadable != nil {
				return fmt.Errorf("read a template: %w", unreadable)
			}
			return fmt.Errorf("%s cannot be stored: %w", resource.RefOf(object).KindName(), redact.Error(err, object))
		}
	}
	if last != nil {
		_ = r.seen(ctx, last, nil) // It fails only with the error that it is given.
	}
	if slices.ContainsFunc(templates, func(t *fleetv1alpha1.RevisionTemplate) bool {
		return r.catalog.RevisionTemplate(t.Namespace, t.Name) == nil
	}) {
		return errUnseen
	}
	return nil
}

// storeRevisions creates or updates revisions in order, each after its templates.
func (r *reviser) storeRevisions(ctx context.Context, unit *revision.Unit, revisions ...*fleetv1alpha1.FleetRevision) error {
	for _, next := range revisions {
		if err := revision.CheckSize(next); err != nil {
			return err
		}
		err := r.createTemplates(ctx, unit.MissingTemplates(next))
		if err != nil {
			return err
		}
		if next.ResourceVersion == "" {
			err = r.hub.Create(ctx, next)
		} else {
			err = r.hub.Update(ctx, next)
		}
		if err := r.seen(ctx, next, err); err != nil {
			return fmt.Errorf("revision %d cannot be stored: %w", next.Spec.Revision, err)
		}
	}
	return nil
}

// annotate sets or removes one of a revision's annotations.
func (r *reviser) annotate(ctx context.Context, stored *fleetv1alpha1.FleetRevision, key string, set bool) error {
	if set == (stored.Annotations[key] != "") {
		return nil
	}
	next := stored.DeepCopy()
	if delete(next.Annotations, key); set {
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, key, "true")
	}
	return r.seen(ctx, next, r.hub.Update(ctx, next))
}

// tidy deletes what the stored status no longer needs, and all of a unit that has ended once its members are cleaned up.
func (r *reviser) tidy(ctx context.Context, ref resource.Ref, got revised) error {
	rollout := r.catalog.Rollout(ref)
	if rollout == nil || got.Rollout == nil {
		return nil
	}
	status := &rollout.Status
	// A Job's entry stays until the Job is no longer owed, and is all that says so.
	holdsSome := func(m fleetv1alpha1.RolloutMember) bool { return m.Revision != 0 || len(m.Leaving) > 0 }
	if got.empty && len(status.Jobs) == 0 && !slices.ContainsFunc(status.Members, holdsSome) {
		return r.remove(ctx, ref, rollout)
	}
	stored, templates, memory := r.catalog.Revisions(ref), r.catalog.RevisionTemplates(ref), r.memoryOf(ref)
	state := fmt.Sprint(rollout.ResourceVersion, len(templates))
	for _, each := range stored {
		state += " " + each.ResourceVersion
	}
	if status.Revision == 0 || state == memory.tidied {
		return nil
	}

	kept, used := revision.Kept(stored, status), sets.New[string]()
	for _, each := range stored {
		if !kept.Has(each.Spec.Revision) {
			if err := r.delete(ctx, each); err != nil {
				return err
			}
			continue
		}
		if err := r.annotate(ctx, each, revision.CommonAnnotation, each.Spec.Revision == revision.Common(status)); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("annotate revision %d: %w", each.Spec.Revision, err)
		}
		for _, entry := range each.Spec.Objects {
			used.Insert(entry.Template)
		}
	}
	// While a step is pending, a template may be that of a revision which the catalog has yet to show.
	if !memory.burst.first.IsZero() || got.Status.Collecting {
		return nil
	}
	for _, template := range templates {
		if !used.Has(template.Name) {
			if err := r.delete(ctx, template); err != nil {
				return err
			}
		}
	}
	memory.tidied = state
	return nil
}

// remove deletes a unit's revisions and templates, and then its rollout, which may be nil.
func (r *reviser) remove(ctx context.Context, ref resource.Ref, rollout *fleetv1alpha1.FleetRollout) error {
	var objects []client.Object
	for _, stored := range r.catalog.Revisions(ref) {
		objects = append(objects, stored)
	}
	for _, template := range r.catalog.RevisionTemplates(ref) {
		objects = append(objects, template)
	}
	if rollout != nil {
		objects = append(objects, rollout)
	}
	for _, object := range objects {
		if err := r.delete(ctx, object); err != nil {
			return err
		}
	}
	r.units.Delete(ref)
	return nil
}

// delete returns once the catalog shows the deletion, so that the next pass does not count on the object.
func (r *reviser) delete(ctx context.Context, stored client.Object) error {
	object := stored.DeepCopyObject().(client.Object)
	if err := r.hub.Delete(ctx, object, client.Preconditions{UID: new(stored.GetUID())}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete %s: %w", stored.GetName(), err)
	}
	r.catalog.AfterDelete(ctx, stored)
	return nil
}
