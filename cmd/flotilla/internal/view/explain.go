package view

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/cmd/flotilla/internal/hubclient"
	"github.com/flotilla-sh/flotilla/controllers/annotation"
	"github.com/flotilla-sh/flotilla/controllers/decide"
	"github.com/flotilla-sh/flotilla/controllers/overview"
	"github.com/flotilla-sh/flotilla/controllers/redact"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// Explain says why an object on the hub, of any kind, is where it is.
func Explain(ctx context.Context, hub *hubclient.Client, ref resource.Ref) (*Explanation, error) {
	s, err := overview.Read(ctx, reach(hub), ref.Namespace)
	if err != nil {
		return nil, err
	}
	return state{s}.explain(ctx, hub, overview.RefOf(ref))
}

func (s state) explain(ctx context.Context, hub *hubclient.Client, ref overview.Ref) (e *Explanation, err error) {
	d := s.Diagnose(ref)
	if e = s.explainOwnKind(ref); e == nil {
		if e, err = s.explainSource(ctx, hub, ref, d); err != nil {
			return nil, err
		}
	}
	if e.Health == overview.Healthy && len(s.Events[ref]) > 0 {
		e.Health = overview.Degraded
	}
	e.Health, e.Problems = cmp.Or(d.Health, e.Health), d.Problems
	e.notePending(ref, d)
	if len(d.Effects) > 0 {
		e.Notes = slices.Insert(e.Notes, 0, Note{"While a member is failing", d.Effects})
	}
	e.Object, e.Members = ref, append([]Verdict{}, e.Members...)
	rank := map[bool]int{true: 0, false: 1} // Chosen members come first.
	slices.SortStableFunc(e.Members, func(a, b Verdict) int { return rank[a.Chosen] - rank[b.Chosen] })
	return e, nil
}

func (s state) explainSource(ctx context.Context, hub *hubclient.Client, ref overview.Ref, d overview.Diagnosis) (e *Explanation, err error) {
	source, err := hub.Source(ctx, ref.Source())
	missing := apierrors.IsNotFound(err)
	unreadable := err != nil && !missing
	o, failures := s.ObjectOf[ref.Source()], d.Problems
	exported := slices.IndexFunc(s.Exports, func(x overview.Exposure) bool { return x.Ref == ref })
	switch {
	case unreadable && (apierrors.IsForbidden(err) || o == nil && len(failures) == 0):
		return nil, err
	case o != nil: // Its source may be missing, since a federated object may be written by hand.
		e = s.explainPropagated(ctx, hub, o, source, d.Problems)
	case unreadable:
		e = &Explanation{Health: overview.Failed, Summary: "The hub cannot read it."}
		e.next("To see what is wrong:", kubectl(failures[0].Object, "describe"))
	case !missing:
		e = s.explainUnpropagated(ctx, hub, ref, source, d.Problems)
	case exported >= 0:
		e = &Explanation{Health: overview.Healthy, Summary: "It is not on the hub, but members export it."}
		e.next("To see its import:", ShellWords("kubectl", "--context", s.Exports[exported].Consumers[0], "describe", "serviceimport/"+ref.Name)+namespaceFlag(ref))
	case len(d.Removals)+len(d.OwedJobs) > 0:
		e = explainDeleted(d)
	default:
		return nil, hub.NotFound(ctx, ref.Source())
	}
	if unreadable {
		e.note("Reading it failed", err.Error())
	}
	if exported >= 0 {
		x := s.Exports[exported]
		e.note("Export", "Exported by "+shortList(x.Providers)+".", "Imported by "+shortList(x.Consumers)+".")
	}
	e.note("Annotations", annotationLines(source)...)
	return e, nil
}

func (s state) explainOwnKind(ref overview.Ref) *Explanation {
	switch ref.GroupKind() {
	case overview.MemberKind:
		if cluster := s.Member(ref.Name); cluster != nil {
			return s.explainMember(cluster)
		}
	case resource.RolloutKind:
		if stored := s.Rollout(ref.Source()); stored != nil {
			return explainRollout(overview.RolloutOf(stored))
		}
	case overview.PlacementKind:
		for _, placement := range s.Placements {
			if placement.Name == ref.Name {
				return s.explainPlacement(placement)
			}
		}
	case overview.ServiceKind, overview.IngressKind:
		for _, x := range s.Exposures() {
			if x.Ref == ref {
				return s.explainExposure(x)
			}
		}
	}
	return nil
}

// annotationLines lists the annotations that instruct the hub or describe the object. Others are left out, since they may hold a Secret's data.
func annotationLines(source *unstructured.Unstructured) []string {
	annotations := source.GetAnnotations()
	outputs := []string{corev1alpha1.SchedulingAnnotation, corev1alpha1.AppliedMigrationConfigurationAnnotation, corev1alpha1.LatestReplicasetDigestsAnnotation}
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if key == "kubernetes.io/description" || strings.HasPrefix(key, "kubeadmiral.io/") && !slices.Contains(outputs, key) {
			lines = append(lines, fmt.Sprintf("%s: %.500s", key, redact.Text(annotations[key], source)))
		}
	}
	return lines
}

