// Package admission answers "kubectl apply" for the hub's core kinds and for sources.
// It refuses what can never work, warns of what may not work yet and of the copies and data
// that a request takes, and lets no deletion overtake the orphan policy that it is meant to have.
package admission

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	fleetv1alpha1 "github.com/flotilla-sh/flotilla/api/fleet/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/admission/typed"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/deliver"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Plugin is an admission plugin for the hub. Until Connect is called it skips the checks that need the hub's state.
type Plugin struct {
	state atomic.Pointer[hubState]
}

// Cache is the hub's state in memory, with the lists that tell which objects a request affects.
type Cache interface {
	decide.HubState
	Types() []*corev1alpha1.FederatedTypeConfig
	Namespaces() []*corev1.Namespace
	Placements() []*schedulingv1alpha1.Placement
	BoundTo(policy resource.Ref) []corev1alpha1.GenericFederatedObject
	SourcesIn(namespace string) []*unstructured.Unstructured
	FederatedIn(namespace string) []corev1alpha1.GenericFederatedObject
	Rollout(unit resource.Ref) *fleetv1alpha1.FleetRollout
}

// Copies is the part of a deliver.Deliverer that tells what the members hold.
type Copies interface {
	State(member string, ref resource.Ref, federated corev1alpha1.GenericFederatedObject) deliver.CopyState
	HasLeftClaims(member, namespace string) bool
}

type hubState struct {
	Cache
	copies   Copies
	live     Live
	settings decide.Settings
}

// Connect gives the plugin the hub's state, whose caches must have synced.
func (p *Plugin) Connect(cached Cache, copies Copies, live Live, settings decide.Settings) {
	// A request must not wait for a scheduler webhook.
	settings.SkipWebhooks = true
	p.state.Store(&hubState{cached, copies, live, settings})
}

// currentSettings are those of a decision that is made now.
func (h *hubState) currentSettings() decide.Settings {
	settings := h.settings
	settings.Now = time.Now()
	return settings
}

// Handles implements admission.Interface.
func (*Plugin) Handles(operation admission.Operation) bool { return operation != admission.Connect }

// Admit implements admission.MutationInterface.
func (p *Plugin) Admit(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	object, ok := a.GetObject().(client.Object)
	switch {
	case !ok || a.GetSubresource() != "":
		return nil
	case a.GetKind().Group == corev1alpha1.GroupName:
		return mutateCoreKind(a, object.(*unstructured.Unstructured))
	}
	maintainAnnotations(a, object)
	return nil
}

// Validate implements admission.ValidationInterface.
func (p *Plugin) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	state := p.state.Load()
	if a.GetOperation() == admission.Delete {
		if isTerminating(a) {
			return nil
		}
		if state != nil {
			warn(ctx, state.deletionWarnings(ctx, a))
		}
		return p.awaitOrphanPolicy(ctx, a)
	}
	if err := guardRollouts(a); err != nil {
		return err
	}
	if state != nil && a.GetSubresource() == "scale" {
		warn(ctx, state.scaleSubresourceWarnings(a, o))
	}
	object, ok := a.GetObject().(client.Object)
	if !ok || a.GetSubresource() != "" {
		return nil
	}
	if err := validateShrink(ctx, a, state); err != nil {
		return err
	}
	var mistakes, warnings []string
	var err error
	// Skipping this grants nothing, since a stored value that cannot be read stalls its object.
	if !byHub(a) {
		if mistakes, err = checkMetadata(a); err != nil {
			return err
		}
		mistakes = append(mistakes, retainedPathWarnings(a, o)...)
	}
	switch {
	case isTerminating(a):
	case a.GetKind().Group == corev1alpha1.GroupName:
		err = coreValidator{state}.validate(ctx, a, o)
	case state == nil || byHub(a):
	case a.GetKind().GroupKind() == placementKind:
		err = typed.Validating(state.validatePlacement, schedulingv1alpha1.Resource("placements")).Validate(ctx, a, o)
	default:
		warnings, err = state.validateSource(ctx, a, o, object)
		warnings = append(warnings, state.leftBehindWarnings(ctx, a, o, object)...)
	}
	// A mistake that stalls a source is among its problems too, with the consequence added.
	mistakes = slices.DeleteFunc(mistakes, func(mistake string) bool {
		return slices.ContainsFunc(warnings, func(text string) bool { return strings.HasPrefix(text, mistake) })
	})
	warn(ctx, append(mistakes, warnings...))
	return err
}

func warn(ctx context.Context, warnings []string) {
	for _, text := range warnings {
		warning.AddWarning(ctx, "", text)
	}
}

// byHub reports whether a request names the hub's field manager. Anyone can name it,
// so it may spare the hub's own writes needless work, but must grant nothing.
func byHub(a admission.Attributes) bool {
	switch options := a.GetOperationOptions().(type) {
	case *metav1.CreateOptions:
		return options.FieldManager == resource.FieldManager
	case *metav1.UpdateOptions:
		return options.FieldManager == resource.FieldManager
	}
	return false
}

func isTerminating(a admission.Attributes) bool {
	old, ok := a.GetOldObject().(metav1.Object)
	return ok && old.GetDeletionTimestamp() != nil
}
