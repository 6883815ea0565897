package enable

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/hubclient"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// definition is a kind as one cluster has it. crd is nil for a built-in kind.
type definition struct {
	mapping *meta.RESTMapping
	crd     *apiextensionsv1.CustomResourceDefinition
}

// cluster is where kinds are looked for.
type cluster struct {
	*hubclient.Client
	// member is "" for the hub.
	member string
}

// find returns each kind of a request once. Its error names every kind and group that it cannot find.
func find(ctx context.Context, hub *hubclient.Client, request Request) (found []definition, err error) {
	c := cluster{hub, request.From}
	if c.member != "" {
		if c.Client, err = reach(ctx, hub, c.member); err != nil {
			return nil, err
		}
	}
	var failures []error
	for _, typed := range request.Kinds {
		one, err := c.findKind(ctx, typed)
		found, failures = append(found, one), append(failures, err)
	}
	for _, group := range request.Groups {
		all, err := c.findGroup(ctx, strings.ToLower(group))
		found, failures = append(found, all...), append(failures, err)
	}
	err = errors.Join(failures...)
	switch {
	case err != nil && c.member != "":
		return nil, fmt.Errorf("in member %s: %w", c.member, err)
	case errors.Is(err, hubclient.ErrNoKind), errors.Is(err, errNoCRD):
		return nil, fmt.Errorf("%w\nApply a missing CRD to the hub, or import it from a member with --from.", err)
	case err != nil:
		return nil, err
	}

	seen := sets.New[schema.GroupKind]()
	return slices.DeleteFunc(found, func(d definition) bool {
		kind := d.mapping.GroupVersionKind.GroupKind()
		repeated := seen.Has(kind)
		seen.Insert(kind)
		return repeated
	}), nil
}

// reach returns a client of a member, through the hub's proxy. It asks the member first, since discovery hides why one does not answer.
func reach(ctx context.Context, hub *hubclient.Client, name string) (*hubclient.Client, error) {
	if _, err := hub.FindMember(ctx, name); err != nil {
		return nil, err
	}
	member, err := hubclient.New(hub.MemberConfig(name))
	if err == nil {
		err = member.Kube.Discovery().RESTClient().Get().AbsPath("/version").Do(ctx).Error()
	}
	if err != nil {
		return nil, fmt.Errorf("reach member %s: %w", name, err)
	}
	return member, nil
}

func (c cluster) findKind(ctx context.Context, typed string) (definition, error) {
	mapping, err := c.FindKind(typed)
	if errors.Is(err, hubclient.ErrNoKind) {
		if groups, _ := c.crdsByGroup(ctx); len(groups[typed]) > 0 { // The hint is optional.
			return definition{}, fmt.Errorf("%s is a group, not a kind. For all its kinds, write --group %[1]s.", typed)
		}
	}
	if err != nil {
		return definition{}, err
	}
	name, crd := mapping.Resource.GroupResource().String(), &apiextensionsv1.CustomResourceDefinition{}
	switch err := c.Get(ctx, client.ObjectKey{Name: name}, crd); {
	case apierrors.IsNotFound(err) && c.member != "":
		return definition{}, fmt.Errorf("%s is not a custom resource. Enable it without --from.", name)
	case apierrors.IsNotFound(err):
		return definition{mapping: mapping}, nil
	case err != nil:
		return definition{}, fmt.Errorf("read CRD %s: %w", name, err)
	}
	return definition{mapping, crd}, nil
}

var errNoCRD = errors.New("there is no CRD")

// findGroup goes by the CRDs and not by discovery, which may lack some that were applied a moment ago.
func (c cluster) findGroup(ctx context.Context, group string) (found []definition, err error) {
	groups, err := c.crdsByGroup(ctx)
	if err != nil {
		return nil, err
	}
	if len(groups[group]) == 0 {
		return nil, fmt.Errorf("%w in group %q.%s", errNoCRD, group, groupHint(group, sets.List(sets.KeySet(groups))))
	}
	for _, name := range groups[group] {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		if err := c.Get(ctx, client.ObjectKey{Name: name}, crd); err != nil {
			return nil, fmt.Errorf("read CRD %s: %w", name, err)
		}
		mapping, err := mappingOf(crd)
		if err != nil {
			return nil, fmt.Errorf("%w. Name the other kinds of its group one by one.", err)
		}
		found = append(found, definition{mapping, crd})
	}
	return found, nil
}

func groupHint(group string, known []string) string {
	if hint := message.Hint(group, known); hint != "" {
		return hint
	}
	// An operator often has several groups under one domain, and people leave the domain out.
	related := slices.DeleteFunc(known, func(other string) bool { return !strings.Contains("."+other+".", "."+group+".") })
	if len(related) > 0 {
		return fmt.Sprintf(" There are some in %s.", message.List(related, ", ", 5))
	}
	if !resource.IsCustom(schema.GroupKind{Group: group}) {
		return " Name built-in kinds one by one."
	}
	return ""
}

// crdsByGroup lists only the names of the CRDs, since their schemas can come to many megabytes.
func (c cluster) crdsByGroup(ctx context.Context) (map[string][]string, error) {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinitionList"))
	if err := c.List(ctx, &list); err != nil {
		return nil, fmt.Errorf("list CRDs: %w", err)
	}
	groups := map[string][]string{}
	for _, crd := range list.Items {
		group := schema.ParseGroupResource(crd.Name).Group
		groups[group] = append(groups[group], crd.Name)
	}
	return groups, nil
}

func mappingOf(crd *apiextensionsv1.CustomResourceDefinition) (*meta.RESTMapping, error) {
	best := kinds.PreferredVersion(crd)
	if best == nil {
		return nil, fmt.Errorf("CRD %s serves no version", crd.Name)
	}
	version := schema.GroupVersion{Group: crd.Spec.Group, Version: best.Name}
	mapping := &meta.RESTMapping{GroupVersionKind: version.WithKind(crd.Spec.Names.Kind), Resource: version.WithResource(crd.Spec.Names.Plural), Scope: meta.RESTScopeNamespace}
	if crd.Spec.Scope == apiextensionsv1.ClusterScoped {
		mapping.Scope = meta.RESTScopeRoot
	}
	return mapping, nil
}