func (s state) explainUnpropagated(ctx context.Context, hub client.Reader, ref overview.Ref, source *unstructured.Unstructured, problems []overview.Problem) *Explanation {
	e := &Explanation{Health: overview.Unplaced, Problems: problems}
	world := s.World(ctx, hub)
	binding, leftBehind := decide.Bind(world, source), decide.LeftBehind(world, source)
	switch {
	case resource.HubGroup(ref.Group):
		e.Health, e.Summary = overview.Healthy, fmt.Sprintf("A %s instructs the hub, and stays there.", ref.Kind)
		if strings.HasSuffix(ref.Kind, "Policy") {
			e.note("Objects that it applies to", shortList(s.boundTo(ref)))
		}
		e.next("To see it:", kubectl(ref, "get", "-o", "yaml"))
	case leftBehind != "":
		e.Summary = leftBehind
		e.next("To see it:", kubectl(ref, "get", "-o", "yaml"))
	case resource.KeptOnHub(source) || resource.Builtin(ref.Source(), source) && binding.Via == "":
		e.Health, e.Summary = overview.Healthy, "It stays on the hub: every cluster has its own, or it belongs to the hub."
		if corev1alpha1.AnnotationMayBeTrue(source.GetAnnotations(), corev1alpha1.NoFederatedResourceAnnotation) {
			e.Summary = fmt.Sprintf("It stays on the hub, as its annotation %s asks.", corev1alpha1.NoFederatedResourceAnnotation)
		}
		e.next("To see it:", kubectl(ref, "get", "-o", "yaml"))
	case s.Type(ref.GroupKind()) == nil:
		e.Summary = fmt.Sprintf("It is in no member: kind %s has no FederatedTypeConfig.", ref.Kind)
		e.next("To let this kind be propagated:", ShellWords("flotilla", "enable", strings.ToLower(ref.GroupKind().String())))
	case decide.Centralized(source, s.Type(ref.GroupKind())):
		e.Summary = decide.CentralizedUnsupported
		e.next("To run it in each member:", kubectl(ref, "label", corev1alpha1.HPAModeLabel+"-"))
	case binding.Via != "":
		e.Health, e.Summary = overview.Progressing, "It is bound, but the hub has not recorded a decision for it yet."
		if source.GetDeletionTimestamp() != nil {
			e.Summary = "It is being deleted, and is in no member any more."
		}
		if len(problems) > 0 {
			e.Health = overview.Failed
		}
		e.note("Binding", bindingLine(&binding))
		e.next("If that lasts, its events say why:", kubectl(ref, "describe"))
	case slices.ContainsFunc(problems, isOfPlacement):
		e.Summary = "It is in no member: the Placement of its namespace has none."
		e.next("To see what is wrong with its Placement:", explainCommand(problems[slices.IndexFunc(problems, isOfPlacement)].Object))
	case ref.GroupKind() == resource.CRDKind:
		s.explainUnsentCRD(ctx, hub, e, ref, source)
	default:
		e.Summary = "It is in no member: it has no policy label, its namespace has no default policy or Placement that takes it, and no workload needs it."
		s.adviseBinding(e, ref, source)
	}
	return e
}

func isOfPlacement(p overview.Problem) bool { return p.Object.GroupKind() == overview.PlacementKind }

func (s state) adviseBinding(e *Explanation, ref overview.Ref, source *unstructured.Unstructured) {
	keys := []string{corev1alpha1.PropagationPolicyNameLabel, corev1alpha1.ClusterPropagationPolicyNameLabel}
	// The fleet lists only workloads that are placed nowhere, so for another kind a typo is no problem.
	var typos []string
	for _, typo := range annotation.Typos(ref.GroupKind(), annotation.Of(source)) {
		told := slices.ContainsFunc(e.Problems, func(p overview.Problem) bool { return strings.HasSuffix(p.Message, typo.String()) })
		if typo.Meant.Label && !told {
			typos = append(typos, typo.String())
		}
	}
	e.note("Labels", typos...)
	for i, kind := range []string{"PropagationPolicy", "ClusterPropagationPolicy"} {
		// Only an object in a namespace can use a PropagationPolicy.
		namespace := []string{ref.Namespace, ""}[i]
		if names := s.Names(kind, namespace); len(names) > 0 && overview.PolicyRef(types.NamespacedName{Namespace: namespace}).Kind == kind {
			e.next(fmt.Sprintf("To bind it to %s %s:", kind, slices.Min(names)), kubectl(ref, "label", keys[i]+"="+slices.Min(names)))
		}
	}
	if len(e.Next) == 0 {
		e.next("Write a ClusterPropagationPolicy, then bind it:", kubectl(ref, "label", keys[1]+"=NAME"))
	}
}

// note adds the lines that are not empty, if there are any.
func (e *Explanation) note(title string, lines ...string) {
	if lines = slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return line == "" }); len(lines) > 0 {
		e.Notes = append(e.Notes, Note{title, lines})
	}
}

func (e *Explanation) next(why, command string) { e.Next = append(e.Next, Step{why, command}) }
