package owed

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/override"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/redact"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// store carries out one change. Every write names the version that was read, so none undoes a user's retry or skip.
func (c *Controller) store(ctx context.Context, ref resource.Ref, change change) error {
	stored, next := change.stored, change.next
	if next == nil {
		return client.IgnoreNotFound(c.hub.Delete(ctx, stored, client.Preconditions{UID: &stored.UID, ResourceVersion: &stored.ResourceVersion}))
	}
	written := func(reply *fleetv1alpha1.OwedJob, err error) error {
		switch {
		case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
			return nil // The Job goes with its namespace.
		case apierrors.IsNotFound(err) && stored != nil:
			return apierrors.NewConflict(fleetv1alpha1.Resource("owedjobs"), stored.Name, err)
		case err != nil:
			return redact.Error(err, keptSecrets(next)...)
		}
		return c.catalog.AfterWrite(ctx, reply, nil, func() { c.queue.Add(queue.Normal, ref) })
	}
	reply := next.DeepCopy()
	if stored == nil {
		return written(reply, c.hub.Create(ctx, reply))
	}
	if !equality.Semantic.DeepEqual(stored.Spec, next.Spec) {
		if err := written(reply, c.hub.Update(ctx, reply)); err != nil {
			return err
		}
	}
	if equality.Semantic.DeepEqual(stored.Status, next.Status) {
		return nil
	}
	reply.Status.Members = slices.Clone(next.Status.Members)
	return written(reply, c.hub.Status().Update(ctx, reply))
}

// keptSecrets returns each member's version of the Secrets that an OwedJob keeps.
func keptSecrets(owed *fleetv1alpha1.OwedJob) (secrets []*unstructured.Unstructured) {
	for _, need := range owed.Spec.Needs {
		if need.Spec == nil || resource.KeptRef(need).GroupKind != resource.SecretKind {
			continue
		}
		template, err := need.Spec.TemplateObject()
		if err != nil {
			continue
		}
		secrets = append(secrets, template)
		for _, group := range need.Spec.Overrides {
			for _, member := range group.Override {
				if patched := template.DeepCopy(); override.Apply(patched, member.Patches) == nil {
					secrets = append(secrets, patched)
				}
			}
		}
	}
	return secrets
}
