package view

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Explain says why an object on the hub, of any kind, is where it is.
func (h *Hub) Explain(ctx context.Context, ref Ref) (*Explanation, error) {
	s, err := h.read(ctx, ref.Namespace)
	if err != nil {
		return nil, err
	}
	return h.explain(ctx, s, ref)
}

func (h *Hub) explain(ctx context.Context, s *state, ref Ref) (*Explanation, error) {
	e := s.explainOwnKind(ref)
	if e == nil {
		source, err := h.source(ctx, ref)
		o := s.objectOf[ref.source()]
		exported := slices.IndexFunc(s.exports, func(x export) bool { return refTo(resource.ServiceKind, x.Namespace, x.Name) == ref })
		switch {
		case o != nil && (err == nil || apierrors.IsNotFound(err)): // a federated object may be written by hand
			e = h.explainPropagated(ctx, s, o, source)
		case err == nil:
			e = h.explainUnpropagated(ctx, s, ref, source)
		case !apierrors.IsNotFound(err):
			return nil, err
		case exported >= 0:
			e = &Explanation{Health: Healthy, Summary: "It is not on the hub, but members export it."}
			importer := slices.Sorted(maps.Keys(s.exports[exported].consumers))[0]
			e.next("To see its import:", command("kubectl", "--context", importer, "describe", "serviceimport/"+ref.Name)+ref.namespaceFlag())
		default:
			return nil, h.notFound(ctx, ref)
		}
		if exported >= 0 {
			x := s.exports[exported]
			e.note("Export", "Exported by "+few(slices.Sorted(maps.Keys(x.providers)))+".", "Imported by "+few(slices.Sorted(maps.Keys(x.consumers)))+".")
		}
		e.note("Annotations", telling(source.GetAnnotations())...)
	}
	e.Object, e.Members = ref, append([]Verdict{}, e.Members...)
	slices.SortStableFunc(e.Members, func(a, b Verdict) int { return rank(a) - rank(b) })
	return e, nil
}

func rank(v Verdict) int {
	if v.Chosen {
		return 0
	}
	return 1
}

func (s *state) explainOwnKind(ref Ref) *Explanation {
	switch ref.groupKind() {
	case memberKind:
		if cluster := s.memberNamed[ref.Name]; cluster != nil {
			return s.explainMember(cluster)
		}
	case placementKind:
		for _, placement := range s.placements {
			if placement.Name == ref.Name {
				return s.explainPlacement(placement)
			}
		}
	case serviceKind, ingressKind:
		for _, x := range s.exposures() {
			if x.Ref == ref {
				return s.explainExposure(x)
			}
		}
	}
	return nil
}

// source returns an empty object with any error.
func (h *Hub) source(ctx context.Context, ref Ref) (*unstructured.Unstructured, error) {
	source := &unstructured.Unstructured{}
	mapping, err := h.client.RESTMapper().RESTMapping(ref.groupKind())
	if err != nil {
		return source, err
	}
	source.SetGroupVersionKind(mapping.GroupVersionKind)
	return source, h.client.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, source)
}

// list is for hints, which can do without what the caller may not read.
func (h *Hub) list(ctx context.Context, kind schema.GroupKind, namespace string) []metav1.PartialObjectMetadata {
	mapping, err := h.client.RESTMapper().RESTMapping(kind)
	if err != nil {
		return nil
	}
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(mapping.GroupVersionKind)
	if h.client.List(ctx, &list, client.InNamespace(namespace)) != nil {
		return nil
	}
	return list.Items
}

func (h *Hub) notFound(ctx context.Context, ref Ref) error {
	var names []string
	hint := ""
	for _, other := range h.list(ctx, ref.groupKind(), "") {
		if other.Namespace == ref.Namespace {
			names = append(names, other.Name)
		} else if other.Name == ref.Name {
			hint = fmt.Sprintf("There is one in namespace %s: add -n %s.", other.Namespace, other.Namespace)
		}
	}
	if hint == "" {
		hint = strings.TrimSpace(message.Hint(ref.Name, names))
	}
	if hint == "" {
		hint = fmt.Sprintf("List them with \"%s%s\".", command("kubectl", "get", strings.ToLower(ref.Kind)), ref.namespaceFlag())
	}
	return fmt.Errorf("%s %s is not on the hub\n%s", ref.Kind, ref.source().Key(), hint)
}

