package overview

import (
	"context"
	"fmt"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
	"github.com/flotilla-sh/flotilla/controllers/snapshot"
)

// The reasons for a workload that is placed nowhere because of a near miss.
const (
	ReasonMisspeltLabel  = "MisspeltLabel"
	ReasonMisplacedLabel = "MisplacedLabel"
)

// mostGets is how many sources of a kind are read one by one. For more, the kind is listed.
const mostGets = 10

// workloadTypes are the type configs of the kinds that run pods.
func workloadTypes(contents *snapshot.Contents) (configs []*corev1alpha1.FederatedTypeConfig) {
	for kind, config := range contents.Types {
		if _, hasPods := podspec.Path(kind); hasPods || config.Spec.PathDefinition.ReplicasSpec != "" {
			configs = append(configs, config)
		}
	}
	return configs
}

// standsAlone reports whether a source is a workload in its own right. What a controller made is
// part of its owner, and Helm leaves the Jobs and Pods of its hooks behind.
func standsAlone(source metav1.Object) bool {
	return source.GetDeletionTimestamp() == nil && metav1.GetControllerOfNoCopy(source) == nil && source.GetAnnotations()[resource.HelmHookAnnotation] == ""
}

// readUndecided returns the workloads that have no federated object. It leaves out a kind that
// the caller may not list, and one that nobody can, which the hub reports itself.
func readUndecided(ctx context.Context, hub client.Reader, contents *snapshot.Contents, namespace string) []*unstructured.Unstructured {
	ctx, cancel := context.WithTimeout(ctx, 2*MemberTimeout)
	defer cancel()
	configs := workloadTypes(contents)
	found := make([][]*unstructured.Unstructured, len(configs))
	var reads sync.WaitGroup
	for i, config := range configs {
		reads.Go(func() { found[i] = readUndecidedOfKind(ctx, hub, contents, config, namespace) })
	}
	reads.Wait()
	return sortedSources(slices.Concat(found...))
}

// readUndecidedOfKind begins with the metadata alone, because nearly every workload has a federated object.
func readUndecidedOfKind(ctx context.Context, hub client.Reader, contents *snapshot.Contents, config *corev1alpha1.FederatedTypeConfig, namespace string) (sources []*unstructured.Unstructured) {
	kind := config.GVK()
	undecided := func(source metav1.Object) bool {
		return standsAlone(source) && contents.Objects[resource.Ref{GroupKind: kind.GroupKind(), Namespace: source.GetNamespace(), Name: source.GetName()}] == nil
	}
	var named metav1.PartialObjectMetadataList
	var whole unstructured.UnstructuredList
	named.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	whole.SetGroupVersionKind(named.GroupVersionKind())
	if hub.List(ctx, &named, client.InNamespace(namespace)) != nil {
		return nil
	}
	wanted := slices.DeleteFunc(named.Items, func(source metav1.PartialObjectMetadata) bool { return !undecided(&source) })
	if len(wanted) > mostGets && hub.List(ctx, &whole, client.InNamespace(namespace)) == nil {
		for _, source := range whole.Items {
			if undecided(&source) {
				sources = append(sources, &source)
			}
		}
		return sources
	}
	for _, name := range wanted {
		source := &unstructured.Unstructured{}
		source.SetGroupVersionKind(kind)
		if hub.Get(ctx, client.ObjectKeyFromObject(&name), source) == nil {
			sources = append(sources, source)
		}
	}
	return sources
}

func sortedSources(sources []*unstructured.Unstructured) []*unstructured.Unstructured {
	slices.SortFunc(sources, func(a, b *unstructured.Unstructured) int {
		return RefOf(resource.RefOf(a)).compare(RefOf(resource.RefOf(b)))
	})
	return sources
}

// unplaced describes a workload that has no federated object. That is a problem only if
// something shows that it was meant to run. A namespace's problem is returned for each of its workloads.
func (s *State) unplaced(source *unstructured.Unstructured) (Workload, []Problem) {
	w := Workload{Ref: RefOf(resource.RefOf(source)), Health: Unplaced, Copies: []Copy{}}
	var problems []Problem
	switch {
	case resource.KeptOnHub(source):
	case decide.Bind(s.Contents, source).Via != "":
		w.Health = Progressing
	default:
		problems = slices.Concat(nearMisses(w.Ref, source), s.namespaceNearMisses(w.Namespace), s.pendingPlacements(w.Ref))
	}
	if len(problems) > 0 || len(s.Events[w.Ref]) > 0 {
		w.Health = Failed
	}
	return w, problems
}

// nearMisses are the keys that would bind an object, were they spelt right and in the right place.
func nearMisses(ref Ref, source *unstructured.Unstructured) []Problem {
	binding := []string{corev1alpha1.PropagationPolicyNameLabel, corev1alpha1.ClusterPropagationPolicyNameLabel}
	problems := typoProblems(ref, source, "It is placed nowhere.", append(binding, corev1alpha1.DefaultPropagationPolicyLabel)...)
	if len(problems) > 0 || ref.GroupKind() == resource.PodKind {
		return problems
	}
	podLabels := podspec.Labels(ref.GroupKind(), source.Object)
	for _, key := range binding {
		if podLabels[key] != "" {
			problems = append(problems, Problem{Error, ref, "", ReasonMisplacedLabel,
				fmt.Sprintf("It is placed nowhere. Label %s has no effect in the pod template. Move it to the workload's own metadata.", key)})
		}
	}
	return problems
}

func (s *State) namespaceNearMisses(name string) []Problem {
	namespace := s.Namespaces[name]
	if namespace == nil || !resource.TakesDefaultPolicies(name) {
		return nil
	}
	const effect, objectLabel = "Its workloads are placed nowhere.", corev1alpha1.PropagationPolicyNameLabel
	ref := RefTo(resource.NamespaceKind, "", name)
	if namespace.Labels[objectLabel] != "" {
		return []Problem{{Error, ref, "", ReasonMisplacedLabel,
			fmt.Sprintf("%s Label %s has no effect on a namespace. Did you mean %s?", effect, objectLabel, corev1alpha1.DefaultPropagationPolicyLabel)}}
	}
	return typoProblems(ref, namespace, effect, corev1alpha1.DefaultPropagationPolicyLabel, objectLabel)
}

// typoProblems has a problem for each key of an object that stands for one of the given labels.
func typoProblems(ref Ref, object metav1.Object, effect string, labels ...string) (problems []Problem) {
	for _, typo := range annotation.Typos(ref.GroupKind(), annotation.Of(object)) {
		reason := ReasonMisspeltLabel
		if typo.Written.Name == typo.Meant.Name {
			reason = ReasonMisplacedLabel
		}
		if slices.Contains(labels, typo.Meant.Name) {
			problems = append(problems, Problem{Error, ref, "", reason, effect + " " + typo.String()})
		}
	}
	return problems
}

// pendingPlacements has a problem if a Placement selects a workload's namespace and has found no member.
func (s *State) pendingPlacements(ref Ref) []Problem {
	for _, stored := range s.placementsOf[ref.Namespace] {
		if stored.Status.SelectedCluster == "" && len(placementProblems(stored)) > 0 {
			return []Problem{{Error, ref, "", decide.ReasonNoPlacementTarget,
				fmt.Sprintf("It is placed nowhere: Placement %s selects namespace %s, but has no member.", stored.Name, ref.Namespace)}}
		}
	}
	return nil
}
