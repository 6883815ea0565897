package annotation

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/health"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// lookalikes are real keys of the hub's or KubeAdmiral's that are near one which users write.
var lookalikes = []string{
	corev1alpha1.SchedulingAnnotation, corev1alpha1.AppliedMigrationConfigurationAnnotation, "kubeadmiral.io/scheduling-triggers", Behind, health.ReplacementAnnotation,
	corev1alpha1.InternalOrphanAnnotation, corev1alpha1.InternalConflictResolutionAnnotation, corev1alpha1.InternalClustersToAdoptAnnotation,
}

// Typo is a key that has no effect, and looks like one of ours.
type Typo struct {
	// Meant equals Written if the key is right, but for another kind.
	Written, Meant Key
}

func (t Typo) String() string {
	switch {
	case t.Written == t.Meant:
		return fmt.Sprintf("%s has no effect here: it is read only on a %s.", t.Written, rules[t.Meant.Name].only.Kind)
	case t.Written.Label == t.Meant.Label:
		return fmt.Sprintf("%s has no effect. Did you mean %s?", t.Written, t.Meant.Name)
	case t.Meant.Label:
		return fmt.Sprintf("%s has no effect. Did you mean the label %s?", t.Written, t.Meant.Name)
	}
	return fmt.Sprintf("%s has no effect. Did you mean the annotation %s?", t.Written, t.Meant.Name)
}

// Typos returns, sorted, the keys that are misspelt, under the wrong prefix, on the wrong
// kind, or a label where they should be an annotation or the reverse.
func Typos(kind schema.GroupKind, m Metadata) (found []Typo) {
	for key := range m.keys {
		r, known := rules[key.Name]
		meant := key.Name
		if !known || !r.appliesTo(kind) {
			meant = nearestKey(kind, key.Name)
		}
		switch {
		case meant == "" && known:
			found = append(found, Typo{key, Key{key.Name, r.label}})
		case meant != "" && (meant != key.Name || r.label != key.Label):
			found = append(found, Typo{key, Key{meant, rules[meant].label}})
		}
	}
	slices.SortFunc(found, func(a, b Typo) int { return strings.Compare(a.Written.String(), b.Written.String()) })
	return found
}

// InPodTemplate warns of the typos in a workload's pod template, and of the keys there that belong on the workload and are not on it.
func InPodTemplate(pod, workload Metadata) (warnings []string) {
	for _, typo := range Typos(resource.PodKind, pod) {
		if _, toldAlready := workload.Lookup(typo.Written); !toldAlready {
			warnings = append(warnings, "In the pod template: "+typo.String())
		}
	}
	for key := range pod.keys {
		r, known := rules[key.Name]
		if _, onWorkload := workload.Lookup(key); known && r.only.Empty() && r.label == key.Label && !onWorkload {
			warnings = append(warnings, key.String()+" has no effect in the pod template. Move it to the workload's own metadata.")
		}
	}
	slices.Sort(warnings)
	return warnings
}

// nearestKey returns the key of ours that an unknown one stands for, or "". Other tools' keys cost only a look at their prefix.
func nearestKey(kind schema.GroupKind, key string) string {
	prefix, name, prefixed := strings.Cut(key, "/")
	if !prefixed {
		prefix, name = "", key
		for _, ours := range []string{"kubeadmiral.io", "flotilla.sh"} {
			// Something else stands in place of the slash.
			if rest, found := strings.CutPrefix(key, ours); found {
				prefix, name = ours, strings.TrimLeft(rest, ".-_")
			}
		}
	}
	// Most of our names, such as "affinity", could be anyone's, so they need a prefix like ours.
	distinctive := strings.HasSuffix(name, "propagation-policy-name") || strings.HasSuffix(name, "override-policy-name") || name == "no-federated-resource"
	likeOurs := resemblesOurs(prefix) || (distinctive && (prefix == "" || prefix == "kubernetes.io"))
	if !likeOurs || slices.Contains(lookalikes, key) {
		return ""
	}

	// The kind's own keys under the same prefix come first: a namespace's labels differ little from an object's.
	own, all := map[string]string{}, map[string]string{}
	for candidate, r := range rules {
		if r.appliesTo(kind) {
			all[path.Base(candidate)] = candidate
		}
		if r.only == kind && path.Dir(candidate) == prefix {
			own[path.Base(candidate)] = candidate
		}
	}
	for _, candidates := range []map[string]string{own, all} {
		if nearest := message.Nearest(name, slices.Collect(maps.Keys(candidates))); nearest != "" {
			return candidates[nearest]
		}
	}
	return ""
}

func resemblesOurs(prefix string) bool {
	for part := range strings.SplitSeq(prefix, ".") {
		if message.Within(2, part, "kubeadmiral") || message.Within(2, part, "flotilla") {
			return true
		}
	}
	return false
}

// Replaced returns the typos that stand in place of a key which was there before.
func Replaced(kind schema.GroupKind, before, after Metadata) []Typo {
	return slices.DeleteFunc(Typos(kind, after), func(t Typo) bool {
		_, had := before.Lookup(t.Meant)
		_, has := after.Lookup(t.Meant)
		// Only a new value asks for a rebalance, so nothing is lost with the old one.
		return !had || has || t.Meant.Name == corev1alpha1.RebalanceAnnotation
	})
}
