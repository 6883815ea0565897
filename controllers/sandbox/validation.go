package sandbox

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	corev1alpha1 "github.com/flotilla-sh/flotilla/api/core/v1alpha1"
	infrav1 "github.com/flotilla-sh/flotilla/api/infrastructure/v1alpha1"
	"github.com/flotilla-sh/flotilla/controllers/sandbox/allocate"
)

// maxNodes is how many /24s the largest pod range holds.
const maxNodes = 256

// validator collects the errors and warnings about one object.
type validator struct {
	errs     field.ErrorList
	warnings []string
}

func (v *validator) invalid(path *field.Path, value any, messages ...string) {
	for _, message := range messages {
		v.errs = append(v.errs, field.Invalid(path, value, message))
	}
}

func (v *validator) immutable(path *field.Path, value, old string) {
	if old != "" && value != old {
		v.invalid(path, value, fmt.Sprintf("cannot change from %q; delete the object and create it again", old))
	}
}

// cluster checks a KinkCluster; old is nil for a new one.
func (v *validator) cluster(cluster, old *infrav1.KinkCluster, path *field.Path) {
	spec := &cluster.Spec
	if old != nil {
		v.immutable(path.Child("podCIDR"), spec.PodCIDR, old.Spec.PodCIDR)
		v.immutable(path.Child("serviceCIDR"), spec.ServiceCIDR, old.Spec.ServiceCIDR)
		v.immutable(path.Child("memberName"), spec.MemberName, old.Spec.MemberName)
		if spec.TemplateName != old.Spec.TemplateName {
			v.invalid(path.Child("templateName"), spec.TemplateName, "cannot change, since a template is applied only once")
		}
	}
	v.addressRange(path.Child("podCIDR"), spec.PodCIDR)
	v.addressRange(path.Child("serviceCIDR"), spec.ServiceCIDR)
	v.objectName(path.Child("memberName"), spec.MemberName)
	v.objectName(path.Child("templateName"), spec.TemplateName)
	endpoint := cluster.Spec.ControlPlaneEndpoint
	if address, err := netip.ParseAddr(endpoint.Host); endpoint.Host != "" && (err != nil || address.Zone() != "") &&
		len(validation.IsDNS1123Subdomain(strings.ToLower(endpoint.Host))) > 0 {
		v.invalid(path.Child("controlPlaneEndpoint", "host"), endpoint.Host, "must be a DNS name or an IP address, with no scheme or port")
	}
	if endpoint.Port != 0 {
		v.invalid(path.Child("controlPlaneEndpoint", "port"), endpoint.Port, validation.IsValidPortNum(int(endpoint.Port))...)
	}
	v.groups(spec.MachineGroups, path.Child("machineGroups"))
}

func (v *validator) addressRange(path *field.Path, text string) {
	if _, err := allocate.ParseRange(text); text != "" && err != nil {
		v.invalid(path, text, err.Error())
	}
}

func (v *validator) objectName(path *field.Path, name string) {
	if name != "" {
		v.invalid(path, name, validation.IsDNS1123Subdomain(name)...)
	}
}

func (v *validator) groups(groups []infrav1.MachineGroup, path *field.Path) {
	var nodes int64
	for i, group := range groups {
		v.invalid(path.Index(i).Child("name"), group.Name, validation.IsDNS1123Label(group.Name)...)
		v.objectName(path.Index(i).Child("templateName"), group.TemplateName)
		nodes += int64(ptr.Deref(group.Replicas, 1))
	}
	if nodes > maxNodes {
		v.invalid(path, nodes, fmt.Sprintf("a sandbox has at most %d nodes; spread them over several sandboxes", maxNodes))
	}
}

// machine checks a KinkMachine; old is nil for a new one.
func (v *validator) machine(machine, old *infrav1.KinkMachine, path *field.Path) {
	if old != nil {
		v.immutable(path.Child("providerID"), providerID(machine), providerID(old))
		before := old.Spec.DeepCopy()
		before.ProviderID = machine.Spec.ProviderID
		if equality.Semantic.DeepEqual(*before, machine.Spec) {
			return // the warnings have been given
		}
	}
	v.machineSpec(&machine.Spec, path)
}

