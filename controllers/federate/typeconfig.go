package federate

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/queue"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

const (
	disownPoll = 250 * time.Millisecond
	// crdPoll serves a hub whose catalog has no CRDs, because their type config was deleted.
	crdPoll = 15 * time.Second

	mostMistakesNamed = 3
)

// reconcileTypeConfig keeps a type config usable or says why it is not, and lets it go if it was deleted.
func (c *Controller) reconcileTypeConfig(ctx context.Context, name string, _ queue.Priority) (time.Duration, error) {
	ref, config := resource.Ref{GroupKind: catalog.TypeConfigKind, Name: name}, c.Catalog.TypeConfig(name)
	if config == nil {
		c.Problems.Clear(ref, Reporter)
		return 0, nil
	}
	kind := config.GVK().GroupKind()
	current := c.Catalog.Type(kind)
	inForce := current != nil && current.UID == config.UID
	if config.DeletionTimestamp != nil {
		return c.finalizeTypeConfig(ctx, config, inForce)
	}

	// The CRD stays empty for a kind that has none, and then says nothing of the type config.
	crd, poll := &apiextensionsv1.CustomResourceDefinition{}, time.Duration(0)
	if inForce && resource.MayHaveCRD(kind) && c.Catalog.Type(resource.CRDKind) == nil {
		poll = crdPoll
	}
	if poll > 0 || c.Catalog.HasSource(resource.CRDRef(config)) {
		if err := c.Hub.Get(ctx, client.ObjectKey{Name: resource.CRDRef(config).Name}, crd); client.IgnoreNotFound(err) != nil {
			return 0, err
		}
	}
	about := problem.About(corev1alpha1.GroupVersion.WithKind(ref.Kind), config)
	switch mistakes := kinds.PodTemplateMistakes(config, crd); {
	case inForce && apierrors.IsNotFound(c.Catalog.SourceState(kind).Err):
		c.Problems.Set(about, Reporter, "KindNotServed", fmt.Sprintf(
			"The hub does not serve %s in %s. Install its CRD, correct spec.sourceType, or delete this type config.", config.GVR().Resource, config.GVR().GroupVersion()))
	case inForce && len(mistakes) > 0:
		c.Problems.Set(about, Reporter, "PodTemplateNotFound", message.Sentences(mistakes, mostMistakesNamed))
	default:
		c.Problems.Clear(ref, Reporter)
	}
	return poll, c.followCRD(ctx, config, crd)
}

// awaitsMove reports whether a type config has yet to follow its CRD to the only version that the hub can write.
// In its present version, the sources read as something that nobody wrote.
func (c *Controller) awaitsMove(config *corev1alpha1.FederatedTypeConfig) bool {
	crd := c.Catalog.Stored(resource.CRDRef(config))
	return crd != nil && crd.OnlyVersion != "" && crd.OnlyVersion != config.Spec.SourceType.Version
}

// followCRD moves a type config off a version that its CRD no longer serves, or that the hub cannot write.
func (c *Controller) followCRD(ctx context.Context, config *corev1alpha1.FederatedTypeConfig, crd *apiextensionsv1.CustomResourceDefinition) error {
	moved := kinds.FollowCRD(config, crd)
	if moved == nil {
		return nil
	}
	if err := c.Hub.Update(ctx, moved); err != nil {
		return fmt.Errorf("move type config %s to version %s: %w", config.Name, moved.Spec.SourceType.Version, err)
	}
	why := "Its CRD no longer serves"
	if apihelpers.HasServedCRDVersion(crd, config.Spec.SourceType.Version) {
		why = "The hub cannot call the conversion webhook for"
	}
	c.Events.Eventf(moved, nil, corev1.EventTypeNormal, "VersionChanged", "FollowCRD", "%s %s, so it now uses %s.",
		why, config.Spec.SourceType.Version, moved.Spec.SourceType.Version)
	return nil
}

// finalizeTypeConfig lets a deleted type config go once no source of its kind has an earlier release's finalizer or a federated object,
// or at once if another type config is in force.
func (c *Controller) finalizeTypeConfig(ctx context.Context, config *corev1alpha1.FederatedTypeConfig, inForce bool) (time.Duration, error) {
	if !controllerutil.ContainsFinalizer(config, kinds.Finalizer) {
		return 0, nil
	}
	kind := config.GVK().GroupKind()
	state := c.Catalog.SourceState(kind)
	held := state.Err == nil && slices.ContainsFunc(c.Catalog.AllStored(kind), func(source *catalog.Object) bool {
		return slices.Contains(source.Finalizers, corev1alpha1.FederateFinalizer)
	})
	generated := func(federated corev1alpha1.GenericFederatedObject) bool { return resource.Generated(federated) }
	if inForce && (state.Listing() || held || slices.ContainsFunc(c.Catalog.FederatedOfKind(kind), generated)) {
		return disownPoll, nil
	}
	config = config.DeepCopy()
	controllerutil.RemoveFinalizer(config, kinds.Finalizer)
	return 0, client.IgnoreNotFound(c.Hub.Update(ctx, config))
}

// disown forgets an object whose type config is going. That is no order to
// remove its copies: they keep running, and are taken up again if the type returns.
func (c *Controller) disown(ctx context.Context, w *world) error {
	c.dropTombstone(w)
	if w.stored == nil {
		return c.removeOldFinalizer(ctx, w)
	}
	if w.stored.GetDeletionTimestamp() != nil || w.config != nil && resource.Generated(w.stored) {
		return c.drop(ctx, w.stored)
	}
	return nil
}
