// Package enable gives kinds their type configs, and imports their CRDs from a member if asked.
// It finds every kind and tries every write before it makes the first.
package enable

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/hubclient"
	"github.com/flotilla-sh/flotilla/controllers/kinds"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
)

const (
	establishPoll    = 50 * time.Millisecond
	establishTimeout = time.Minute
)

// Request names kinds as kubectl would, and whole API groups.
type Request struct {
	Kinds, Groups []string
	// From is the member to look in and import from, or "" for the hub.
	From string
}

// Kind is what enabling one kind takes, or took.
type Kind struct {
	Config *corev1alpha1.FederatedTypeConfig
	// Mistakes are those in a type config that was there already.
	Mistakes []string

	// crd is the hub's, and nil for a built-in kind.
	crd *apiextensionsv1.CustomResourceDefinition
	// from is the member that was asked for the CRD. imports is false if the hub has one already.
	from    string
	imports bool
	// creates is false for a type config that was there already, which then gets the added pod templates.
	creates bool
	added   []string
}

// Run returns the kinds that are enabled. With an error, those are none unless a write failed that the hub had just accepted in a dry run.
func Run(ctx context.Context, hub *hubclient.Client, request Request) (enabled []*Kind, err error) {
	planned, err := plan(ctx, hub, request)
	if err != nil {
		return nil, fmt.Errorf("%w\nNothing was enabled.", err)
	}
	var failures []error
	for _, kind := range planned {
		if err := kind.enable(ctx, hub); err != nil {
			failures = append(failures, err)
		} else {
			enabled = append(enabled, kind)
		}
	}
	if len(failures) > 0 {
		return enabled, fmt.Errorf("%w\nEnabled %d of %d. Run the command again once that is put right.", errors.Join(failures...), len(enabled), len(planned))
	}
	return enabled, nil
}

func plan(ctx context.Context, hub *hubclient.Client, request Request) (planned []*Kind, err error) {
	found, err := find(ctx, hub, request)
	if err != nil {
		return nil, err
	}
	contents, err := snapshot.Load(ctx, hub, "", &corev1alpha1.FederatedTypeConfigList{})
	if err != nil {
		return nil, err
	}
	var refusals []error
	for _, definition := range found {
		kind, err := planKind(ctx, hub, contents, definition, request.From)
		if err == nil {
			err = kind.try(ctx, hub)
		}
		planned, refusals = append(planned, kind), append(refusals, err)
	}
	return planned, errors.Join(refusals...)
}

func planKind(ctx context.Context, hub client.Reader, contents *snapshot.Contents, found definition, from string) (*Kind, error) {
	k, mapping := &Kind{crd: found.crd, from: from}, found.mapping
	if from != "" {
		k.crd = &apiextensionsv1.CustomResourceDefinition{}
		if err := hub.Get(ctx, client.ObjectKeyFromObject(found.crd), k.crd); apierrors.IsNotFound(err) {
			k.crd, k.imports = imported(found.crd), true
		} else if err != nil {
			return nil, fmt.Errorf("read CRD %s: %w", found.crd.Name, err)
		} else if !apihelpers.HasServedCRDVersion(k.crd, mapping.GroupVersionKind.Version) {
			if mapping, err = mappingOf(k.crd); err != nil {
				return nil, err
			}
		}
	}

	switch existing := contents.Type(mapping.GroupVersionKind.GroupKind()); {
	case existing == nil || existing.DeletionTimestamp != nil:
		k.Config, k.creates = kinds.For(mapping, k.crd), true
	case k.crd == nil:
		k.Config = existing
	default:
		k.Config, k.added = existing, kinds.AddPodTemplates(existing, k.crd)
		if len(k.added) == 0 { // Otherwise the hub warns of them as it stores the change.
			k.Mistakes = kinds.PodTemplateMistakes(existing, k.crd)
		}
	}
	return k, nil
}

// imported is the hub's version of a member's CRD. The member's operator owns that, so the hub's follows nothing to the members.
func imported(theirs *apiextensionsv1.CustomResourceDefinition) *apiextensionsv1.CustomResourceDefinition {
	ours := &apiextensionsv1.CustomResourceDefinition{Spec: theirs.Spec, ObjectMeta: metav1.ObjectMeta{
		Name: theirs.Name, Annotations: map[string]string{corev1alpha1.DisableFollowingAnnotation: "true"},
	}}
	if approval, ok := theirs.Annotations[apiextensionsv1.KubeAPIApprovedAnnotation]; ok {
		ours.Annotations[apiextensionsv1.KubeAPIApprovedAnnotation] = approval
	}
	return ours
}