func (v *validator) machineSpec(spec *infrav1.KinkMachineSpec, path *field.Path) {
	for _, name := range ignoredFields(spec) {
		v.warnings = append(v.warnings, fmt.Sprintf("%s.%s has no effect: the machine is a simulated node, not a pod", path, name))
	}
	v.invalid(path.Child("zone"), spec.Zone, content.IsLabelValue(spec.Zone)...)
	v.errs = append(v.errs, metavalidation.ValidateLabels(spec.NodeLabels, path.Child("nodeLabels"))...)
	for _, key := range []string{"beta.kubernetes.io/os", "beta.kubernetes.io/arch", corev1alpha1.SimulatedLabel} {
		if value, set := spec.NodeLabels[key]; set {
			v.invalid(path.Child("nodeLabels").Key(key), value, "is set by the sandbox itself")
		}
	}

	for i, taint := range spec.Taints {
		at := path.Child("taints").Index(i)
		v.invalid(at.Child("key"), taint.Key, content.IsLabelKey(taint.Key)...)
		v.invalid(at.Child("value"), taint.Value, content.IsLabelValue(taint.Value)...)
		if strings.HasPrefix(taint.Key, "node.kubernetes.io/") && taint.Key != corev1.TaintNodeOutOfService {
			v.invalid(at.Child("key"), taint.Key, "is kept by Kubernetes itself; set spec.stopped, or cordon the Node")
		}
		effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
		if !slices.Contains(effects, taint.Effect) {
			v.errs = append(v.errs, field.NotSupported(at.Child("effect"), taint.Effect, effects))
		}
		if slices.ContainsFunc(spec.Taints[:i], func(previous corev1.Taint) bool { return previous.MatchTaint(&taint) }) {
			v.errs = append(v.errs, field.Duplicate(at, taint.Key+":"+string(taint.Effect)))
		}
	}

	capacity := capacityOf(spec)
	for _, name := range slices.Sorted(maps.Keys(capacity)) {
		at, quantity := path.Child("capacity").Key(string(name)), capacity[name]
		if quantity.Sign() < 0 {
			v.invalid(at, quantity.String(), "must not be negative")
		}
		if name == corev1.ResourcePods && quantity.CmpInt64(maxPods) > 0 {
			v.invalid(at, quantity.String(), fmt.Sprintf("must be at most %d, since a node has one /24 of addresses", maxPods))
		}
	}
}

func (v *validator) clusterTemplate(from *infrav1.KinkClusterTemplateResource, path *field.Path) {
	v.metadata(from.ObjectMeta, path.Child("metadata"))
	spec, at := &from.Spec, path.Child("spec")
	v.groups(spec.MachineGroups, at.Child("machineGroups"))
	v.neverCopied(at.Child("controlPlaneEndpoint"), spec.ControlPlaneEndpoint != infrav1.APIEndpoint{})
	v.neverCopied(at.Child("podCIDR"), spec.PodCIDR != "")
	v.neverCopied(at.Child("serviceCIDR"), spec.ServiceCIDR != "")
	v.neverCopied(at.Child("memberName"), spec.MemberName != "")
	v.neverCopied(at.Child("templateName"), spec.TemplateName != "")
}

func (v *validator) machineTemplate(from *infrav1.KinkMachineTemplateResource, path *field.Path) {
	v.metadata(from.ObjectMeta, path.Child("metadata"))
	v.machineSpec(&from.Spec, path.Child("spec"))
	v.neverCopied(path.Child("spec", "providerID"), from.Spec.ProviderID != nil)
}

func (v *validator) metadata(from infrav1.ObjectMeta, path *field.Path) {
	v.errs = append(v.errs, metavalidation.ValidateLabels(from.Labels, path.Child("labels"))...)
	v.errs = append(v.errs, apivalidation.ValidateAnnotations(from.Annotations, path.Child("annotations"))...)
}

func (v *validator) neverCopied(path *field.Path, set bool) {
	if set {
		v.warnings = append(v.warnings, fmt.Sprintf("%s has no effect: it is never copied from a template", path))
	}
}
