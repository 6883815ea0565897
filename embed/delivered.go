package embed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// WaitDelivered returns when the hub's current version of object has reached
// the named members or, with none named, every member that it is placed in, of
// which there must be one. It does not wait for pods.
//
// Only object's kind, namespace and name are read. Give a kind that Scheme does
// not know as unstructured, or with its TypeMeta set. If ctx ends first, the
// error says what stood in the way.
func (h *Hub) WaitDelivered(ctx context.Context, object client.Object, members ...string) error {
	ctx, cancel := h.whileRunning(ctx)
	defer cancel()
	c := h.client

	kind := object.GetObjectKind().GroupVersionKind()
	if kind.Empty() {
		var err error
		if kind, err = c.GroupVersionKindFor(object); err != nil {
			return fmt.Errorf("wait for %s: set its TypeMeta: %w", object.GetName(), err)
		}
	}
	ref := resource.Ref{GroupKind: kind.GroupKind(), Namespace: object.GetNamespace(), Name: object.GetName()}
	action := "wait for " + ref.String()

	var configs corev1alpha1.FederatedTypeConfigList
	if err := c.List(ctx, &configs); err != nil {
		return fmt.Errorf("%s: %w", action, err)
	}
	var all []*corev1alpha1.FederatedTypeConfig
	for i := range configs.Items {
		all = append(all, &configs.Items[i])
	}
	config := resource.TypeConfigsInForce(all)[ref.GroupKind]
	if config == nil {
		return fmt.Errorf("%s: no FederatedTypeConfig covers its kind", action)
	}

	return until(ctx, action, func() error {
		source := &unstructured.Unstructured{}
		source.SetGroupVersionKind(config.GVK())
		if err := c.Get(ctx, client.ObjectKeyFromObject(object), source); err != nil {
			return err
		}
		federated, err := federatedObjectOf(ctx, c, source, config)
		if err != nil {
			return err
		}
		if !describes(federated, source) {
			return errors.New(cmp.Or(health.Propagation(federated).Message, "the hub has not caught up with its last change"))
		}
		return cmp.Or(blockingProblem(federated, members), health.Delivered(federated, members...))
	})
}

func federatedObjectOf(ctx context.Context, hub client.Reader, source *unstructured.Unstructured, config *corev1alpha1.FederatedTypeConfig) (corev1alpha1.GenericFederatedObject, error) {
	federated := resource.NewFederated(source.GetNamespace(), resource.ObjectName(source.GetName(), config.Name))
	if err := hub.Get(ctx, client.ObjectKeyFromObject(federated), federated); !apierrors.IsNotFound(err) {
		return federated, err
	}
	// It keeps the name that it got under an earlier type config.
	var all metav1.PartialObjectMetadataList
	all.SetGroupVersionKind(corev1alpha1.GroupVersion.WithKind("FederatedObject"))
	if !config.IsNamespaced() {
		all.Kind = "ClusterFederatedObject"
	}
	if err := hub.List(ctx, &all, client.InNamespace(source.GetNamespace())); err != nil {
		return nil, err
	}
	for _, candidate := range all.Items {
		if metav1.IsControlledBy(&candidate, source) {
			return federated, hub.Get(ctx, client.ObjectKeyFromObject(&candidate), federated)
		}
	}
	return nil, errors.New("no policy, Placement or workload sends it anywhere")
}

// describes reports whether federated was made from this version of source.
func describes(federated corev1alpha1.GenericFederatedObject, source *unstructured.Unstructured) bool {
	for _, label := range []string{
		corev1alpha1.PropagationPolicyNameLabel, corev1alpha1.ClusterPropagationPolicyNameLabel,
		corev1alpha1.OverridePolicyNameLabel, corev1alpha1.ClusterOverridePolicyNameLabel,
	} {
		if name := source.GetLabels()[label]; name != "" && name != federated.GetLabels()[label] {
			return false
		}
	}
	template, err := federated.GetSpec().TemplateObject()
	return err == nil && resource.SourceUID(federated) == source.GetUID() && equality.Semantic.DeepEqual(template, decide.Template(source))
}

// blockingProblem returns a problem that keeps the copies in members as they were, so that they only look delivered.
func blockingProblem(federated corev1alpha1.GenericFederatedObject, members []string) error {
	for _, problem := range federated.GetSpec().Problems {
		advisory := problem.Reason == decide.ReasonPodTooLarge || (problem.Reason == decide.ReasonUnknownMember && len(members) == 0)
		if !advisory && (len(members) == 0 || slices.Contains(members, problem.Cluster)) {
			return errors.New(problem.Message)
		}
	}
	return nil
}
