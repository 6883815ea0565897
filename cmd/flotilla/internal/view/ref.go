package view

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	networkingv1alpha1 "github.com/flotilla-sh/flotilla/api/networking/v1alpha1"
	schedulingv1alpha1 "github.com/flotilla-sh/flotilla/api/scheduling/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
)

// The kinds that are explained in their own terms.
var (
	memberKind    = corev1alpha1.Kind("FederatedCluster")
	placementKind = schedulingv1alpha1.Kind("Placement")
	serviceKind   = networkingv1alpha1.Kind("MultiClusterService")
	ingressKind   = networkingv1alpha1.Kind("MultiClusterIngress")
)

// RefOf is ref in the form that JSON output has.
func RefOf(ref resource.Ref) Ref { return refTo(ref.GroupKind, ref.Namespace, ref.Name) }

func refTo(kind schema.GroupKind, namespace, name string) Ref {
	return Ref{Group: kind.Group, Kind: kind.Kind, Namespace: namespace, Name: name}
}

func (r Ref) groupKind() schema.GroupKind { return schema.GroupKind{Group: r.Group, Kind: r.Kind} }

func (r Ref) source() resource.Ref {
	return resource.Ref{GroupKind: r.groupKind(), Namespace: r.Namespace, Name: r.Name}
}

func (r Ref) compare(other Ref) int {
	return cmp.Or(cmp.Compare(r.Namespace, other.Namespace), cmp.Compare(r.Name, other.Name), cmp.Compare(r.Kind, other.Kind))
}

// Argument is kind/name, as kubectl and "flotilla explain" take it.
func (r Ref) Argument() string { return r.source().KindName() }

// ExplainCommand is the command that explains r.
func (r Ref) ExplainCommand() string {
	return ShellWords("flotilla", "explain", r.Argument()) + r.namespaceFlag()
}

func (r Ref) kubectl(verb string, more ...string) string {
	return ShellWords(append([]string{"kubectl", verb, r.Argument()}, more...)...) + r.namespaceFlag()
}

func (r Ref) namespaceFlag() string {
	if r.Namespace == "" {
		return ""
	}
	return " " + ShellWords("-n", r.Namespace)
}

var shellSafe = regexp.MustCompile(`^[A-Za-z0-9_./:=@,-]+$`)

// ShellWords joins words for pasting into a shell. It quotes them as needed, since a path or a role's name may hold anything.
func ShellWords(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; !shellSafe.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// plural is "1 member" or "2 members".
func plural[N int | int64](n N, noun string) string {
	return message.Count(int(n), noun, noun+"s")
}

// shortList lists the first names, and counts the rest.
func shortList(names []string) string {
	return cmp.Or(message.List(names, ", ", 6), "none")
}

func (r Replicas) String() string { return fmt.Sprintf("%d/%d", r.Ready, r.Desired) }
