package server

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
)

// effectiveObject switches off, in a stored object, the webhooks that name a Service. It
// applies to the plane's own caches only; clients read what they wrote.
func effectiveObject(object any) (any, error) {
	if meta, ok := object.(metav1.Object); ok && meta.GetManagedFields() != nil {
		meta.SetManagedFields(nil)
	}
	switch object := object.(type) {
	case *admissionregistrationv1.ValidatingWebhookConfiguration:
		object.Webhooks = slices.DeleteFunc(object.Webhooks, func(w admissionregistrationv1.ValidatingWebhook) bool {
			return w.ClientConfig.Service != nil
		})
	case *admissionregistrationv1.MutatingWebhookConfiguration:
		object.Webhooks = slices.DeleteFunc(object.Webhooks, func(w admissionregistrationv1.MutatingWebhook) bool {
			return w.ClientConfig.Service != nil
		})
	case *apiextensionsv1.CustomResourceDefinition:
		if convertsByService(object) {
			// The webhook stays, unused, so that planeAdmission can warn of it.
			object.Spec.Conversion.Strategy = apiextensionsv1.NoneConverter
		}
		skipEstablishDelay(object, time.Now())
	}
	return object, nil
}

// establishDelay is how long the API server delays the creates of a CRD that was established
// less than that long ago, for the sake of other API servers. A plane has none.
const establishDelay = 2 * time.Second

// skipEstablishDelay backdates the Established condition. That also covers a clock that ran ahead,
// after which creates would otherwise be delayed until that date.
func skipEstablishDelay(crd *apiextensionsv1.CustomResourceDefinition, now time.Time) {
	backdated := now.Add(-establishDelay)
	if established := apihelpers.FindCRDCondition(crd, apiextensionsv1.Established); established != nil && established.LastTransitionTime.After(backdated) {
		established.LastTransitionTime = metav1.NewTime(backdated)
	}
}

// noServiceResolver fails every attempt of the libraries to reach a Service.
type noServiceResolver struct{}

func (noServiceResolver) ResolveEndpoint(namespace, name string, _ int32) (*url.URL, error) {
	return nil, fmt.Errorf("no pod runs behind Service %s/%s here: give the webhook a url", namespace, name)
}

var errPropagatedAccount = errors.New("this ServiceAccount is propagated, so its roles are meant for members and it gets no token for the hub: ask a member for the token, or use an account that is not propagated")

// planeAdmission refuses tokens for propagated ServiceAccounts, and checks the writes that need a conversion webhook which is not called.
type planeAdmission struct{ plane *Plane }

func (planeAdmission) Handles(operation admission.Operation) bool {
	return operation == admission.Create || operation == admission.Update
}

func (p planeAdmission) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	resource := a.GetResource()
	if resource.GroupResource() == corev1.Resource("serviceaccounts") && a.GetSubresource() == "token" {
		_, err := tokenGetter{p.plane.client, p.plane.config.Propagated}.GetServiceAccount(ctx, a.GetNamespace(), a.GetName())
		if errors.Is(err, errPropagatedAccount) {
			return admission.NewForbidden(a, err)
		}
		return err
	}

	warnOfNewStorageVersion(ctx, a)
	crd, err := p.plane.api.crds.Get(resource.GroupResource().String())
	if err != nil {
		return nil // Most kinds have no CRD.
	}
	return checkVersion(ctx, a, crd, p.plane.config.Role)
}
