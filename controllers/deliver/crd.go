package deliver

import (
	"context"
	"fmt"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// ownCRDPoll is how often the hub looks whether a member still has a CRD of its own.
const ownCRDPoll = time.Minute

// applyUncachedCRD is applyUncached for a CRD. One can be large, so the member's own is read again only once it or the hub's has changed.
func (s *session) applyUncachedCRD(ctx context.Context, t task, hash string) outcome {
	revision := s.member.APIRevision(t.ref.Name)
	if revision == "" {
		return s.applyUncached(ctx, t, hash)
	}
	revision += " " + t.Federated.GetResourceVersion() + " " + hash
	if last, _ := s.result(t.ref); last.ownCRDRevision == revision {
		return outcome{Result: last, after: ownCRDPoll}
	}
	o := s.applyUncached(ctx, t, hash)
	if membersOwn := o.Status == corev1alpha1.ClusterPropagationOK && o.after == ownCRDPoll && o.Hash == ""; membersOwn {
		o.ownCRDRevision = revision
	}
	return o
}

// useCRD reports on a CRD of the member's own, which stands in for one that only follows.
func useCRD(t task, live *unstructured.Unstructured) outcome {
	if live.GetDeletionTimestamp() != nil {
		return beingDeleted
	}
	text := "The CRD is the member's own, and gets no edits."
	wanted, err := t.Copy(nil)
	if err == nil && !equality.Semantic.DeepEqual(resource.ValueAt(wanted.Object, "spec", "versions"), resource.ValueAt(live.Object, "spec", "versions")) {
		text += " Its versions or schemas differ from the hub's."
	}
	return waiting(corev1alpha1.ClusterPropagationOK, text, ownCRDPoll)
}

// spareCustomResources releases a CRD whose deletion would destroy resources of the member's own.
func (s *session) spareCustomResources(ctx context.Context, t task, crd *unstructured.Unstructured, why cause) (*outcome, error) {
	kind := schema.GroupKind{Group: resource.StringAt(crd.Object, "spec", "group"), Kind: resource.StringAt(crd.Object, "spec", "names", "kind")}
	if s.contentsRemain(t, s.hub.FederatedOfKind(kind), s.Catalog.RemovalsOfKind(kind), why) {
		return &awaitingContents, nil
	}
	held, err := s.heldByCRD(ctx, crd, kind)
	if err != nil {
		return nil, fmt.Errorf("check for what the hub does not manage: %w", err)
	}
	if len(held) > 0 {
		return new(s.releaseHolder(ctx, t, crd, "CRD", held)), nil
	}
	return nil, nil
}

// heldByCRD names the resources of a CRD whose owners do not lead to a copy, or says that they cannot be listed.
func (s *session) heldByCRD(ctx context.Context, crd *unstructured.Unstructured, kind schema.GroupKind) ([]string, error) {
	if !wasEstablished(crd) {
		return nil, nil
	}
	served := corev1alpha1.APIResource{
		Group: kind.Group, Kind: kind.Kind, PluralName: resource.StringAt(crd.Object, "spec", "names", "plural"),
		Scope: apiextensionsv1.ResourceScope(resource.StringAt(crd.Object, "spec", "scope")),
	}
	// The storage version needs no conversion webhook, which may have gone already.
	for _, version := range resource.ListAt(crd.Object, "spec", "versions") {
		if version["served"] == true && (served.Version == "" || version["storage"] == true) {
			served.Version = resource.StringAt(version, "name")
		}
	}
	unreadable := []string{"any " + crd.GetName() + " (the hub cannot list them)"}
	if served.Version == "" {
		return unreadable, nil
	}
	v := s.survey("")
	resources, err := v.list(ctx, served)
	if isLasting(err) || apierrors.IsNotFound(err) {
		return unreadable, nil
	} else if err != nil {
		return nil, err
	}
	// A copy of this kind that is still there has had no order to go.
	return v.remaining(ctx, resources, func(object memberObject) bool { return object.ref.GroupKind != kind && s.isCopy(object) })
}

// wasEstablished is false for a CRD that the member has never served, as when its names conflict with another's.
func wasEstablished(crd *unstructured.Unstructured) bool {
	for _, condition := range resource.ListAt(crd.Object, "status", "conditions") {
		if condition["type"] == string(apiextensionsv1.Established) {
			return condition["status"] == "True"
		}
	}
	return false
}
