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

// mostNodes is how many /24s the largest pod range holds.
const mostNodes = 256

// findings collects what is wrong with, or idle in, one object.
type findings struct {
	errs     field.ErrorList
	warnings []string
}

func (f *findings) invalid(path *field.Path, value any, complaints ...string) {
	for _, complaint := range complaints {
		f.errs = append(f.errs, field.Invalid(path, value, complaint))
	}
}

func (f *findings) fixed(path *field.Path, value, old string) {
	if old != "" && value != old {
		f.invalid(path, value, fmt.Sprintf("cannot change from %q; delete the object and create it again", old))
	}
}

// cluster checks a KinkCluster; old is nil for a new one.
func (f *findings) cluster(cluster, old *infrav1.KinkCluster, path *field.Path) {
	spec := &cluster.Spec
	if old != nil {
		f.fixed(path.Child("podCIDR"), spec.PodCIDR, old.Spec.PodCIDR)
		f.fixed(path.Child("serviceCIDR"), spec.ServiceCIDR, old.Spec.ServiceCIDR)
		f.fixed(path.Child("memberName"), spec.MemberName, old.Spec.MemberName)
		if spec.TemplateName != old.Spec.TemplateName {
			f.invalid(path.Child("templateName"), spec.TemplateName, "cannot change, since a template is applied only once")
		}
	}
	f.addressRange(path.Child("podCIDR"), spec.PodCIDR)
	f.addressRange(path.Child("serviceCIDR"), spec.ServiceCIDR)
	f.objectName(path.Child("memberName"), spec.MemberName)
	f.objectName(path.Child("templateName"), spec.TemplateName)
	endpoint := cluster.Spec.ControlPlaneEndpoint
	if address, err := netip.ParseAddr(endpoint.Host); endpoint.Host != "" && (err != nil || address.Zone() != "") &&
		len(validation.IsDNS1123Subdomain(strings.ToLower(endpoint.Host))) > 0 {
		f.invalid(path.Child("controlPlaneEndpoint", "host"), endpoint.Host, "must be a DNS name or an IP address, with no scheme or port")
	}
	if endpoint.Port != 0 {
		f.invalid(path.Child("controlPlaneEndpoint", "port"), endpoint.Port, validation.IsValidPortNum(int(endpoint.Port))...)
	}
	f.groups(spec.MachineGroups, path.Child("machineGroups"))
}

func (f *findings) addressRange(path *field.Path, text string) {
	if _, err := allocate.ParseRange(text); text != "" && err != nil {
		f.invalid(path, text, err.Error())
	}
}

func (f *findings) objectName(path *field.Path, name string) {
	if name != "" {
		f.invalid(path, name, validation.IsDNS1123Subdomain(name)...)
	}
}

func (f *findings) groups(groups []infrav1.MachineGroup, path *field.Path) {
	var nodes int64
	for i, group := range groups {
		f.invalid(path.Index(i).Child("name"), group.Name, validation.IsDNS1123Label(group.Name)...)
		f.objectName(path.Index(i).Child("templateName"), group.TemplateName)
		nodes += int64(ptr.Deref(group.Replicas, 1))
	}
	if nodes > mostNodes {
		f.invalid(path, nodes, fmt.Sprintf("a sandbox has at most %d nodes; spread them over several sandboxes", mostNodes))
	}
}

// machine checks a KinkMachine; old is nil for a new one.
func (f *findings) machine(machine, old *infrav1.KinkMachine, path *field.Path) {
	if old != nil {
		f.fixed(path.Child("providerID"), providerID(machine), providerID(old))
		before := old.Spec.DeepCopy()
		before.ProviderID = machine.Spec.ProviderID
		if equality.Semantic.DeepEqual(*before, machine.Spec) {
			return // the warnings have been given
		}
	}
	f.machineSpec(&machine.Spec, path)
}