// try makes the kind's writes in a dry run.
func (k *Kind) try(ctx context.Context, hub client.Client) error {
	dryRun := client.NewDryRunClient(hub)
	if k.imports {
		if err := dryRun.Create(ctx, k.crd.DeepCopy()); client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("import CRD %s: %w", k.crd.Name, err)
		}
	}
	return k.writeConfig(ctx, dryRun, k.Config.DeepCopy())
}

func (k *Kind) enable(ctx context.Context, hub client.Client) error {
	if k.imports {
		if err := hub.Create(ctx, k.crd); client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("import CRD %s: %w", k.crd.Name, err)
		}
	}
	if k.crd != nil {
		if err := awaitEstablished(ctx, hub, k.crd); err != nil {
			return fmt.Errorf("CRD %s is on the hub, which does not serve it: %w\nSee \"kubectl describe crd %[1]s\".", k.crd.Name, err)
		}
	}
	return k.writeConfig(ctx, hub, k.Config)
}

func (k *Kind) writeConfig(ctx context.Context, hub client.Client, config *corev1alpha1.FederatedTypeConfig) (err error) {
	if k.creates {
		err = hub.Create(ctx, config)
	} else if len(k.added) > 0 {
		// The hub writes to type configs too.
		err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
			var stored corev1alpha1.FederatedTypeConfig
			if err := hub.Get(ctx, client.ObjectKeyFromObject(config), &stored); err != nil {
				return err
			}
			*config = stored
			kinds.AddPodTemplates(config, k.crd)
			return hub.Update(ctx, config)
		})
	}
	if err != nil {
		return fmt.Errorf("enable %s: %w", config.Spec.SourceType.Kind, err)
	}
	return nil
}

func awaitEstablished(ctx context.Context, hub client.Reader, crd *apiextensionsv1.CustomResourceDefinition) error {
	return wait.PollUntilContextTimeout(ctx, establishPoll, establishTimeout, true, func(ctx context.Context) (bool, error) {
		if apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
			return true, nil
		}
		if names := apihelpers.FindCRDCondition(crd, apiextensionsv1.NamesAccepted); names != nil && names.Status == apiextensionsv1.ConditionFalse {
			return false, errors.New(names.Message)
		}
		return false, hub.Get(ctx, client.ObjectKeyFromObject(crd), crd)
	})
}

// String says what became of the kind, in a line for it and one for each further fact.
func (k *Kind) String() string {
	state, divisible := "was enabled already", "It has no replica count, so each member gets the whole object."
	if k.creates {
		state = "is enabled"
	}
	if path := k.Config.Spec.PathDefinition.ReplicasSpec; path != "" {
		divisible = fmt.Sprintf("A Divide policy splits its %s.", path)
	}
	lines := []string{fmt.Sprintf("%s %s, by FederatedTypeConfig %s. %s", k.Config.Spec.SourceType.Kind, state, k.Config.Name, divisible)}
	if k.imports {
		lines = append(lines, fmt.Sprintf("Its CRD was imported from %s, and goes to no member.", k.from))
	} else if k.from != "" {
		lines = append(lines, "The hub had its CRD already, and keeps it as it is.")
	}
	if len(k.added) > 0 {
		lines = append(lines, fmt.Sprintf("Added %s to its pod templates.", strings.Join(k.added, ", ")))
	}
	return strings.Join(append(lines, k.podTemplateLines()...), "\n  ") + "\n"
}

func (k *Kind) podTemplateLines() (lines []string) {
	if k.crd == nil || !k.Config.IsNamespaced() {
		return nil
	}
	paths := map[kinds.Match][]string{}
	for _, path := range k.Config.Spec.PathDefinition.PodTemplates {
		match := kinds.MatchPodTemplate(k.crd, k.Config.Spec.SourceType.Version, path)
		paths[match] = append(paths[match], path)
	}
	if described := paths[kinds.DescribedTemplate]; len(described) > 0 {
		lines = append(lines, fmt.Sprintf("It takes along what its pods use, as given in %s.", strings.Join(described, ", ")))
	}
	if possible := paths[kinds.PossibleTemplate]; len(possible) > 0 {
		lines = append(lines, fmt.Sprintf("Its schema allows anything in %s. If that is a pod template, it takes along what the pods use.", strings.Join(possible, ", ")))
	}
	if len(lines) == 0 {
		return []string{"Its schema has no pod template."}
	}
	return lines
}
