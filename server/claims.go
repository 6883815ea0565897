package server

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/kubernetes/pkg/apis/core"
	"k8s.io/kubernetes/pkg/registry/core/persistentvolumeclaim"
	claimstorage "k8s.io/kubernetes/pkg/registry/core/persistentvolumeclaim/storage"
)

// allowShrinkingClaims leaves it to Config.Admission whether a volume claim's request may go back down.
// A hub has no volumes, so it can store an expansion that never takes place.
func allowShrinkingClaims(storage rest.Storage) error {
	claims, ok := storage.(*claimstorage.REST)
	if !ok {
		return errors.New("serve volume claims: their storage is of an unknown type")
	}
	claims.UpdateStrategy = shrinkingClaims{persistentvolumeclaim.Strategy}
	return nil
}

type claimStrategy interface {
	rest.RESTUpdateStrategy
	rest.DeclarativeValidationStrategy
}

type shrinkingClaims struct{ claimStrategy }

// ValidateUpdate hides the old claim's capacity, which Kubernetes reads only to compare the new request with.
func (s shrinkingClaims) ValidateUpdate(ctx context.Context, object, old runtime.Object) field.ErrorList {
	claim := *old.(*core.PersistentVolumeClaim)
	claim.Status.Capacity = nil
	return s.claimStrategy.ValidateUpdate(ctx, object, &claim)
}
