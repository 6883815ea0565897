package kinds

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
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

	"github.com/flotilla-sh/flotilla/api/crds"
	"github.com/flotilla-sh/flotilla/controllers/problem"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// digestAnnotation tells a CRD that is current from one to upgrade. The stored
// spec cannot, since the API server fills in defaults.
const digestAnnotation = "flotilla.sh/definition-digest"

// InstallCRDs creates or upgrades the hub's own CRDs and extras, and returns when they are all served.
func InstallCRDs(ctx context.Context, hub client.Client, finder discovery.AggregatedDiscoveryInterfaceWithContext, extras []*apiextensionsv1.CustomResourceDefinition) error {
	definitions := crds.All()
	for _, extra := range extras {
		if slices.ContainsFunc(definitions, func(crd *apiextensionsv1.CustomResourceDefinition) bool { return crd.Name == extra.Name }) {
			return fmt.Errorf("CRD %s is given twice, or is one of the hub's own\nLeave it out of Options.CRDs.", extra.Name)
		}
		definitions = append(definitions, extra.DeepCopy())
	}
	group, groupCtx := errgroup.WithContext(ctx)
	for _, crd := range definitions {
		group.Go(func() error {
			if err := installCRD(groupCtx, hub, crd); err != nil {
				return fmt.Errorf("install CRD %s: %w", crd.Name, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return awaitDiscovery(ctx, hub, finder, definitions)
}

func installCRD(ctx context.Context, c client.Client, want *apiextensionsv1.CustomResourceDefinition) error {
	digest := resource.Digest(want.Labels, want.Annotations, want.Spec)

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

// awaitDiscovery waits for discovery, which clients go by, and which lists a CRD some time after it is Established.
func awaitDiscovery(ctx context.Context, hub client.Client, finder discovery.AggregatedDiscoveryInterfaceWithContext, definitions []*apiextensionsv1.CustomResourceDefinition) error {
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		_, lists, _, err := finder.GroupsAndMaybeResourcesWithContext(ctx)
		if err != nil {
			return false, fmt.Errorf("discover the hub's kinds: %w", err)
		}
		for _, crd := range definitions {
			if !discovered(crd, lists) {
				return false, checkPending(ctx, hub, crd)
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

// checkPending looks at a CRD that is not served yet, and fails if it never will be, because its names are taken.
func checkPending(ctx context.Context, hub client.Client, want *apiextensionsv1.CustomResourceDefinition) error {
	var crd apiextensionsv1.CustomResourceDefinition
	if err := hub.Get(ctx, client.ObjectKeyFromObject(want), &crd); apierrors.IsNotFound(err) {
		// It was being deleted when the hub last stopped.
		return installCRD(ctx, hub, want)
	} else if err != nil {
		return err
	}
	if names := apihelpers.FindCRDCondition(&crd, apiextensionsv1.NamesAccepted); names != nil && names.Status == apiextensionsv1.ConditionFalse {
		return fmt.Errorf("install CRD %s: %s", crd.Name, names.Message)
	}
	return nil
}

// ReportUnreadable returns the hook with which the API server makes it a CRD's problem that its objects cannot be read.
func ReportUnreadable(problems *problem.Recorder) func(crd metav1.Object, cause error) {
	const reporter = "storage"
	kind := apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition")
	return func(crd metav1.Object, cause error) {
		if cause == nil {
			problems.Clear(resource.Ref{GroupKind: kind.GroupKind(), Name: crd.GetName()}, reporter)
			return
		}
		problems.Set(problem.About(kind, crd), reporter, "UnreadableObjects", fmt.Sprintf(
			"Its objects cannot be listed, and namespaces that hold any cannot be deleted, because %v. Mend the conversion webhook, or stop serving the versions that need it.", cause))
	}
}
