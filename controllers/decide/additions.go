package decide

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/decide/merge"
	"github.com/flotilla-sh/flotilla/controllers/message"
	"github.com/flotilla-sh/flotilla/controllers/resource"
	"github.com/flotilla-sh/flotilla/controllers/resource/podspec"
)

// Additions are the containers, host paths and privileges that a copy has, and that the hub neither sends nor leaves to the member.
type Additions struct {
	// Injected is what a member's admission has put in a bare Pod, short of access to the node. A mesh
	// does that to every pod, and no workload's template shows it, so it is no problem of this one.
	Injected []Grant
	// Standing is all the rest.
	Standing []Grant
}

// Grant is a container, host path or privilege in a pod spec.
type Grant struct {
	merge.Field
	// What names it for people.
	What        string
	reachesNode bool
}

// privilege is a field that grants something. If value is nil, any value does, and what has a verb for it.
type privilege struct {
	path        string
	value       any
	what        string
	reachesNode bool
}

// securityPrivileges are in the security context of a pod, of a container, or of both.
var securityPrivileges = []privilege{
	{"privileged", true, "privileged mode", true},
	{"windowsOptions.hostProcess", true, "host process mode", true},
	{"capabilities.add.*", nil, "capability %v", false},
	{"allowPrivilegeEscalation", true, "privilege escalation", false},
	{"runAsUser", int64(0), "the root user", false},
	{"runAsNonRoot", false, "leave to run as root", false},
	{"procMount", "Unmasked", "an unmasked /proc", false},
	{"seccompProfile.type", "Unconfined", "unconfined seccomp", false},
	{"appArmorProfile.type", "Unconfined", "unconfined AppArmor", false},
	{"seLinuxOptions.type", nil, "SELinux type %v", false},
	{"sysctls.*.name", nil, "sysctl %v", false},
}

var podPrivileges = []privilege{
	{"hostNetwork", true, "the host's network", true},
	{"hostPID", true, "the host's processes", true},
	{"hostIPC", true, "the host's IPC", true},
	{"shareProcessNamespace", true, "a shared process namespace", false},
}

var containerLists = []struct{ field, what string }{
	{"initContainers", "init container"}, {"containers", "container"}, {"ephemeralContainers", "ephemeral container"},
}

// Additions compares a copy with what the hub sends. Without its managed fields it finds the same grants, but not who wrote them.
func (d Delivery) Additions(live *unstructured.Unstructured) (found Additions) {
	specs := d.podSpecPaths()
	if len(specs) == 0 {
		return found
	}
	sent, err := d.sent(nil)
	if err != nil {
		// There is no version to compare with, which is the object's problem already.
		return found
	}
	ours, retained := grantsIn(sent, specs), d.retainedPaths()
	isPod := d.Type.GVK().GroupKind() == resource.PodKind
	for _, grant := range grantsIn(live, specs) {
		sentAt := slices.IndexFunc(ours, func(our Grant) bool { return our.Path() == grant.Path() && our.What == grant.What })
		switch {
		case sentAt >= 0:
			ours = slices.Delete(ours, sentAt, sentAt+1)
		case covers(retained, grant.Path()):
		case isPod && grant.Manager() == "" && !grant.reachesNode:
			found.Injected = append(found.Injected, grant)
		default:
			found.Standing = append(found.Standing, grant)
		}
	}
	return found
}

// podSpecPaths returns where this kind may have a pod spec.
func (d Delivery) podSpecPaths() (paths []string) {
	if path, builtin := podspec.Path(d.Type.GVK().GroupKind()); builtin {
		return []string{strings.Join(path, ".")}
	}
	for _, path := range d.Type.Spec.PathDefinition.PodTemplates {
		paths = append(paths, path, path+".spec")
	}
	return paths
}

// covers reports whether a dotted path is one of some paths, or lies within one.
func covers(paths []string, path string) bool {
	return slices.ContainsFunc(paths, func(outer string) bool { return strings.HasPrefix(path+".", outer+".") })
}

func grantsIn(object *unstructured.Unstructured, specPaths []string) (grants []Grant) {
	root := merge.Root(object)
	for _, path := range specPaths {
		for _, spec := range root.At(path) {
			grants = append(grants, podGrants(spec)...)
		}
	}
	return grants
}

func podGrants(spec merge.Field) (grants []Grant) {
	fields, _ := spec.Value.(map[string]any)
	hostPaths := map[string]string{}
	for _, volume := range spec.At("volumes.*") {
		for _, path := range volume.At("hostPath.path") {
			hostPaths[volume.Name()] = fmt.Sprint("host path ", path.Value)
			grants = append(grants, Grant{volume, hostPaths[volume.Name()], true})
		}
	}
	for _, account := range spec.At("serviceAccountName") {
		if account.Value != "default" {
			grants = append(grants, Grant{account, fmt.Sprint("service account ", account.Value), false})
		}
	}
	grants = slices.Concat(grants, privilegesAt(spec, "", podPrivileges, ""), privilegesAt(spec, "securityContext.", securityPrivileges, ""))

	for _, list := range containerLists {
		for _, container := range spec.At(list.field + ".*") {
			within := " in " + container.Name()
			grants = append(grants, Grant{container, list.what + " " + container.Name(), false})
			grants = append(grants, privilegesAt(container, "securityContext.", securityPrivileges, within)...)
			for _, mount := range container.At("volumeMounts.*") {
				if what, onHost := hostPaths[mount.Name()]; onHost {
					grants = append(grants, Grant{mount, "a mount of " + what + within, true})
				}
			}
			// On the host's network every port is a host port, and some members write that into the template.
			if fields["hostNetwork"] != true {
				grants = append(grants, privilegesAt(container, "", []privilege{{"ports.*.hostPort", nil, "host port %v", true}}, within)...)
			}
		}
	}
	return grants
}

func privilegesAt(parent merge.Field, prefix string, privileges []privilege, within string) (grants []Grant) {
	for _, p := range privileges {
		for _, field := range parent.At(prefix + p.path) {
			switch p.value {
			case nil:
				grants = append(grants, Grant{field, fmt.Sprintf(p.what, field.Value) + within, p.reachesNode})
			case field.Value:
				grants = append(grants, Grant{field, p.what + within, p.reachesNode})
			}
		}
	}
	return grants
}

const grantsNamed = 6

// DescribeGrants says who added what, and how to accept it. It is empty for none.
func DescribeGrants(grants []Grant) string {
	var managers, sentences, paths []string
	byManager := map[string][]string{}
	for _, grant := range grants {
		if byManager[grant.Manager()] == nil {
			managers = append(managers, grant.Manager())
		}
		byManager[grant.Manager()] = append(byManager[grant.Manager()], grant.What)
		if !covers(paths, grant.Path()) {
			paths = append(paths, grant.Path())
		}
	}
	for _, manager := range managers {
		who := "The member's admission"
		if manager != "" {
			who = "Field manager " + manager
		}
		sentences = append(sentences, fmt.Sprintf("%s added %s.", who, message.List(byManager[manager], ", ", grantsNamed)))
	}
	if len(sentences) == 0 {
		return ""
	}
	return fmt.Sprintf("%s If that is as it should be, add %s to the source's annotation %s.",
		message.Sentences(sentences, 3), message.List(paths, ",", grantsNamed), corev1alpha1.RetainFieldsAnnotation)
}