func (f *findings) machineSpec(spec *infrav1.KinkMachineSpec, path *field.Path) {
	for _, name := range idleFields(spec) {
		f.warnings = append(f.warnings, fmt.Sprintf("%s.%s has no effect: the machine is a simulated node, not a pod", path, name))
	}
	f.invalid(path.Child("zone"), spec.Zone, content.IsLabelValue(spec.Zone)...)
	f.errs = append(f.errs, metavalidation.ValidateLabels(spec.NodeLabels, path.Child("nodeLabels"))...)
	for _, key := range []string{"beta.kubernetes.io/os", "beta.kubernetes.io/arch", corev1alpha1.SimulatedLabel} {
		if value, set := spec.NodeLabels[key]; set {
			f.invalid(path.Child("nodeLabels").Key(key), value, "is set by the sandbox itself")
		}
	}

	for i, taint := range spec.Taints {
		at := path.Child("taints").Index(i)
		f.invalid(at.Child("key"), taint.Key, content.IsLabelKey(taint.Key)...)
		f.invalid(at.Child("value"), taint.Value, content.IsLabelValue(taint.Value)...)
		if strings.HasPrefix(taint.Key, "node.kubernetes.io/") && taint.Key != corev1.TaintNodeOutOfService {
			f.invalid(at.Child("key"), taint.Key, "is kept by Kubernetes itself; set spec.stopped, or cordon the Node")
		}
		effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
		if !slices.Contains(effects, taint.Effect) {
			f.errs = append(f.errs, field.NotSupported(at.Child("effect"), taint.Effect, effects))
		}
		if slices.ContainsFunc(spec.Taints[:i], func(earlier corev1.Taint) bool { return earlier.MatchTaint(&taint) }) {
			f.errs = append(f.errs, field.Duplicate(at, taint.Key+":"+string(taint.Effect)))
		}
	}

	capacity := capacityOf(spec)
	for _, name := range slices.Sorted(maps.Keys(capacity)) {
		at, quantity := path.Child("capacity").Key(string(name)), capacity[name]
		if quantity.Sign() < 0 {
			f.invalid(at, quantity.String(), "must not be negative")
		}
		if name == corev1.ResourcePods && quantity.CmpInt64(mostPods) > 0 {
			f.invalid(at, quantity.String(), fmt.Sprintf("must be at most %d, since a node has one /24 of addresses", mostPods))
		}
	}
}

func (f *findings) clusterTemplate(stamp *infrav1.KinkClusterTemplateResource, path *field.Path) {
	f.metadata(stamp.ObjectMeta, path.Child("metadata"))
	spec, at := &stamp.Spec, path.Child("spec")
	f.groups(spec.MachineGroups, at.Child("machineGroups"))
	f.neverCopied(at.Child("controlPlaneEndpoint"), spec.ControlPlaneEndpoint != infrav1.APIEndpoint{})
	f.neverCopied(at.Child("podCIDR"), spec.PodCIDR != "")
	f.neverCopied(at.Child("serviceCIDR"), spec.ServiceCIDR != "")
	f.neverCopied(at.Child("memberName"), spec.MemberName != "")
	f.neverCopied(at.Child("templateName"), spec.TemplateName != "")
}

func (f *findings) machineTemplate(stamp *infrav1.KinkMachineTemplateResource, path *field.Path) {
	f.metadata(stamp.ObjectMeta, path.Child("metadata"))
	f.machineSpec(&stamp.Spec, path.Child("spec"))
	f.neverCopied(path.Child("spec", "providerID"), stamp.Spec.ProviderID != nil)
}

func (f *findings) metadata(stamp infrav1.ObjectMeta, path *field.Path) {
	f.errs = append(f.errs, metavalidation.ValidateLabels(stamp.Labels, path.Child("labels"))...)
	f.errs = append(f.errs, apivalidation.ValidateAnnotations(stamp.Annotations, path.Child("annotations"))...)
}

func (f *findings) neverCopied(path *field.Path, set bool) {
	if set {
		f.warnings = append(f.warnings, fmt.Sprintf("%s has no effect: it is never copied from a template", path))
	}
}
