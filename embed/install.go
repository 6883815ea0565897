package embed

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/api/crds"
)

// digestAnnotation tells a CRD that is current from one to upgrade. The stored
// spec cannot, since the API server fills in defaults.
const digestAnnotation = "flotilla.sh/definition-digest"

const pollInterval = 10 * time.Millisecond

// install makes what the controllers take for granted, writing only what is missing or old.
func (p *parts) install(ctx context.Context) (err error) {
	if p.client, err = client.NewWithWatch(p.ownConfig(), client.Options{Scheme: Scheme()}); err != nil {
		return err
	}
	var namespace corev1.Namespace
	if err := p.client.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &namespace); err != nil {
		return fmt.Errorf("read the hub's identity: %w", err)
	}
	p.hubID = string(namespace.UID)

	system := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: corev1alpha1.SystemNamespace}}
	if err = p.client.Get(ctx, client.ObjectKeyFromObject(system), system); apierrors.IsNotFound(err) {
		err = p.client.Create(ctx, system)
	}
	if err != nil {
		return fmt.Errorf("create namespace %s: %w", system.Name, err)
	}

	definitions := crds.All()
	for _, extra := range p.options.CRDs {
		if slices.ContainsFunc(definitions, func(crd *apiextensionsv1.CustomResourceDefinition) bool { return crd.Name == extra.Name }) {
			return fmt.Errorf("CRD %s is given twice, or is one of the hub's own\nLeave it out of Options.CRDs.", extra.Name)
		}
		definitions = append(definitions, extra.DeepCopy())
	}
	group, groupCtx := errgroup.WithContext(ctx)
	for _, crd := range definitions {
		group.Go(func() error {
			if err := installCRD(groupCtx, p.client, crd); err != nil {
				return fmt.Errorf("install CRD %s: %w", crd.Name, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return p.awaitDiscovery(ctx, definitions)
}

func installCRD(ctx context.Context, c client.Client, want *apiextensionsv1.CustomResourceDefinition) error {
	text, err := json.Marshal([]any{want.Labels, want.Annotations, want.Spec})
	if err != nil {
		return err
	}
	sum := sha256.Sum256(text)
	digest := hex.EncodeToString(sum[:12])

	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		err := c.Get(ctx, client.ObjectKeyFromObject(want), crd)
		if client.IgnoreNotFound(err) != nil || crd.Annotations[digestAnnotation] == digest {
			return err
		}
		crd.Name, crd.Spec = want.Name, want.Spec
		crd.Labels = labels.Merge(crd.Labels, want.Labels)
		crd.Annotations = labels.Merge(crd.Annotations, want.Annotations)
		crd.Annotations[digestAnnotation] = digest
		if apierrors.IsNotFound(err) {
			return c.Create(ctx, crd)
		}
		return c.Update(ctx, crd)
	})
}

// awaitDiscovery waits for what clients go by, which comes after Established.
func (p *parts) awaitDiscovery(ctx context.Context, definitions []*apiextensionsv1.CustomResourceDefinition) error {
	finder, err := discovery.NewDiscoveryClientForConfig(p.ownConfig())
	if err != nil {
		return err
	}
	return wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		_, lists, _, err := finder.GroupsAndMaybeResourcesWithContext(ctx)
		if err != nil {
			return false, fmt.Errorf("discover the hub's kinds: %w", err)
		}
		for _, crd := range definitions {
			if !discovered(crd, lists) {
				return false, p.nameClash(ctx, crd)
			}
		}
		return true, nil
	})
}

func discovered(crd *apiextensionsv1.CustomResourceDefinition, lists map[schema.GroupVersion]*metav1.APIResourceList) bool {
	for _, version := range crd.Spec.Versions {
		list := lists[schema.GroupVersion{Group: crd.Spec.Group, Version: version.Name}]
		listed := list != nil && slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == crd.Spec.Names.Plural })
		if version.Served && !listed {
			return false
		}
	}
	return true
}

// nameClash reports the one thing that keeps a valid CRD from ever being served.
func (p *parts) nameClash(ctx context.Context, want *apiextensionsv1.CustomResourceDefinition) error {
	var crd apiextensionsv1.CustomResourceDefinition
	if err := p.client.Get(ctx, client.ObjectKeyFromObject(want), &crd); apierrors.IsNotFound(err) {
		// It was being deleted when the hub last stopped.
		return installCRD(ctx, p.client, want)
	} else if err != nil {
		return err
	}
	if names := apihelpers.FindCRDCondition(&crd, apiextensionsv1.NamesAccepted); names != nil && names.Status == apiextensionsv1.ConditionFalse {
		return fmt.Errorf("install CRD %s: %s", crd.Name, names.Message)
	}
	return nil
}
