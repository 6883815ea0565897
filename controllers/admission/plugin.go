// Package admission decides what the hub says to "kubectl apply": it refuses
// what can never work, warns of what may not work yet, and adds the finalizers
// that would otherwise cost a write each.
package admission

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/catalog"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Plugin is an admission plugin for the hub. Until Connect is called it does what needs no knowledge of the fleet.
type Plugin struct {
	hub atomic.Pointer[hub]
}

// hub is the catalog, checked against the API server where a miss would cause a warning:
// a policy is usually applied a millisecond before the objects that name it.
type hub struct {
	*catalog.Catalog
	live     client.Reader
	settings decide.Settings
}

// Connect gives the plugin a catalog that is complete, and a reader without a cache.
func (p *Plugin) Connect(complete *catalog.Catalog, live client.Reader, settings decide.Settings) {
	p.hub.Store(&hub{complete, live, settings})
}

// Handles implements admission.Interface.
func (*Plugin) Handles(operation admission.Operation) bool {
	return operation == admission.Create || operation == admission.Update
}

// Admit implements admission.MutationInterface.
func (p *Plugin) Admit(_ context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	object, ok := a.GetObject().(client.Object)
	switch h := p.hub.Load(); {
	case !ok || a.GetSubresource() != "":
		return nil
	case a.GetKind().Group == corev1alpha1.GroupName:
		return admitOwnKind(a, a.GetObject().(*unstructured.Unstructured))
	case h == nil || byHub(a) || deleting(a):
		return nil
	default:
		return h.holdSource(a, o, object)
	}
}

// Validate implements admission.ValidationInterface.
func (p *Plugin) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	object, ok := a.GetObject().(metav1.Object)
	if !ok || a.GetSubresource() != "" || deleting(a) {
		return nil
	}
	h := p.hub.Load()
	var warnings []string
	var err error
	switch {
	case a.GetKind().Group == corev1alpha1.GroupName:
		warnings, err = checkOwnKind(ctx, h, a, a.GetObject().(*unstructured.Unstructured))
	case h != nil && !byHub(a):
		warnings, err = h.checkSource(ctx, a, o, object)
	}
	for _, text := range warnings {
		warning.AddWarning(ctx, "", text)
	}
	return err
}

// Propagated reports whether a ServiceAccount goes to members.
func Propagated(account *corev1.ServiceAccount) bool {
	return slices.Contains(account.Finalizers, corev1alpha1.FederateFinalizer)
}

// byHub only spares the hub's own writes needless work, so it does not matter that anyone can claim the name.
func byHub(a admission.Attributes) bool {
	switch options := a.GetOperationOptions().(type) {
	case *metav1.CreateOptions:
		return options.FieldManager == resource.FieldManager
	case *metav1.UpdateOptions:
		return options.FieldManager == resource.FieldManager
	}
	return false
}

func deleting(a admission.Attributes) bool {
	old, ok := a.GetOldObject().(metav1.Object)
	return ok && old.GetDeletionTimestamp() != nil
}

// decode reads a custom resource as its Go type.
func decode[T any](object runtime.Object) (*T, error) {
	typed := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.(*unstructured.Unstructured).Object, typed); err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("read the %s: %v", object.GetObjectKind().GroupVersionKind().Kind, err))
	}
	return typed, nil
}
