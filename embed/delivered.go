package embed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// WaitDelivered returns when the hub's current version of object has reached
// the named members or, with none named, every member that it is placed in, of
// which there must be one. It does not wait for pods, nor, unless its policy says
// so, for a member that is not ready and has never had the object.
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
		federated := h.catalog.Federated(resource.RefOf(source))
		if federated == nil {
			return errors.New("no policy, Placement or workload sends it anywhere")
		}
		if !describes(federated, source) {
			return errors.New(cmp.Or(health.Propagation(federated).Message, "the hub has not caught up with its last change"))
		}
		if len(members) > 0 {
			return cmp.Or(blockingProblem(federated, members), health.Delivered(federated, members...))
		}
		return cmp.Or(blockingProblem(federated, nil), health.Delivered(federated, h.awaitedMembers(federated)...))
	})
}

// awaitedMembers leaves out the members that have been away since before an object was placed. It returns nil to wait for all.
func (h *Hub) awaitedMembers(federated corev1alpha1.GenericFederatedObject) []string {
	placed, skipped := federated.GetSpec().Clusters(), health.Skipped(h.catalog, federated)
	awaited := slices.DeleteFunc(slices.Clone(placed), func(member string) bool {
		behind := health.Delivery(federated, member).Behind
		return skipped.Has(member) && behind != nil && behind.Reason == corev1alpha1.BehindNotReady && behind.Version == health.NeverDelivered
	})
	if len(awaited) == len(placed) {
		return nil
	}
	return awaited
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