// telling returns the annotations that steer an object or describe it. Others may hold its whole content.
func telling(annotations map[string]string) []string {
	outputs := []string{corev1alpha1.SchedulingAnnotation, corev1alpha1.AppliedMigrationConfigurationAnnotation, corev1alpha1.LatestReplicasetDigestsAnnotation}
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if key == "kubernetes.io/description" || strings.HasPrefix(key, "kubeadmiral.io/") && !slices.Contains(outputs, key) {
			lines = append(lines, fmt.Sprintf("%s: %.500s", key, annotations[key]))
		}
	}
	return lines
}

func (h *Hub) explainUnpropagated(ctx context.Context, s *state, ref Ref, source *unstructured.Unstructured) *Explanation {
	e := &Explanation{Health: Unknown}
	world := &decide.Snapshot{Types: s.types, Namespaces: s.namespaceMap()}
	switch {
	case resource.HubGroup(ref.Group):
		e.Health, e.Summary = Healthy, fmt.Sprintf("A %s instructs the hub, and stays there.", ref.Kind)
		if policy := s.policy(ref); policy != nil {
			e.Problems = s.strangers(policy)
		}
		if strings.HasSuffix(ref.Kind, "Policy") {
			e.note("Objects that it applies to", few(s.boundTo(ref)))
		}
		e.next("To see it:", ref.kubectl("get", "-o", "yaml"))
	case resource.KeptOnHub(source) || resource.Builtin(ref.source(), source) && decide.Bind(world, source).Via == "":
		e.Health, e.Summary = Healthy, "It stays on the hub: every cluster has its own, or it belongs to the hub."
		if source.GetAnnotations()[corev1alpha1.NoFederatedResourceAnnotation] != "" {
			e.Summary = fmt.Sprintf("It stays on the hub, as its annotation %s asks.", corev1alpha1.NoFederatedResourceAnnotation)
		}
		e.next("To see it:", ref.kubectl("get", "-o", "yaml"))
	case s.types[ref.groupKind()] == nil:
		e.Summary = fmt.Sprintf("It is in no member: kind %s has no FederatedTypeConfig.", ref.Kind)
		e.next("To let this kind be propagated:", command("flotilla", "enable", strings.ToLower(ref.groupKind().String())))
	case decide.Centralized(source, s.types[ref.groupKind()]):
		e.Summary = decide.CentralizedUnsupported
		e.next("To run it in each member:", ref.kubectl("label", corev1alpha1.HPAModeLabel+"-"))
	case decide.Bind(world, source).Via != "":
		e.Health, e.Summary = Progressing, "It is bound, but the hub has not recorded a decision for it yet."
		e.next("If that lasts, its events say why:", ref.kubectl("describe"))
	default:
		e.Summary = "It is in no member: it has no policy label, its namespace has no default policy or Placement that takes it, and no workload needs it."
		h.adviseBinding(ctx, e, ref, source)
	}
	return e
}

func (h *Hub) adviseBinding(ctx context.Context, e *Explanation, ref Ref, source *unstructured.Unstructured) {
	keys := []string{corev1alpha1.PropagationPolicyNameLabel, corev1alpha1.ClusterPropagationPolicyNameLabel}
	for _, key := range slices.Sorted(maps.Keys(source.GetLabels())) {
		if meant := message.Nearest(key, keys); meant != "" && meant != key {
			e.Problems = append(e.Problems, Problem{Warning, ref, "", "MisspeltLabel", fmt.Sprintf("Label %s means nothing. Did you mean %s?", key, meant)})
		}
	}
	for i, kind := range []string{"PropagationPolicy", "ClusterPropagationPolicy"} {
		if source.GetAnnotations()[keys[i]] != "" {
			e.Problems = append(e.Problems, Problem{Warning, ref, "", "MisplacedLabel", keys[i] + " must be a label, and is an annotation here."})
		}
		if policies := h.list(ctx, corev1alpha1.Kind(kind), ref.Namespace); len(policies) > 0 && policies[0].Namespace == []string{ref.Namespace, ""}[i] {
			e.next(fmt.Sprintf("To bind it to %s %s:", kind, policies[0].Name), ref.kubectl("label", keys[i]+"="+policies[0].Name))
		}
	}
	if len(e.Next) == 0 {
		e.next("Write a ClusterPropagationPolicy, then bind it:", ref.kubectl("label", keys[1]+"=NAME"))
	}
}

func (e *Explanation) note(title string, lines ...string) {
	if len(lines) > 0 {
		e.Notes = append(e.Notes, Note{title, lines})
	}
}

func (e *Explanation) next(why, command string) { e.Next = append(e.Next, Step{why, command}) }
